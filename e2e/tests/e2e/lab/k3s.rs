//! Tests the installation of k3s and Brood on a systemd VM, through sudo and a proxy. The downloaded binaries
//! are fakes.

use std::process::Stdio;

use brood_e2e::{lab::images, run_with_input};
use serde_json::json;

use super::user::{SECRET, User, with_changes};
use crate::{
    support::{InteractiveProcess, TestCluster, wait_until},
    timeout::{LONG_TIMEOUT, TestTimeout},
};

const SERVER: &str = "198.51.100.7";
const INSTALLER: &str = r#"test "$INSTALL_K3S_SKIP_DOWNLOAD $INSTALL_K3S_SKIP_START $1" = "true true server" || exit
printf '[Service]\nType=notify\nNotifyAccess=all\nExecStart=/usr/local/bin/k3s server\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/k3s.service
"#;
/// A file server that fails the first request for the binary, to test retries.
const FILE_SERVER: &str = r#"
import http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    failures = ["/k3s"]
    def do_GET(self):
        if self.path in self.failures:
            self.failures.clear()
            return self.send_error(503)
        super().do_GET()
server = http.server.HTTPServer(("127.0.0.9", 8000), Handler)
print("serving", flush=True)
server.serve_forever()
"#;

#[test]
fn systemd_vm_forks_and_k3s_is_installed_and_restarted_only_for_a_change() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    crate::images::check_systemd_image_boots_and_forks(&cluster);
    let user = User::new(&cluster);
    let images = images::build_images().unwrap();

    // The files are served on a loopback address in the proxy's namespace, so the VM can reach them only
    // through the proxy.
    let program = include_str!("k3s-stand-in.sh");
    let checksum = &brood_registry::digest(program.as_bytes())[7..];
    user.write("www/k3s", program);
    user.write("www/damaged", &program[1..]);
    user.write(
        "www/sums",
        format!(
            "{}  k3s-airgap-images-amd64.tar\n{checksum}  k3s\n",
            "0".repeat(64)
        ),
    );
    user.write("www/install.sh", INSTALLER);
    user.write(
        "proxy.conf",
        format!("Listen {SERVER}\nPort 3128\nBasicAuth lab {SECRET}\nLogFile \"proxy.log\"\n"),
    );
    user.write(
        "proxy.yaml",
        format!("proxyUrl: http://lab:{SECRET}@{SERVER}:3128\n"),
    );
    user.run_shell(&format!("ip address replace {SERVER}/32 dev lo"));
    let mut files = user.command("python3");
    files
        .args(["-c", FILE_SERVER])
        .current_dir(user.path("www"))
        .stderr(Stdio::null());
    let mut files = InteractiveProcess::start(files);
    assert_eq!(files.read_line(), "serving");
    let mut proxy = user.command(images.join("stand-in/bin/tinyproxy"));
    proxy.args(["-d", "-c", "proxy.conf"]);
    let _proxy = InteractiveProcess::start(proxy);

    let run_on_host = |script: &str| cluster.run_shell("system-0", script);
    wait_until("sshd runs", || {
        run_on_host("systemctl is-active ssh || true") == "active"
    });
    let key = user.read("id.pub");
    let host_key = run_on_host(&format!(
        "useradd -m -p '*' admin && echo 'admin ALL=NOPASSWD: ALL' >/etc/sudoers.d/admin && echo 'Defaults !fqdn' >>/etc/sudoers.d/admin &&
        mkdir /home/admin/.ssh && echo '{key}' >/home/admin/.ssh/authorized_keys && cat /etc/ssh/ssh_host_ed25519_key.pub"
    ));
    let address = cluster.get_pod_ip("system-0");
    user.add_host("admin", &address);
    user.write("known_hosts", format!("{address} {host_key}\n"));
    // All commands share one SSH connection, because a login takes seconds under emulation.
    user.write("ssh_config", user.read("ssh_config") + "ControlPath control\n");
    let mut ssh_master = user.command("ssh");
    ssh_master.args(["-F", "ssh_config", "-M", "lab", "echo connected; exec cat"]);
    let mut ssh_master = InteractiveProcess::start(ssh_master);
    assert_eq!(ssh_master.read_line(), "connected");

    let url = |name: &str| format!("http://127.0.0.9:8000/{name}");
    let config = json!({
        "nodes": { "lab": { "route": "lab", "k3s": {
            "serverArgs": ["--node-label", "note=100% $HOME; 'so'"],
            "execStartPre": [["/bin/sh", "-c", "echo \"$0\" >/root/before", "a \"b\" %n"]],
            "kubelet": { "maxPods": 250 },
            "install": {
                "version": "v1.34.1+k3s1", "expectedSha256": checksum, "hostProxyConfigRef": "proxy.yaml",
                "installScriptUrl": url("install.sh"), "binaryUrl": url("k3s"), "sha256Url": url("sums"),
                "downloads": { "retry": 1, "retryDelaySeconds": 1 },
            },
        } } },
        "targets": [{ "node": "lab", "lane": "dev", "source": { "repository": "example/none" }, "gitMirror": { "githubTransport": { "privateKeySourceRef": "deploy" } } }],
    });
    let lab = |changes, line: &str, code| user.run_lab(&with_changes(&config, &changes), line, code);
    lab(json!({}), "up --dry-run", 0).assert_contains(&[
        "create    /usr/local/bin/k3s",
        "--kubelet-arg=max-pods=250",
        "http://127.0.0.1:5000",
        "once k3s runs",
    ]);
    lab(
        json!({ "nodes/lab/k3s/install/expectedSha256": "0".repeat(64) }),
        "k3s install --confirm",
        1,
    )
    .assert_contains(&["expectedSha256 is not that of k3s"]);
    lab(
        json!({ "nodes/lab/k3s/install/binaryUrl": url("damaged") }),
        "k3s install --confirm",
        1,
    )
    .assert_contains(&["nothing was installed"]);
    assert_eq!(
        run_on_host("ls /usr/local/bin /etc /etc/systemd/system | grep -cE 'k3s|rancher|brood-lab' || true"),
        "0"
    );

    let registries = "/etc/rancher/k3s/registries.yaml";
    run_on_host(&format!(
        "mkdir -p /etc/rancher/k3s && echo 'password: {SECRET}' >{registries}"
    ));
    lab(json!({}), "k3s plan", 0).assert_contains(&["it was not written by Brood"]);
    lab(json!({}), "k3s install --confirm", 0).assert_contains(&[
        "error: 503",
        "created   k3s.service",
        "v1.34.1+k3s1, 250 pods",
    ]);
    assert_eq!(
        run_on_host(&format!(
            "cat {registries}.before-brood-lab /root/before /root/starts"
        )),
        format!("password: {SECRET}\na \"b\" %n\nhttp://lab:{SECRET}@{SERVER}:3128")
    );
    assert!(
        user.read(".kube/brood-lab/lab.yaml")
            .contains(&format!("https://{address}:6443"))
    );
    assert_eq!(user.run_shell("stat -c %a .kube/brood-lab/lab.yaml"), "600");
    assert_eq!(
        lab(json!({}), "k3s install --confirm -o json", 0).changes(),
        [""; 0]
    );

    // The files on disk are correct, but the running service has drifted.
    let drop_in = "/etc/systemd/system/k3s.service.d/50-brood-lab.conf";
    run_on_host(&format!(
        "sed -i.old s/=250/=9/ {drop_in} && systemctl daemon-reload && systemctl restart k3s && mv {drop_in}.old {drop_in}"
    ));
    lab(json!({}), "k3s status", 3).assert_contains(&[
        "it is running with different arguments",
        "-max-pods=9",
        "+max-pods=250",
    ]);
    lab(
        json!({ "nodes/lab/k3s/serverArgs": ["--unknown"] }),
        "k3s install --confirm",
        1,
    )
    .assert_contains(&["not defined: -unknown", "check serverArgs"]);
    let direct = json!({ "nodes/lab/k3s/install/hostProxyConfigRef": null });
    lab(direct, "k3s install --confirm", 0).assert_contains(&["pruned    /etc/brood-lab/k3s-proxy.env"]);
    assert_eq!(
        run_on_host("sed s/http.*/proxy/ /root/starts | xargs"),
        "proxy proxy direct"
    );

    user.write("brood", "#!/bin/sh\necho \"$*\" >>/root/brood\ncase $1 in setup | install) ;; *) systemd-notify --ready; exec sleep infinity ;; esac\n");
    let with_brood =
        json!({ "nodes/lab/k3s/install/hostProxyConfigRef": null, "nodes/lab/brood": { "binary": "brood" } });
    lab(with_brood.clone(), "vm-node apply --confirm", 0).assert_contains(&["created   brood-supervisor"]);
    lab(with_brood, "vm-node status", 0);
    // The real binary accepts each recorded command line.
    let lines = run_on_host("cat /root/brood");
    assert_eq!(lines.lines().count(), 5, "{lines}");
    for line in lines.lines() {
        run_with_input(
            brood_e2e::brood_command().args(line.split(' ')).arg("--help"),
            b"",
        )
        .unwrap();
    }
}
