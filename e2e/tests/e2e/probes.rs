//! Tests that drive every probe type to success and to failure from inside a guest.

use serde_json::{Value, json};

use crate::{
    support::{InteractiveProcess, TestCluster, build_pod, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

/// Replaces the set's readiness probe, which does not restart any VM.
fn set_readiness_probe(cluster: &TestCluster, set: &str, probe: &Value) {
    let patch = json!([{ "op": "add", "path": "/spec/agent/readinessProbe", "value": probe }]);
    cluster
        .kubectl(&["patch", "cs", set, "--type=json", "-p", &patch.to_string()])
        .unwrap();
}

#[test]
fn guest_info_is_pushed_and_survives_fork_and_wake() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let entries = json!([{ "key": "ready", "value": true }, { "key": "any" }, { "key": "state", "value": r#"^\Q(\E{"ok":\d+}"# }]);
    // The period is so long that only a pushed update can change the result.
    cluster.apply(&build_set(
        "told",
        &json!({ "readinessProbe": { "guestInfo": entries, "periodSeconds": 3600 } }),
    ));
    cluster.wait("pod/told-0", "create");
    cluster.run("expose pod/told-0 --port=80");
    let set_guest_info = |key: &str, value: &str| {
        cluster
            .kubectl(&[
                "exec",
                "told-0",
                "--",
                "vmware-rpctool",
                &format!("info-set guestinfo.{key} {value}"),
            ])
            .unwrap()
    };
    let wait_for_endpoint = |expected: &str| {
        wait_until("the endpoint readiness is updated", || {
            cluster.run("get endpointslices -l kubernetes.io/service-name=told-0 -o jsonpath={..ready}")
                == expected
        })
    };
    cluster.wait_for_readiness(
        "told-0",
        false,
        "readinessProbe guestInfo: guestinfo.ready is not set",
    );
    assert_eq!(
        cluster.run_shell(
            "told-0",
            r#"vmware-rpctool "info-get guestinfo.ready" 2>&1; echo $?"#
        ),
        "No value found\n1"
    );
    set_guest_info("ready", "so true");
    cluster.wait_for_readiness("told-0", false, "guestinfo.any is not set");
    set_guest_info("any", "");
    set_guest_info("state", r#"({"ok":٤}"#);
    cluster.wait_for_readiness("told-0", false, "which does not match");
    wait_for_endpoint("false");
    set_guest_info("state", r#"({"ok":4}"#);
    cluster.wait_for_readiness("told-0", true, "guestinfo.ready matches");
    wait_for_endpoint("true");

    cluster.scale("told", 1);
    cluster.suspend("told");
    cluster.wake("told");
    assert_eq!(
        cluster.run_shell("told-1", r#"vmware-rpctool "info-get guestinfo.ready""#),
        "so true"
    );
    set_guest_info("ready", "no");
    cluster.wait("cs/told", "jsonpath={.status.readyAgents}=1");

    // The admission policy does not validate annotations, so the node must.
    let mut standalone = build_pod("lone", "sleep 999", &json!({}), &json!({}));
    standalone["metadata"]["annotations"] =
        json!({ "brood.dev/probes.v1": r#"{"readinessProbe":{"guestInfo":[{"key":"a","value":"(?=x)"}]}}"# });
    cluster.apply(&standalone);
    cluster.wait_for_readiness("lone", true, "no valid pattern");
    cluster.wait_for_event("lone", "InvalidProbe", "is not RE2");
}

#[test]
fn tcp_http_exec_and_heartbeat_probes_report_readiness() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set(
        "site",
        &json!({ "ports": [{ "name": "web", "port": 80 }] }),
    ));
    cluster.wait_for_set_ready("site");
    let uid = cluster.get_pod_uid("site-0");
    let probe_timing = json!({ "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 1 });
    let set_probe = |action: Value| {
        set_readiness_probe(
            &cluster,
            "site",
            &crate::support::merge_objects(action, &probe_timing),
        )
    };

    set_probe(json!({ "tcpSocket": { "port": "web" } }));
    cluster.wait_for_readiness("site-0", false, "tcpSocket: port 80 of the VM");
    cluster.run_shell("site-0", "httpd -h /tmp");
    cluster.wait_for_readiness("site-0", true, "port 80 is open");
    set_probe(json!({ "httpGet": { "host": "site-0", "port": 80, "path": "/by-name" } }));
    cluster.wait_for_readiness("site-0", false, "/by-name answered 404");
    // The node can reach the registry, but the pod's network cannot.
    set_probe(json!({ "tcpSocket": { "host": "10.87.0.1", "port": 5000 } }));
    cluster.wait_for_readiness("site-0", false, "port 5000 of 10.87.0.1");
    set_probe(json!({ "tcpSocket": { "host": "10.87.0.1", "port": 6443 } }));
    cluster.wait_for_readiness("site-0", true, "port 6443 is open");
    set_probe(
        json!({ "httpGet": { "host": "10.87.0.1", "port": 6443, "scheme": "HTTPS", "path": "/livez" } }),
    );
    cluster.wait_for_readiness("site-0", true, "/livez answered 200");
    set_probe(json!({ "httpGet": { "port": 80, "path": "/up" } }));
    cluster.wait_for_readiness("site-0", false, "/up answered 404");
    cluster.run_shell("site-0", "touch /tmp/up");
    cluster.wait_for_readiness("site-0", true, "/up answered 200");
    set_probe(json!({ "exec": { "command": ["sh", "-c", "test -e /tmp/fast || sleep 99; cat /tmp/done"] } }));
    cluster.wait_for_readiness("site-0", false, "exec: no response in 2s");
    cluster.run_shell("site-0", "touch /tmp/fast");
    cluster.wait_for_readiness("site-0", false, "exited with status 1");
    cluster.run_shell("site-0", "touch /tmp/done");
    cluster.wait_for_readiness("site-0", true, "the command succeeded");

    // The guest kernel's cgroup freezer suspends the agent for long enough to turn the heartbeat red.
    let freeze_script = "cd /sys/fs/cgroup; mkdir -p ice; echo 1 > ice/cgroup.procs
        (sleep 0.5; echo 1 > ice/cgroup.freeze; sleep $0; echo 0 > ice/cgroup.freeze) >/dev/null 2>&1 &";
    // The command is not awaited, because the agent may be frozen before it responds.
    let freeze_agent = |seconds: &str| {
        InteractiveProcess::start(cluster.kubectl_command(&[
            "exec",
            "site-0",
            "--",
            "sh",
            "-c",
            freeze_script,
            seconds,
        ]))
    };
    set_probe(json!({ "guestAgentPing": {} }));
    cluster.wait_for_readiness("site-0", true, "guestAgentPing: the heartbeat is green");
    let _first = freeze_agent("8");
    cluster.wait_for_readiness("site-0", false, "the heartbeat is yellow");
    set_probe(json!({ "guestHeartbeat": { "thresholdStatus": "yellow" } }));
    cluster.wait_for_readiness("site-0", true, "guestHeartbeat: the heartbeat is green");
    let _second = freeze_agent("16");
    cluster.wait_for_readiness("site-0", true, "the heartbeat is yellow");
    cluster.wait_for_readiness("site-0", false, "the heartbeat is red");
    cluster.wait_for_readiness("site-0", true, "the heartbeat is green");
    cluster.patch_set(
        "site",
        &json!({ "agent": { "readinessProbe": null, "probePort": 81 } }),
    );
    cluster.wait_for_readiness("site-0", false, "port 81");
    assert_eq!(
        (
            cluster.get_pod_uid("site-0"),
            cluster.run("get pod/site-0 -o jsonpath={..restartCount}")
        ),
        (uid, "0".into())
    );
}

#[test]
fn failed_startup_and_liveness_probes_restart_vm() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let exists = |file: &str, failures: u32| json!({ "exec": { "command": ["test", "-e", file] }, "periodSeconds": 1, "timeoutSeconds": 9, "failureThreshold": failures });
    let probes = json!({ "startupProbe": exists("/started", 99), "livenessProbe": exists("/alive", 2) });
    cluster.apply(&build_pod(
        "slow",
        "test -e /started && touch /alive; exec sleep 999",
        &probes,
        &json!({}),
    ));
    cluster.apply(&build_pod(
        "never",
        "exec sleep 999",
        &json!({ "startupProbe": exists("/started", 1) }),
        &json!({ "restartPolicy": "Never" }),
    ));
    let mut delayed_probe = exists("/", 1);
    delayed_probe["initialDelaySeconds"] = 3600.into();
    cluster.apply(&build_pod(
        "late",
        "exec sleep 999",
        &json!({ "readinessProbe": delayed_probe }),
        &json!({}),
    ));
    cluster.apply(&build_set("agent", &json!({ "livenessProbe": { "exec": { "command": ["sh", "-c", "! rm /dead"] }, "periodSeconds": 1, "failureThreshold": 1 } })));

    cluster.wait_for_readiness("slow", false, "startupProbe has not passed yet");
    cluster.wait("pod/never", "jsonpath={.status.phase}=Failed");
    cluster.run_shell("slow", "touch /alive /started");
    cluster.wait("pod/slow", "condition=Ready");
    assert_eq!(cluster.run("get pod/slow -o jsonpath={..restartCount}"), "0");
    cluster.run_shell("slow", "rm /started");
    ["hibernate slow", "wake slow"]
        .iter()
        .for_each(|line| drop(cluster.run_cli(line)));
    cluster.wait("pod/slow", "condition=Ready");
    cluster.run_shell("slow", "touch /started; rm /alive");
    cluster.wait_for_event("slow", "Unhealthy", "livenessProbe exec");
    cluster.wait(
        "pod/slow",
        "jsonpath={.status.containerStatuses[0].restartCount}=1",
    );

    // A failed liveness probe reboots the agent's VM, and unsynced writes survive.
    cluster.wait_for_set_ready("agent");
    let before = cluster.run_shell(
        "agent-0",
        "cat /proc/sys/kernel/random/boot_id; echo kept > /file; touch /dead",
    );
    cluster.wait(
        "pod/agent-0",
        "jsonpath={.status.containerStatuses[0].restartCount}=1",
    );
    assert_ne!(
        cluster.run_shell(
            "agent-0",
            "grep -q kept /file && cat /proc/sys/kernel/random/boot_id"
        ),
        before
    );
    cluster.wait_for_readiness("late", false, "readinessProbe has not passed yet");
}
