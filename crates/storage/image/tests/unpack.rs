//! Tests of layer unpacking. They need root, for `chroot` and `chown`.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::{
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use brood_image::apply_in_chroot;
use tar::EntryType::{self, Directory, Link, Regular, Symlink};

/// Builds a tar archive from entries of type, path, and content or link target.
fn build_layer(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, path, text) in entries {
        let mut header = tar::Header::new_gnu();
        // The name is set directly, because the builder rejects the paths that a malicious layer
        // contains.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let content = if *kind == Regular { text.as_bytes() } else { &[] };
        if matches!(kind, Link | Symlink) {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_uid(12);
        header.set_gid(34);
        header.set_mtime(1);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn unpack(root: &Path, entries: &[(EntryType, &str, &str)]) {
    apply_in_chroot(&build_layer(entries)[..], root, 1 << 20)
        .unwrap()
        .unwrap();
}

#[test]
fn upper_layers_replace_and_hide_lower_ones() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    unpack(
        root,
        &[
            (Regular, "a/old", ""),
            (Regular, "a/b/old", ""),
            (Regular, "gone", ""),
            (Regular, "dir/x", ""),
        ],
    );
    unpack(
        root,
        &[
            (Regular, "a/b/new", "new"),
            (Regular, "a/.wh..wh..opq", ""),
            (Regular, ".wh.gone", ""),
            (Regular, "./dir", "a file now"),
            (Link, "twin", "a/b/new"),
        ],
    );
    for removed in ["a/old", "a/b/old", "gone", ".wh.gone"] {
        assert!(!root.join(removed).exists(), "{removed}");
    }
    assert_eq!(std::fs::read_to_string(root.join("dir")).unwrap(), "a file now");
    let link_metadata = root.join("twin").metadata().unwrap();
    assert_eq!(
        (
            link_metadata.nlink(),
            link_metadata.uid(),
            link_metadata.gid(),
            link_metadata.mode() & 0o7777
        ),
        (2, 12, 34, 0o4755)
    );
}

#[test]
fn no_path_or_link_escapes_the_root() {
    let outside = tempfile::tempdir().unwrap();
    let root = outside.path().join("root");
    std::fs::create_dir(&root).unwrap();
    unpack(
        &root,
        &[
            (Regular, "../dots", ""),
            (Symlink, "up", "../.."),
            (Regular, "up/relative", ""),
            (Directory, "run", ""),
            (Symlink, "var", "/run"),
            (Regular, "var/absolute", ""),
        ],
    );
    assert_eq!(std::fs::read_dir(outside.path()).unwrap().count(), 1);
    assert!(
        ["dots", "relative", "run/absolute"]
            .iter()
            .all(|name| root.join(name).exists())
    );
}

#[test]
fn layer_is_limited_to_the_disk_size() {
    let root = tempfile::tempdir().unwrap();
    let big = "x".repeat(5000);
    assert_eq!(
        apply_in_chroot(&build_layer(&[(Regular, "big", &big)])[..], root.path(), 4096).unwrap(),
        None
    );
    assert!(!root.path().join("big").exists());
    let deep = "d/".repeat(45);
    assert_eq!(
        apply_in_chroot(&build_layer(&[(Regular, &deep, "")])[..], root.path(), 40_000).unwrap(),
        None
    );
}

#[test]
fn oversized_name_is_rejected_early() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(1 << 40);
    header.set_cksum();
    let stream = header.as_bytes().chain(io::repeat(b'x'));
    let root = tempfile::tempdir().unwrap();
    assert!(
        apply_in_chroot(stream, root.path(), u64::MAX)
            .unwrap_err()
            .to_string()
            .contains("over 1 MiB")
    );
}
