//! Checks the manifests in the manual and in `examples/`. The manual's other checks need no cluster, and are
//! in the `brood` crate.

use brood_e2e::{
    manual::{find_files, read_pages, repository_root},
    run_with_input,
};

use crate::support::TestCluster;

/// Validates each manifest with a server-side dry run, because applying one of them would switch the pod
/// network.
pub fn check_documented_manifests(cluster: &TestCluster) {
    let mut manifests = Vec::new();
    for page in read_pages().unwrap() {
        let blocks = page.blocks.into_iter().filter(|(language, _)| language == "yaml");
        manifests.extend(blocks.map(|(_, text)| (page.path.clone(), text)));
    }
    for path in find_files(&repository_root().join("examples"), "yaml").unwrap() {
        // Files without `apiVersion` are lab configurations, which the lab's own tests load.
        let text = std::fs::read_to_string(&path).unwrap();
        manifests.extend(
            text.lines()
                .any(|line| line.starts_with("apiVersion:"))
                .then_some((path, text)),
        );
    }
    assert!(
        manifests.len() >= 10,
        "only {} manifests were found",
        manifests.len()
    );
    let rejections = manifests.iter().filter_map(|(path, text)| {
        let mut apply = cluster.kubectl_command(&["apply", "--server-side", "--dry-run=server", "-f", "-"]);
        Some(format!(
            "{}: {}",
            path.display(),
            run_with_input(&mut apply, text.as_bytes()).err()?
        ))
    });
    assert_eq!(Vec::from_iter(rejections), [""; 0]);
}
