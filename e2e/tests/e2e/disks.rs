//! Tests of bootable disk images, by URL and as containerDisks.

use std::{io::ErrorKind, net::TcpStream, path::Path, process::Command, time::Duration};

use brood_e2e::{create_scratch_dir, run_with_input};
use serde_json::{Value, json};

use crate::{
    bad_input::assert_pod_fails,
    support::{
        InteractiveProcess, TestCluster, build_pod, build_set, builtin_image_dir, python_tool, run_command,
        wait_until,
    },
    timeout::{DEFAULT_TIMEOUT, LONG_TIMEOUT, TestTimeout},
};

pub const SERVER: &str = "198.51.100.7";

/// Starts a fake external HTTP server on an address in the cluster's network namespace.
pub fn start_file_server(cluster: &TestCluster, directory: &Path) -> InteractiveProcess {
    let server = cluster.run_in_network(|| {
        run_command(&format!("ip address replace {SERVER}/32 dev lo"));
        let mut python = Command::new("python3");
        python
            .args(["-u", "-m", "http.server", "80", "--bind", SERVER])
            .current_dir(directory)
            .stderr(std::process::Stdio::null());
        Ok(InteractiveProcess::start(python))
    });
    let mut server = server.unwrap();
    assert!(server.read_line().starts_with("Serving"));
    server
}

/// Builds a disk whose boot sector prints `booted` on the serial console.
pub fn build_boot_sector() -> Vec<u8> {
    // mov si, 0x7c11; mov dx, 0x3f8; mov cx, 7; cld; rep outsb; cli; hlt; jmp back
    const CODE: &[u8] = b"\xbe\x11\x7c\xba\xf8\x03\xb9\x07\x00\xfc\xf3\x6e\xfa\xf4\xeb\xfd\x00booted\n";
    let mut disk = CODE.to_vec();
    disk.resize(510, 0);
    disk.extend([0x55, 0xaa]);
    disk.resize(1 << 20, 0);
    disk
}

fn build_full_os_agent(image: &str, overrides: &Value) -> Value {
    crate::support::merge_objects(
        json!({ "image": image, "mode": "run", "resources": { "limits": { "memory": "512Mi" } } }),
        overrides,
    )
}

#[test]
fn all_disk_formats_boot_and_unsafe_images_are_rejected() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let directory = create_scratch_dir().unwrap();
    std::fs::write(directory.path().join("raw"), build_boot_sector()).unwrap();
    let build_script = "qemu-img convert -O qcow2 raw qcow2; qemu-img convert -c -O qcow2 raw packed
        gzip < qcow2 > gzip; xz < raw > xz; zstd < raw > zstd; echo '<html>' > page
        qemu-img create -q -f qcow2 -b \"$PWD/raw\" -F raw backed; qemu-img create -q -f qcow2 -o data_file=data split 1M
        qemu-img create -q -f qcow2 huge 11G";
    run_with_input(
        Command::new("sh")
            .args(["-ec", build_script])
            .current_dir(directory.path()),
        b"",
    )
    .unwrap();
    let _server = start_file_server(&cluster, directory.path());
    cluster.push_layout(&directory.path().join("xz"), "tiny").unwrap();

    let url = |name: &str| format!("http://{SERVER}/{name}");
    let start = |name: &str, image: &str, vm_options: Value| {
        let mut vm = build_pod(
            name,
            "",
            &json!({ "image": image, "command": null }),
            &json!({ "terminationGracePeriodSeconds": 0 }),
        );
        vm["metadata"]["annotations"] = json!({ "brood.dev/machine.v1": vm_options.to_string() });
        cluster.apply(&vm);
    };
    let valid_formats = ["raw", "qcow2", "packed", "gzip", "xz", "zstd"];
    valid_formats
        .iter()
        .for_each(|name| start(name, &url(name), json!({ "mode": "run" })));
    start("android", "tiny", json!({ "os": "android" }));
    for name in valid_formats.iter().chain(&["android"]) {
        cluster.wait(&format!("pod/{name}"), "condition=Ready");
        wait_until("the boot sector has run", || {
            cluster.run(&format!("logs {name}")).contains("booted")
        });
    }
    for (name, image, expected_message) in [
        ("backed", url("backed"), "names a backing file"),
        ("split", url("split"), "names a data file"),
        ("huge", url("huge"), "raise `storage`"),
        ("page", url("page"), "neither qcow2 nor a raw disk"),
        ("absent", url("absent"), "404"),
        (
            "file",
            format!("file://{}", cluster.path().join("init.pid").display()),
            "must start with http",
        ),
        ("registry", format!("{}/v2/", brood_e2e::REGISTRY), "refused"),
        ("kubelet", "https://10.87.0.11:10250/healthz".into(), "refused"),
    ] {
        start(name, &image, json!({}));
        assert_pod_fails(&cluster, name, "ErrImagePull", expected_message);
    }
}

#[test]
fn cloud_image_gets_the_agent_and_then_forks() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set(
        "cloud",
        &build_full_os_agent(
            "debian-disk",
            &json!({ "storage": "3Gi", "readinessProbe": { "guestHeartbeat": {} } }),
        ),
    ));
    cluster.wait("pod/cloud-0", "create");
    cluster.wait_for_readiness("cloud-0", false, "the heartbeat is gray");
    assert!(
        cluster
            .kubectl(&["exec", "cloud-0", "--", "true"])
            .unwrap_err()
            .to_string()
            .contains("has no agent")
    );
    cluster.run("wait cs/cloud --for=condition=Ready --timeout=300s");
    let inspect_script = "hostname; df --output=size -BG / | tail -1; ip -4 -o address show scope global | grep -o '192.0.0.2/30'; ls /sys/firmware | grep -c efi; true";
    assert_eq!(
        cluster.run_shell("cloud-0", inspect_script),
        "cloud-0\n       3G\n192.0.0.2/30\n0"
    );
    assert!(cluster.run("logs cloud-0").contains("Cloud-init"));

    let checksum = cluster.start_worker("cloud-0");
    cluster.scale("cloud", 1);
    cluster.suspend("cloud");
    cluster.wake("cloud");
    assert_eq!(
        (
            cluster.query_pod_worker("cloud-1", "check"),
            cluster.query_pod_worker("cloud-1", "ping")
        ),
        (checksum, "cloud-1".into())
    );
    let mut console = InteractiveProcess::start(cluster.cli_command(&["console", "cloud"]));
    wait_until("the console asks for a password", || {
        console.send_line("nobody").contains("assword")
    });
}

/// A Linux disk replaces Windows here. It gets no cloud-init volume, and so has no guest agent.
#[test]
fn windows_vm_boots_with_uefi_serves_vnc_and_hibernates_without_agent() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let directory = create_scratch_dir().unwrap();
    let layout = brood_registry::Layout(builtin_image_dir("debian-disk"));
    let layer = layout
        .get_blob_path(&layout.read_manifest().unwrap().0.layers[0].digest)
        .unwrap();
    run_with_input(
        Command::new("tar")
            .args(["--zstd", "-xf"])
            .arg(layer)
            .current_dir(directory.path()),
        b"",
    )
    .unwrap();
    let _server = start_file_server(&cluster, directory.path());
    let vm_options = json!({ "os": "windows", "firmware": "uefi", "vncPort": 5900 });
    cluster.apply(&build_set(
        "desk",
        &build_full_os_agent(&format!("http://{SERVER}/disk/disk.img"), &vm_options),
    ));
    cluster.wait_for_set_ready("desk");
    assert_eq!(cluster.get("cs/desk")["status"]["agents"][0]["connType"], "vnc");
    let devices = cluster.list_qemus().unwrap()[0].command_line();
    assert!(
        ["OVMF", "ich9-ahci", "e1000e", "usb-tablet", "VGA", "driftfix"]
            .iter()
            .all(|device| devices.contains(device)),
        "{devices}"
    );
    let mut log = InteractiveProcess::start(cluster.kubectl_command(&[
        "logs",
        "-f",
        "desk-0",
        "--request-timeout=300s",
    ]));
    assert!(log.read_until("Debian GNU/Linux 12"));
    let address = cluster.get_pod_ip("desk-0");
    wait_until("the guest has a DHCP address", || {
        let connect = || {
            Ok(TcpStream::connect_timeout(
                &format!("{address}:9").parse()?,
                Duration::from_secs(1),
            ))
        };
        cluster
            .run_in_network(connect)
            .unwrap()
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });

    let password = cluster.run("get secret/desk-0-vnc -o go-template={{.data.password|base64decode}}");
    let count_bright_pixels = |password: &str, steps: &[&str]| {
        let mut client = python_tool("vncdo");
        client
            .args([
                "--timeout",
                "20",
                "-s",
                &format!("{address}::5900"),
                "-p",
                password,
            ])
            .args(steps);
        // Typed text increases the number of bright pixels. The blinking cursor accounts for one character.
        let mut count = python_tool("python");
        count.args([
            "-c",
            "from PIL import Image; print(sum(Image.open('screen.png').convert('L').histogram()[99:]))",
        ]);
        cluster.run_in_network(|| {
            run_with_input(
                client
                    .args(["capture", "screen.png"])
                    .current_dir(directory.path()),
                b"",
            )
        })?;
        anyhow::Ok(run_with_input(count.current_dir(directory.path()), b"")?.parse::<u32>()?)
    };
    assert!(count_bright_pixels("wrong", &[]).is_err());
    let blank = count_bright_pixels(&password, &[]).unwrap();
    let typed = count_bright_pixels(
        &password,
        &["--delay=60", "type", "mmmmmmmmmmmmmmmmmmmm", "pause", "1"],
    )
    .unwrap();
    assert!(typed > blank + 400, "{blank} then {typed}");

    cluster.run("scale cs/desk --replicas=1");
    cluster.wait_for_event("desk", "NoGuestAgent", "cannot be forked");
    cluster.scale("desk", 0);
    cluster.suspend("desk");
    cluster.wake("desk");
    assert!(count_bright_pixels(&password, &[]).unwrap().abs_diff(typed) < 100);
}
