//! Tests of pool scaling, ownership and updates.

use serde_json::json;

use super::{build_pool, build_vm, launcher_pod_name, start_cluster_with_image, with_clone_start};
use crate::{
    support::{InteractiveProcess, TestCluster, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

/// The VMs are halted, so this test exercises only the control plane.
#[test]
fn pool_maintains_replicas_and_ignores_unowned_vms() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let build_halted_vm = |name| build_vm(name, &json!({ "runStrategy": "Halted" }), &json!({}));
    let wait_for_names = |expected: &str| cluster.wait_for_field("vm", ".items[*].metadata.name", expected);
    let wait_for_conditions =
        |expected: &str| cluster.wait_for_field("vmpool/web", ".status.conditions[*].type", expected);
    let patch_pool = |spec| cluster.merge_patch("vmpool/web", &json!({ "spec": spec }));
    let mut unowned = build_halted_vm("web-1");
    unowned["metadata"]["labels"] = json!({ "app": "web" });
    cluster.apply(&unowned);
    let original = {
        cluster.wait_for_vm_status("web-1", "Stopped");
        cluster.get("vm/web-1")
    };
    let mut web = build_pool(&build_halted_vm("web"), &json!({}));
    web["apiVersion"] = "pool.kubevirt.io/v1alpha1".into();
    cluster.apply(&web);
    wait_for_names("web-0 web-1");
    cluster.run("autoscale vmpool/web --min=3 --max=5");
    cluster.wait_for_field("vmpool/web", ".status.replicas", "3");
    wait_for_names("web-0 web-1 web-2 web-3");
    cluster.run("delete hpa/web");
    let table = Vec::from_iter(cluster.run("get vmpool").split_whitespace().map(str::to_owned));
    assert_eq!(table[..9].join(" "), "NAME DESIRED CURRENT READY AGE web 3 3 0");
    assert_eq!(
        cluster.get("vmpool/web --subresource=scale")["status"],
        json!({ "replicas": 3, "selector": "app=web" })
    );

    cluster.run("label vm/web-0 app=kept --overwrite");
    wait_for_names("web-0 web-1 web-2 web-3 web-4");
    assert_eq!(cluster.get_field("vm/web-0", ".metadata.ownerReferences"), "");

    cluster.wait_for_replacement("vm/web-2", || drop(cluster.run("delete vm/web-2 --wait=false")));
    wait_for_names("web-0 web-1 web-2 web-3 web-4");

    patch_pool(json!({ "paused": true, "replicas": 0 }));
    wait_for_conditions("ReplicaPaused");
    cluster.run("delete vm/web-4");
    cluster.wait_for_field("vmpool/web", ".status.replicas", "2");
    wait_for_names("web-0 web-1 web-2 web-3");
    patch_pool(json!({ "paused": false }));
    wait_for_conditions("");
    wait_for_names("web-0 web-1");

    cluster.run("create quota vms --hard=count/virtualmachines.kubevirt.io=4");
    cluster.wait_for_field("quota/vms", ".status.used.*", "2");
    cluster.run("scale vmpool/web --replicas=4");
    wait_for_conditions("ReplicaFailure");
    assert!(
        cluster
            .get_field("vmpool/web", ".status.conditions[0].message")
            .contains("exceeded quota")
    );
    cluster.wait_for_event("web", "FailedCreate", "exceeded quota");
    cluster.run("delete quota/vms");
    wait_for_conditions("");
    wait_for_names("web-0 web-1 web-2 web-3 web-4 web-5");

    cluster.run("label vm/web-4 spare=yes");
    let policy = json!({ "sortPolicy": "AscendingOrder", "selectors": { "labelSelector": { "matchLabels": { "spare": "yes" } } } });
    patch_pool(json!({ "replicas": 2, "scaleInStrategy": { "proactive": { "selectionPolicy": policy } } }));
    wait_for_names("web-0 web-1 web-3 web-5");

    cluster.run("annotate vm/web-3 claimed-by=someone");
    cluster.merge_patch("vm/web-3", &json!({ "spec": { "runStrategy": "Manual" } }));
    let volumes = json!([
        { "name": "data", "dataVolume": { "name": "data" } },
        { "name": "settings", "configMap": { "name": "settings" } },
        { "name": "init", "cloudInitNoCloud": { "secretRef": { "name": "init" } } },
    ]);
    let spec = json!({ "template": { "spec": { "volumes": volumes } }, "dataVolumeTemplates": [{ "metadata": { "name": "data" }, "spec": {} }] });
    patch_pool(
        json!({ "nameGeneration": { "appendIndexToConfigMapRefs": true, "appendIndexToSecretRefs": true }, "virtualMachineTemplate": { "spec": spec } }),
    );
    cluster.wait_for_field("vm/web-3", ".spec.template.spec.volumes[*]['dataVolume.name','configMap.name','cloudInitNoCloud.secretRef.name']", "data-3 settings-3 init-3");
    assert_eq!(
        cluster.get_field("vm/web-3", ".metadata.annotations.claimed-by"),
        "someone"
    );
    assert_eq!(cluster.get_field("vm/web-3", ".spec.runStrategy"), "Manual");
    cluster.wait_for_field("controllerrevisions", ".items[*].revision", "2");

    // A rejected pod propagates through the instance and the VM to the pool's conditions.
    cluster.run("create quota pods --hard=pods=0");
    cluster.wait_for_field("quota/pods", ".status.used.pods", "0");
    patch_pool(
        json!({ "updateStrategy": { "unmanaged": {} }, "replicas": 3, "virtualMachineTemplate": { "spec": { "runStrategy": "Always" } } }),
    );
    wait_for_conditions("ReplicaFailure");
    cluster.wait_for_field(
        "vm",
        ".items[*].status.printableStatus",
        "Stopped Stopped Error Stopped Stopped",
    );
    patch_pool(json!({ "scaleInStrategy": { "proactive": null, "opportunistic": {} }, "replicas": 1 }));
    cluster.run("delete vm/web-2");
    wait_for_conditions("");
    wait_for_names("web-0 web-1 web-3 web-5");

    web["spec"]["selector"]["matchLabels"]["app"] = "other".into();
    cluster.assert_rejected(&web, "selector cannot change");
    web["metadata"]["name"] = "another".into();
    cluster.assert_rejected(&web, "selector does not match");
    let spare = build_vm("spare", &json!({ "runStrategy": "Halted" }), &json!({}));
    let build_pool_with_selector = |strategy: &str, operator: &str, value: &str| {
        let terms = json!([{ "key": "rank", "operator": operator, "values": [value] }]);
        let selectors = match strategy {
            "updateStrategy" => json!({ "nodeSelectorRequirementMatcher": terms }),
            _ => json!({ "labelSelector": { "matchExpressions": terms } }),
        };
        build_pool(
            &spare,
            &json!({ "replicas": 0, strategy: { "proactive": { "selectionPolicy": { "selectors": selectors } } } }),
        )
    };
    cluster.assert_rejected(
        &build_pool_with_selector("scaleInStrategy", "in", "low"),
        "an operator in selectionPolicy",
    );
    cluster.assert_rejected(
        &build_pool_with_selector("updateStrategy", "Gt", "low"),
        "an operator in selectionPolicy",
    );
    cluster.apply(&build_pool_with_selector("scaleInStrategy", "In", "low"));
    cluster.apply(&build_pool_with_selector("updateStrategy", "Gt", "3"));
    let probe = json!({ "tcpSocket": null, "guestInfo": [{ "key": "ready", "value": "((" }] });
    let invalid_vm = build_vm("unsound", &json!({}), &json!({ "readinessProbe": probe }));
    cluster.assert_rejected(&invalid_vm, "error parsing regexp");
    cluster.assert_rejected(&build_pool(&invalid_vm, &json!({})), "error parsing regexp");
    cluster.run("delete vmpool/web");
    wait_for_names("web-0 web-1");
    assert_eq!(cluster.get("vm/web-1"), original);
}

#[test]
fn rolling_update_respects_max_unavailable_and_keeps_identity() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(1);
    let patch_pool = |spec| cluster.merge_patch("vmpool/web", &json!({ "spec": spec }));
    let template =
        |spec| patch_pool(json!({ "virtualMachineTemplate": { "spec": { "template": { "spec": spec } } } }));
    let memory = |size| template(json!({ "domain": { "resources": { "requests": { "memory": size } } } }));
    let instances = || cluster.get_field("vmi", ".items[*].metadata.uid");
    let identities = || {
        [0, 1, 2, 3].map(|index| {
            cluster.run_in_vm(
                &format!("web-{index}"),
                "cat /sys/class/dmi/id/product_uuid /etc/machine-id /etc/hostname",
            )
        })
    };
    cluster.apply(&with_clone_start(build_pool(
        &build_vm("web", &json!({}), &json!({})),
        &json!({ "replicas": 4 }),
    )));
    cluster.run("create service clusterip web --tcp=7000");
    cluster.wait_for_pool_ready("web", 4);
    let before = identities();
    let first = instances();
    for (index, identity) in before.iter().enumerate() {
        let uid = cluster.get_field(&format!("vm/web-{index}"), ".metadata.uid");
        assert_eq!(*identity, format!("{uid}\n{}\nweb-{index}", uid.replace('-', "")));
    }
    assert_eq!(
        cluster
            .run("get events --field-selector reason=Booting -o name")
            .lines()
            .count(),
        1
    );

    // Neither an equivalent quantity nor an operator restart causes a VM restart.
    memory("201326592");
    cluster
        .find_component(&["brood operator"])
        .unwrap()
        .kill()
        .unwrap();
    cluster.wait_for_pool_ready("web", 4);
    assert_eq!(instances(), first);

    let ready = r#"jsonpath={.endpoints[*].conditions.ready}{" end\n"}"#;
    cluster.wait_for_field(
        "endpointslices",
        ".items[?(@.metadata.labels.app=='web')].endpoints[*].conditions.ready",
        "true true true true",
    );
    let mut slices = InteractiveProcess::start(cluster.kubectl_command(&[
        "get",
        "endpointslices",
        "-l",
        "app=web",
        "--watch",
        "-o",
        ready,
    ]));
    assert_eq!(slices.read_line().matches("true").count(), 4);
    memory("200Mi");
    cluster.wait_for_pool_ready("web", 4);
    assert!(instances().split(' ').all(|uid| !first.contains(uid)));
    assert_eq!(identities(), before);
    let request_script = format!(
        "echo ping | nc -w 2 {} 7000; true",
        cluster.get_field("service/web", ".spec.clusterIP")
    );
    wait_until("the Service responds", || {
        cluster.run_in_vm("web-0", &request_script).starts_with("web-")
    });

    // A template that cannot start makes only one VM unavailable, and fixing the template recovers it.
    template(json!({ "volumes": [{ "name": "root", "containerDisk": { "image": "brood.local/missing" } }] }));
    cluster.wait_for_vm_status("web-3", "ErrImagePull");
    let uid = cluster.get_field("vm/web-3", ".metadata.uid");
    patch_pool(json!({ "autohealing": { "minFailingToStartDuration": "1s" } }));
    wait_until("the VM is replaced", || {
        cluster.get_field("vm/web-3", ".metadata.uid") != uid
    });
    patch_pool(json!({ "autohealing": null }));
    template(json!({ "volumes": [{ "name": "root", "containerDisk": { "image": super::IMAGE } }] }));
    cluster.wait_for_pool_ready("web", 4);
    slices.0.kill().unwrap();
    let counts = Vec::from_iter(
        std::iter::repeat_with(|| slices.read_line())
            .take_while(|line| line.ends_with("end"))
            .map(|line| line.matches("true").count()),
    );
    assert_eq!(counts.iter().min(), Some(&3), "{counts:?}");

    // Without a selection policy, unready VMs are removed first.
    cluster.run_in_vm("web-1", "killall worker");
    cluster.wait_for_field("vmpool/web", ".status.readyReplicas", "3");
    cluster.run("scale vmpool/web --replicas=3");
    cluster.wait_for_field("vm", ".items[*].metadata.name", "web-0 web-2 web-3");

    let running = instances();
    patch_pool(json!({ "updateStrategy": { "opportunistic": {} } }));
    memory("208Mi");
    cluster.wait("vm/web-0", "condition=RestartRequired");
    assert_eq!(instances(), running);
    cluster.run_cli("restart web-0");
    assert_eq!(
        cluster.get_field(
            &format!("pod/{}", launcher_pod_name("web-0")),
            ".spec.containers[0].resources.requests.memory"
        ),
        "208Mi"
    );
}
