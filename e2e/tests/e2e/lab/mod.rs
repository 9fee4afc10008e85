//! Tests of `brood lab`. The hosts are a VM and a pod, each reached with the test's own ssh configuration.

mod delivery;
mod docker;
mod environment;
mod infra;
mod k3s;
mod products;
mod user;

use brood_e2e::{create_scratch_dir, lab::with_fake_tekton, run_with_input};
use serde_json::Value;

use self::environment::LabEnv;
use crate::timeout::{DEFAULT_TIMEOUT, LONG_TIMEOUT, TestTimeout};

/// All checks share one environment, because it is slow to create.
#[test]
fn commit_is_built_deployed_to_vm_and_flushed_upstream() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let env = LabEnv::start();
    with_fake_tekton(&env.cluster, "dev-ci", || {
        infra::check_before_install(&env);
        delivery::check_up(&env);
        products::check_product_installs(&env);
        std::thread::scope(|scope| {
            scope.spawn(|| docker::check_docker_builds(&env));
            delivery::check_builds(&env);
        });
        infra::check_drift_and_pruning(&env);
    })
    .unwrap();
}

#[test]
fn starter_config_is_written_validated_and_has_schema() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let directory = create_scratch_dir().unwrap();
    let run = |line: &str| {
        run_with_input(
            brood_e2e::brood_command()
                .arg("lab")
                .args(line.split(' '))
                .current_dir(&directory),
            b"",
        )
        .map_err(|error| error.to_string())
    };
    assert!(run("validate").unwrap_err().contains("brood lab init"));
    run("init").unwrap();
    assert!(run("init").unwrap_err().contains("exists"));
    let rejection = run("validate -o json").unwrap_err();
    assert!(rejection.contains("\"line\": 9"), "{rejection}");
    assert!(
        rejection.contains("control-plane.yaml:9: nodes.lab.k3s.install.expectedSha256"),
        "{rejection}"
    );
    let path = directory.path().join("config/hwlab-node-control-plane.yaml");
    std::fs::write(
        &path,
        std::fs::read_to_string(&path)
            .unwrap()
            .replace("\"\"", &"a".repeat(64)),
    )
    .unwrap();
    assert!(run("validate").unwrap().ends_with("is valid."));
    assert!(
        run("infra plan --lane prod")
            .unwrap_err()
            .contains("--node lab --lane dev")
    );
    let schema: Value = serde_json::from_str(&run("schema").unwrap()).unwrap();
    assert_eq!(
        schema["properties"]["targets"]["items"]["properties"]["argo"]["properties"]["namespace"]["default"],
        "argocd"
    );
}
