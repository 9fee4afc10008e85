//! Fixtures for the tests and benchmarks of `brood lab`.

pub mod images;
mod tekton;

use std::path::PathBuf;

pub use tekton::with_fake_tekton;

/// Returns the path of an upstream manifest under `$BROOD_CORPUS`, if that variable is set.
pub fn corpus_path(path: &str) -> Option<PathBuf> {
    std::env::var_os("BROOD_CORPUS").map(|root| PathBuf::from(root).join(path))
}

pub const ARGO_MANIFEST: &str = "argocd-v3.5.1/install.yaml";
pub const TEKTON_MANIFESTS: &str = "tekton-v1.15.0/config";
