//! Expands an image reference into fully qualified candidates.

use brood_registry::LOCAL_HOST;

pub fn is_url(reference: &str) -> bool {
    reference.contains("://")
}

/// Lists the candidates in lookup order. A name without a host never resolves to a third-party Docker Hub
/// account.
pub fn list_candidates(reference: &str) -> Vec<String> {
    let local = format!("{LOCAL_HOST}/{reference}");
    match reference.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => vec![reference.into()],
        Some(_) => vec![local],
        None => vec![local, format!("docker.io/library/{reference}")],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_name_falls_back_to_an_official_image() {
        assert_eq!(
            list_candidates("debian:12.1"),
            ["brood.local/debian:12.1", "docker.io/library/debian:12.1"]
        );
        assert_eq!(list_candidates("team/base"), ["brood.local/team/base"]);
        for reference in ["ghcr.io/team/base", "localhost/base", "registry:5000/base"] {
            assert_eq!(list_candidates(reference), [reference]);
        }
    }
}
