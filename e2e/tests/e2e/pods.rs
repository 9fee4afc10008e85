//! Tests of ordinary pods that run as VMs.

use serde_json::{Value, json};

use crate::{
    support::{TestCluster, build_pod, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

fn get_container_status(cluster: &TestCluster, name: &str) -> Value {
    cluster.get(&format!("pod/{name}"))["status"]["containerStatuses"][0].clone()
}

#[test]
fn pod_gets_its_user_environment_volumes_and_dns() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run("create configmap settings --from-literal=colour=red --from-literal=size=9");
    cluster.run("create secret generic login --from-literal=password=sesame");
    let field =
        |name: &str, path: &str| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let mount = |name: &str, path: &str| json!({ "name": name, "mountPath": path });
    let container_overrides = json!({
        "workingDir": "/scratch",
        "securityContext": { "runAsUser": 1000, "runAsGroup": 2000, "allowPrivilegeEscalation": false },
        "envFrom": [{ "prefix": "S_", "configMapRef": { "name": "settings" } }],
        "env": [
            { "name": "PASSWORD", "valueFrom": { "secretKeyRef": { "name": "login", "key": "password" } } },
            field("NAME", "metadata.name"), field("IP", "status.podIP"), field("APP", "metadata.labels['app']"),
            { "name": "MEMORY", "valueFrom": { "resourceFieldRef": { "resource": "limits.memory", "divisor": "1Mi" } } },
            { "name": "URL", "value": "http://$(IP)/$(S_colour)" },
        ],
        "volumeMounts": [
            mount("settings", "/etc/app"), mount("login", "/login"), mount("scratch", "/scratch"), mount("ram", "/ram"),
            mount("facts", "/facts"), { "name": "settings", "mountPath": "/etc/size", "subPath": "size" },
        ],
    });
    let spec = json!({
        "securityContext": { "fsGroup": 3000 },
        "dnsPolicy": "None", "dnsConfig": { "nameservers": ["10.96.0.53"], "searches": ["lab"] },
        "volumes": [
            { "name": "settings", "configMap": { "name": "settings" } },
            { "name": "login", "secret": { "secretName": "login", "defaultMode": 0o400, "items": [{ "key": "password", "path": "a/b" }] } },
            { "name": "scratch", "emptyDir": {} },
            { "name": "ram", "emptyDir": { "medium": "Memory", "sizeLimit": "8Mi" } },
            { "name": "facts", "downwardAPI": { "items": [{ "path": "labels", "fieldRef": { "fieldPath": "metadata.labels" } }] } },
        ],
    });
    cluster.apply(&build_pod(
        "rich",
        "echo $PASSWORD $NAME $APP $MEMORY $URL $KUBERNETES_SERVICE_HOST > env; exec sleep 999",
        &container_overrides,
        &spec,
    ));
    cluster.wait("pod/rich", "condition=Ready");

    let expected = format!(
        "sesame rich rich 256 http://{}/red 10.96.0.1",
        cluster.get_pod_ip("rich")
    );
    assert_eq!(
        cluster.run_shell("rich", "until test -s env; do sleep 0.1; done; cat /scratch/env"),
        expected
    );
    assert_eq!(
        cluster.run_shell("rich", "id -u; id -G; grep NoNewPrivs /proc/self/status"),
        "1000\n2000 3000\nNoNewPrivs:\t1"
    );
    assert_eq!(
        cluster.run_shell(
            "rich",
            "cat /etc/app/colour /etc/size /login/a/b; stat -c %a /login/a/b"
        ),
        "red9sesame440"
    );
    assert_eq!(
        cluster.run_shell(
            "rich",
            "df -k /ram | awk 'END { print $2 }'; cat /etc/resolv.conf"
        ),
        "8192\nnameserver 10.96.0.53\nsearch lab"
    );

    cluster.run(r#"patch configmap settings --type=merge -p {"data":{"colour":"blue","size":null}}"#);
    cluster.run("label pod/rich tier=gold");
    let files = || cluster.run_shell("rich", "ls /etc/app; cat /etc/app/colour /facts/labels");
    wait_until("the volumes are updated", || {
        files() == "colour\nblueapp=\"rich\"\ntier=\"gold\""
    });
}

#[test]
fn fork_gets_its_own_service_account_token() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run("create serviceaccount robot");
    cluster.apply(&build_set(
        "team",
        &json!({ "serviceAccountName": "robot", "image": "brood.local/debian", "replicas": 1 }),
    ));
    cluster.wait_for_set_ready("team");
    let whoami = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
        curl -sS --retry 9 --retry-all-errors --cacert ca.crt -H "Authorization: Bearer $(cat token)" -H 'Content-Type: application/json' \
            -d '{}' https://$KUBERNETES_SERVICE_HOST/apis/authentication.k8s.io/v1/selfsubjectreviews"#;
    for name in ["team-0", "team-1"] {
        let user =
            serde_json::from_str::<Value>(&cluster.run_shell(name, whoami)).unwrap()["status"]["userInfo"]
                .take();
        assert_eq!(user["username"], "system:serviceaccount:default:robot");
        assert_eq!(
            user["extra"]["authentication.kubernetes.io/pod-name"],
            json!([name])
        );
    }
}

#[test]
fn jobs_and_deployments_run_restart_and_stop_as_containers_do() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    let empty = json!({});
    let workload = |kind: &str, group: &str, mut template: Value, overrides: Value| {
        let name = template["metadata"]["name"].take();
        let labels = template["metadata"]["labels"].clone();
        let mut object =
            json!({ "apiVersion": group, "kind": kind, "metadata": { "name": name }, "spec": overrides });
        object["spec"]["template"] = json!({ "metadata": { "labels": labels }, "spec": template["spec"] });
        cluster.apply(&object);
    };
    let selector = |app: &str| json!({ "selector": { "matchLabels": { "app": app } } });
    workload(
        "Job",
        "batch/v1",
        build_pod("work", "echo done", &empty, &json!({ "restartPolicy": "Never" })),
        empty.clone(),
    );
    let on_node = |node: &str| json!({ "nodeSelector": { "kubernetes.io/hostname": node } });
    workload(
        "Deployment",
        "apps/v1",
        build_pod(
            "web",
            "exec nc -ll -p 80 -e echo hello",
            &empty,
            &on_node("node-1"),
        ),
        selector("web"),
    );
    workload(
        "DaemonSet",
        "apps/v1",
        build_pod("daemon", "true", &empty, &empty),
        selector("daemon"),
    );
    cluster.run("expose deployment/web --port=80");
    let flaky = "test -e /ran && { echo second; exit 0; }; touch /ran; echo first; exit 7";
    cluster.apply(&build_pod(
        "flaky",
        flaky,
        &empty,
        &json!({ "restartPolicy": "OnFailure" }),
    ));
    cluster.apply(&build_pod(
        "failing",
        "exit 3",
        &empty,
        &json!({ "restartPolicy": "Never" }),
    ));
    cluster.apply(&build_pod(
        "polite",
        "trap 'echo bye; sleep 1; exit 0' TERM; echo up; sleep 999 & wait",
        &empty,
        &on_node("node-2"),
    ));
    cluster.apply(&build_pod(
        "greedy",
        "true",
        &empty,
        &json!({ "volumes": [{ "name": "host", "hostPath": { "path": "/" } }] }),
    ));

    cluster.wait("job/work", "condition=Complete");
    assert_eq!(cluster.run("logs job/work"), "done");
    cluster.wait("pod/flaky", "jsonpath={.status.phase}=Succeeded");
    assert_eq!(
        (cluster.run("logs flaky"), cluster.run("logs flaky --previous")),
        ("second".into(), "first".into())
    );
    assert_eq!(get_container_status(&cluster, "flaky")["restartCount"], 1);
    cluster.wait("pod/failing", "jsonpath={.status.phase}=Failed");
    assert_eq!(
        get_container_status(&cluster, "failing")["state"]["terminated"]["exitCode"],
        3
    );
    cluster.wait("pod/greedy", "jsonpath={.status.phase}=Failed");
    assert!(
        cluster
            .run("get pod/greedy -o jsonpath={.status.message}")
            .starts_with("spec.volumes.hostPath is not supported")
    );
    wait_until("the DaemonSet's pods are ignored", || {
        cluster.run("get pods -l app=daemon -o jsonpath={..phase}/{..waiting.reason}")
            == "Pending Pending/NotAVM NotAVM"
    });

    cluster.wait("pod/polite", "condition=Ready");
    let request_script = format!(
        "nc -w 2 {} 80 || true",
        cluster.run("get service/web -o jsonpath={.spec.clusterIP}")
    );
    wait_until("the Service responds from the other node", || {
        cluster.run_shell("polite", &request_script) == "hello"
    });
    let mut log =
        crate::support::InteractiveProcess::start(cluster.kubectl_command(&["logs", "-f", "polite"]));
    assert_eq!(log.read_line(), "up");
    cluster.run("delete pod/polite --timeout=20s");
    assert_eq!([log.read_line(), log.read_line()], ["bye", ""]);
}
