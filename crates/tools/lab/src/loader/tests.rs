use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::config::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../examples/lab");

fn valid_starter_config() -> String {
    STARTER_CONFIG.replace(
        "expectedSha256: \"\"",
        &format!("expectedSha256: {}", "1e".repeat(32)),
    )
}

fn load_config(text: &str, files: &[(&str, &str)]) -> Result<Config, Vec<String>> {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in [("lab.yaml", text)].iter().chain(files) {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let loaded = Config::load(&directory.path().join("lab.yaml"));
    let line = |ValidationError { line, field, message }| format!("{line} {field}: {message}");
    loaded.map_err(|error| {
        error
            .downcast::<InvalidConfig>()
            .unwrap()
            .errors
            .into_iter()
            .map(line)
            .collect()
    })
}

#[track_caller]
fn assert_errors(text: &str, files: &[(&str, &str)], expected: &[&str]) {
    let actual = load_config(text, files).err().unwrap_or_default();
    let matches =
        |(actual, expected): (&String, &&str)| expected.split('…').all(|part| actual.contains(part));
    assert_eq!(actual.len(), expected.len(), "{actual:#?}");
    assert!(actual.iter().zip(expected).all(matches), "{actual:#?}");
}

#[test]
fn full_example_covers_every_field_and_round_trips() {
    fn assert_fields_covered(schema: &Value, pairs: Vec<(&Value, &Value)>, field: &str) {
        for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
            let present = Vec::from_iter(
                pairs
                    .iter()
                    .filter_map(|(source, loaded)| Some((source.get(key)?, &loaded[key]))),
            );
            assert!(!present.is_empty(), "full.yaml lacks {field}.{key}");
            assert_fields_covered(schema, present, &format!("{field}.{key}"));
        }
        let lists = pairs
            .iter()
            .flat_map(|(source, loaded)| crate::json_array(source).iter().zip(crate::json_array(loaded)));
        let maps = pairs.iter().flat_map(|(source, loaded)| {
            source
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, item)| (item, &loaded[key]))
        });
        for (schema, inner) in [
            (&schema["items"], Vec::from_iter(lists)),
            (&schema["additionalProperties"], maps.collect()),
        ] {
            if schema.is_object() && !inner.is_empty() {
                assert_fields_covered(schema, inner, field);
            }
        }
        for (source, loaded) in pairs
            .iter()
            .filter(|(source, _)| source.is_string() || source.is_boolean())
        {
            assert_eq!(source, loaded, "{field}");
        }
    }
    let path = Path::new(EXAMPLES).join("full.yaml");
    let config = Config::load(&path).unwrap();
    let source = crate::yaml::parse_single(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert_fields_covered(&generate_schema(), vec![(&source, &json!(config))], "");
    assert_eq!(
        config.nodes["bench-1"].install().unwrap().expected_sha256,
        "0".repeat(64)
    );

    assert_eq!(
        config.select_target(Some("bench-2"), None).unwrap().id,
        "bench-2-staging"
    );
    for (lane, expected_message) in [
        (None, "several"),
        (Some("scratch"), "is disabled"),
        (Some("prod"), "--node bench-1 --lane dev"),
    ] {
        assert!(
            config
                .select_target(None, lane)
                .unwrap_err()
                .to_string()
                .contains(expected_message)
        );
    }
}

#[test]
fn starter_config_lacks_only_checksum_and_accepts_yaml_variants() {
    assert_errors(
        STARTER_CONFIG,
        &[],
        &["9 nodes.lab.k3s.install.expectedSha256: …v1.34.1%2Bk3s1/sha256sum-amd64.txt"],
    );
    let expected = json!(load_config(&valid_starter_config(), &[]).unwrap());
    assert_eq!(
        expected["targets"][0]["gitMirror"]["readUrl"],
        "http://git-read.dev-git.svc:8080/example/agents.git"
    );
    for text in [
        format!("\u{feff}{}", valid_starter_config().replace('\n', "\r\n")),
        format!(
            "---\n{}---\n# Nothing.\n",
            valid_starter_config().replace("version: 1\n", "version: '1'\n")
        ),
        format!(
            "x-way: &way {{mode: ssh}}\n{}",
            valid_starter_config().replace("mode: ssh", "<<: *way")
        ),
    ] {
        assert_eq!(json!(load_config(&text, &[]).unwrap()), expected, "{text}");
    }
    assert_eq!(
        load_config(
            &valid_starter_config().replace("branch: main", "branch: 1.10"),
            &[]
        )
        .unwrap()
        .targets[0]
            .source
            .branch,
        "1.10"
    );
}

#[test]
fn all_errors_are_reported_with_line_and_fix() {
    let text = "nodes:
  lab:
    route: -oProxyCommand=x
    registy: {}
    registry: {mode: host-docker, storage: 1Gi}
    egressProxy: {hostProxyConfigRef: 'proxy.yaml#hots'}
    k3s: {kubelet: {maxPods: many}, serviceName: kube}
targets:
  - node: labs
    lane: a
    source: {repository: a/b, sourceAuthority: {allowHostGit: true}}
    gitMirror: {githubTransport: {mode: sssh}}
  - node: lab
    lane: b
    ciNamespace: B
    source: {repository: 'https://me:token@git.example/a/b'}
    gitMirror: {githubTransport: {mode: https}}
    gitops: {path: ../up}
    tekton:
      toolsImage:
        buildMode: builda
        dockerfileInline:
          lines: [FROM debian, COPY --from=127.0.0.1:5000/x:1 / /]
    argo:
      install:
        imageRewrites: [{source: a, target: b}, {source: b, target: c}]
";
    let expected = [
        "3 nodes.lab.route: …SSH destination",
        "4 nodes.lab.registy: …did you mean registry?",
        "5 nodes.lab.registry.storage: …does not use it",
        "6 …did you mean host?",
        "6 …set proxyUrl",
        "7 …maxPods: write an integer",
        "7 …k3s-NAME",
        "9 targets.0.node: …did you mean lab?",
        "11 …only false",
        "12 …did you mean ssh?",
        "15 targets.1.ciNamespace: …lowercase letters",
        "16 …remove the credentials",
        "17 …tokenSourceRef: it is required",
        "18 …inside the repository",
        "20 …publicBaseImages: the build also uses debian",
        "21 …did you mean buildah?",
        "22 …debian may change",
        "22 …forbids 127.0.0.1:5000/x:1",
        "26 …rewrite this target again",
    ];
    assert_errors(text, &[("proxy.yaml", "host: {}")], &expected);
    assert_errors("nodes:\n  a: [\n", &[], &[":"]);
    assert_errors("nodes: {}\nnodes: {}\n", &[], &["2 …nodes"]);
    assert_errors("", &[], &["1 …write one"]);
    let duplicated = valid_starter_config() + valid_starter_config().split_once("targets:\n").unwrap().1;
    assert_errors(&duplicated, &[], &["targets.1.lane: it conflicts"]);
}

/// Returns the starter configuration with an in-cluster proxy whose settings are in `reference`.
fn config_with_cluster_proxy(reference: &str) -> String {
    let proxy =
        format!("    egressProxy: {{mode: k8s-service-cluster-ip, sourceConfigRef: '{reference}'}}\n");
    valid_starter_config().replace("    k3s:\n", &(proxy + "    k3s:\n"))
}

#[test]
fn errors_do_not_leak_values_from_referenced_files() {
    for (reference, content, expected_message) in [
        (
            "other",
            "TOKEN=sesame\nKEY=sesame\n",
            "name a secret's file in a sourceRef",
        ),
        ("other", "[sesame]", "not a YAML mapping"),
        ("other#token", "token: sesame", "not a YAML mapping"),
        ("other#tunnel", "TOKEN=sesame: open", "other has no tunnel"),
        ("other", "port: sesame", "port in other has the wrong type"),
        (
            "other",
            "sourceType: 'a, expected sesame'",
            "write `subscription-url` or `master-shadowsocks`",
        ),
    ] {
        let message = load_config(&config_with_cluster_proxy(reference), &[("other", content)])
            .unwrap_err()
            .concat();
        assert!(message.contains(expected_message), "{message}");
        assert!(!message.contains("sesame"), "{message}");
    }
}

#[test]
fn referenced_file_can_describe_the_whole_source() {
    let server =
        "{image: 'box:1', sourceRef: password, sourceFingerprint: abc, server: s, port: 1, method: m}";
    let config = load_config(
        &config_with_cluster_proxy("far/proxy.yaml"),
        &[("far/proxy.yaml", server)],
    )
    .unwrap();
    let proxy = config.nodes["lab"].egress_proxy.as_ref().unwrap();
    assert_eq!(
        (proxy.source_type, &*proxy.source_ref, &*proxy.source_fingerprint),
        (Some(SourceType::Shadowsocks), "far/password", "abc")
    );
    for reference in ["env", "~/password", "/password"] {
        assert_eq!(
            references::resolve_sibling_path("far/proxy.yaml#a/b", reference),
            reference
        );
    }
    assert_errors(
        &config_with_cluster_proxy("proxy.yaml"),
        &[(
            "proxy.yaml",
            "{sourceRef: env, server: s, preferredOutbound: hysteria2}",
        )],
        &["preferredOutbound: …only one outbound"],
    );
}

#[test]
fn ineffective_settings_are_rejected() {
    let copies = "[{source: a, target: '127.0.0.1:5000/x:1'}, {source: b, target: '127.0.0.1:5000/x:1'}]";
    for (settings, expected) in [
        (
            "install: {runtimeProxy: {deployments: [a]}}",
            &["runtimeProxy.configRef: …no host-route"][..],
        ),
        ("install: {runtimeProxy: {deployments: [a], enabled: false}}", &[]),
        (
            &format!("install: {{imageRewrites: {copies}}}"),
            &["imageRewrites.1.target: …another image"],
        ),
        (
            "toolsImage: {buildNetwork: bridge}",
            &["buildNetwork: …write host"],
        ),
        ("toolsImage: {buildNetwork: bridge, buildMode: docker}", &[]),
    ] {
        assert_errors(
            &format!("{}    tekton: {{{settings}}}\n", valid_starter_config()),
            &[],
            expected,
        );
    }
}

#[test]
fn conflicting_lanes_on_one_node_are_rejected() {
    let second = valid_starter_config()
        .split_once("targets:\n")
        .unwrap()
        .1
        .replace("lane: dev", "lane: two");
    for (settings, expected) in [
        (
            "tekton: {install: {manifests: [{name: a, url: a.yaml}]}}",
            &["1.tekton.install: it conflicts"][..],
        ),
        (
            "tekton: {install: {imagePullPolicy: Never}}",
            &["1.tekton.install: it conflicts"],
        ),
        ("tekton: {install: {version: v1, enabled: false}}", &[]),
        ("tekton: {install: {readinessTimeoutSeconds: 5}}", &[]),
        (
            "tekton: {argoObserverRbac: {roleBindingName: dev-argo-observer}}",
            &["roleBindingName: it conflicts"],
        ),
        (
            "tekton: {toolsImage: {output: '127.0.0.1:5000/brood-lab/tools:dev'}}",
            &[],
        ),
        (
            "tekton: {toolsImage: {output: '127.0.0.1:5000/brood-lab/tools:dev', buildArgs: {A: b}}}",
            &["toolsImage.output: it conflicts"],
        ),
        ("argo: {projectName: dev}", &["1.argo.projectName: it conflicts"]),
        ("argo: {namespace: other}", &["1.argo.namespace: it conflicts"]),
        ("argo: {namespace: other, install: {enabled: false}}", &[]),
        (
            "argo: {install: {version: v1}}",
            &["1.argo.install: it conflicts"],
        ),
    ] {
        assert_errors(
            &format!("{}{second}    {settings}\n", valid_starter_config()),
            &[],
            expected,
        );
    }
}

#[test]
fn secret_is_read_from_each_file_format_without_leaking() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config {
        path: directory.path().join("lab.yaml"),
        ..Config::default()
    };
    let read = |content: &str, key, encoding| {
        std::fs::write(directory.path().join("secrets"), content).unwrap();
        config
            .read_secret(&SecretSource {
                reference: "secrets",
                key,
                encoding,
            })
            .map(|secret| secret.0)
            .map_err(|error| format!("{error:#}"))
    };
    for (content, key, expected) in [
        ("\u{feff}sesame\r\n", "", "sesame"),
        ("KEYS=no\nexport KEY=sesame # Why.\r\n", "KEY", "sesame"),
        ("KEY=\"ses\name\"\nOTHER=no\n", "KEY", "ses\name"),
        ("git:\n  token: sesame\n", "git.token", "sesame"),
    ] {
        assert_eq!(read(content, key, Encoding::Plain).unwrap(), expected);
    }
    assert_eq!(read("c2Vz\nYW1l\n", "", Encoding::Base64).unwrap(), "sesame");
    for (content, key, encoding) in [
        ("a: [sesame", "KEY", Encoding::Plain),
        ("sesame!", "", Encoding::Base64),
        ("KEY=\nB=sesame", "KEY", Encoding::Plain),
    ] {
        assert!(!read(content, key, encoding).unwrap_err().contains("sesame"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn invalid_value_is_reported_with_line_number(
        index in 1usize..20,
        value in r"\[\]|\{\}|\[\[1\]\]|\{a: 1\}|-1|~|é/:|1e999",
    ) {
        let mut lines = Vec::from_iter(valid_starter_config().lines().map(String::from));
        lines[index] = format!("{}: {value}", lines[index].split(':').next().unwrap());
        for error in load_config(&lines.join("\n"), &[]).err().unwrap_or_default() {
            prop_assert!(!error.contains("invalid type"), "{}", error);
            prop_assert!(!error.starts_with('0'), "{}", error);
        }
    }
}
