//! Measures the wall time of each `brood` command on a `brood up` cluster. The baseline is one `kubectl get`.

use std::time::Instant;

use anyhow::Result;
use brood_e2e::{
    Cluster, brood_command, create_scratch_dir, run_with_input,
    workloads::{PTP_PROVIDER, build_object},
};
use serde_json::json;

use crate::report::{Row, Samples};

/// Each entry is a row name and the remaining arguments. `DIR` is replaced by the cluster directory, and
/// `LAB` by a lab configuration.
type Commands<'a> = &'a [(&'a str, &'a str)];

/// This sequence restores the cluster's state, except for the undo checkpoints and the pushed image.
const REPEATED_COMMANDS: Commands = &[
    ("run", "pal --image busybox --memory 256Mi"),
    ("exec", "pal -- true"),
    ("console", "pal"),
    ("fork", "pal"),
    ("ls", ""),
    ("mcp", ""),
    ("checkpoint", "pal saved"),
    ("checkpoints", ""),
    ("rollback", "pal"),
    ("run --from", "saved twin --snapshot-policy never"),
    ("hibernate", "pal"),
    ("wake", "pal"),
    ("snapshot save", "pal gold"),
    ("snapshot list", ""),
    ("snapshot push", "gold published --dir DIR"),
    ("snapshot remove", "gold"),
    ("rm", "pal twin"),
    ("rm --checkpoint", "saved"),
    ("start", "machine"),
    ("restart", "machine"),
    ("stop", "machine"),
    ("image import", "brood.local/busybox copy --dir DIR"),
    ("image list", "--dir DIR"),
    ("image remove", "copy --dir DIR"),
    ("cni plan", "--to ptp"),
    ("node token", ""),
    ("install", ""),
    ("install --dry-run", ""),
    ("completion", "bash"),
    ("doctor", ""),
    ("setup", ""),
];

const ONE_SHOT_COMMANDS: Commands = &[
    ("chart", "chart"),
    ("image build", "layout"),
    ("lab init", ""),
    ("lab validate", "--config LAB"),
    ("lab schema", ""),
    ("cni switch", "--to ptp --keep-old --yes"),
    ("cni watch", ""),
    ("cni pause", ""),
    ("cni resume", ""),
    ("cni rollback", ""),
    ("cni cleanup", ""),
    ("down", "--dir DIR"),
    ("up", "--no-egress --dir DIR"),
    ("uninstall", ""),
];

fn build_stdin(command: &str) -> String {
    match command {
        "console" => "exit\n".into(),
        "mcp" => {
            let client = json!({ "name": "bench", "version": "1" });
            let initialize_params =
                json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
            format!(
                "{}\n",
                json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params })
            )
        }
        _ => String::new(),
    }
}

pub fn run(samples: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::up(1)?;
    let directory = create_scratch_dir()?;
    let instance = json!({
        "domain": { "devices": {}, "memory": { "guest": "256Mi" } }, "terminationGracePeriodSeconds": 0,
        "volumes": [{ "name": "root", "containerDisk": { "image": "brood.local/busybox" } }],
    });
    let spec = json!({ "runStrategy": "Halted", "template": { "spec": instance } });
    let vm = build_object("kubevirt.io/v1", "VirtualMachine", "machine", &spec);
    for manifest in [&vm.to_string(), PTP_PROVIDER] {
        run_with_input(
            &mut cluster.kubectl_command(&["apply", "-f", "-"]),
            manifest.as_bytes(),
        )?;
    }

    let mut baseline = Samples::default();
    for _ in 0..samples {
        let start = Instant::now();
        cluster.kubectl(&["get", "namespace", "default"])?;
        baseline.add_duration(start.elapsed());
    }
    let mut rows = Vec::new();
    for (commands, rounds) in [(REPEATED_COMMANDS, samples.div_ceil(4)), (ONE_SHOT_COMMANDS, 1)] {
        let mut times = vec![Samples::default(); commands.len()];
        for _ in 0..rounds {
            for ((name, extra_args), times) in commands.iter().zip(&mut times) {
                let args = name.split(' ').chain(extra_args.split_whitespace());
                let mut command = brood_command();
                command.args(args.map(|arg| match arg {
                    "DIR" => cluster.path().into(),
                    "LAB" => brood_e2e::manual::repository_root().join("examples/lab/full.yaml"),
                    _ => std::path::PathBuf::from(arg),
                }));
                command
                    .env("KUBECONFIG", cluster.path().join("kubeconfig"))
                    .current_dir(directory.path());
                let start = Instant::now();
                run_with_input(&mut command, build_stdin(name).as_bytes())?;
                times.add_duration(start.elapsed());
            }
        }
        let row = |((name, _), times): (&(&str, &str), _)| {
            Row::new(
                "commands".into(),
                format!("brood {name}"),
                "ms",
                [times, baseline.clone()],
                None,
            )
        };
        rows.extend(commands.iter().zip(times).map(row));
    }
    Ok(rows)
}
