//! Compares `brood lab argo apply` with `kubectl apply --server-side` on Argo CD's manifest.

use std::process::Command;

use anyhow::Result;
use brood_e2e::{
    Cluster, create_scratch_dir,
    lab::{ARGO_MANIFEST, corpus_path},
    run_with_input,
};
use serde_json::json;

use crate::{
    report::{Row, Samples},
    timing::record_duration,
};

/// Times whole commands that read a local file and do not wait for pods. Each first apply uses a new cluster
/// and a warm kubectl discovery cache.
pub async fn measure_apply(samples: usize) -> Result<Vec<Row>> {
    let manifest = corpus_path(ARGO_MANIFEST);
    let Some(manifest) = manifest else {
        eprintln!("lab-apply is skipped: it needs {ARGO_MANIFEST} under $BROOD_CORPUS");
        return Ok(vec![]);
    };
    let manifest = std::path::absolute(manifest)?;
    let home = create_scratch_dir()?;
    let config = json!({
        "nodes": { "lab": { "route": "unused.invalid" } },
        "targets": [{
            "node": "lab",
            "lane": "dev",
            "source": { "repository": "example/unused" },
            "gitMirror": { "githubTransport": { "privateKeySourceRef": "unused" } },
            "argo": { "install": { "manifestUrl": manifest } },
        }],
    });
    fs_err::write(home.path().join("lab.yaml"), config.to_string())?;
    let brood = |cluster: &Cluster| {
        let mut brood = brood_e2e::brood_command();
        brood
            .args(["lab", "argo", "apply", "--confirm", "--no-wait", "--config"])
            .arg(home.path().join("lab.yaml"));
        brood.arg("--kubeconfig").arg(cluster.path().join("kubeconfig"));
        brood
    };
    let kubectl = |cluster: &Cluster| {
        let mut kubectl =
            cluster.kubectl_command(&["apply", "--server-side", "--namespace=argocd", "--filename"]);
        kubectl.arg(&manifest);
        kubectl
    };
    let sides: [&dyn Fn(&Cluster) -> Command; 2] = [&brood, &kubectl];
    let [mut first, mut unchanged]: [[Samples; 2]; 2] = Default::default();
    for _ in 0..samples.div_ceil(4) {
        for (side, command) in sides.iter().enumerate() {
            let cluster = Cluster::up(1)?;
            cluster.kubectl(&["create", "namespace", "argocd"])?;
            cluster.kubectl(&["api-resources"])?;
            let apply = async || run_with_input(&mut command(&cluster), b"");
            record_duration(&mut first[side], apply()).await?;
            for _ in 0..samples.min(4) {
                record_duration(&mut unchanged[side], apply()).await?;
            }
        }
    }
    let row = |(name, pair)| {
        Row::new(
            "lab-apply".into(),
            format!("Argo CD, {name}"),
            "ms",
            pair,
            Some(0.5),
        )
    };
    Ok([("first", first), ("unchanged", unchanged)].map(row).into())
}
