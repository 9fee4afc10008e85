//! Lists and corrupts files.

use std::path::{Path, PathBuf};

/// Recursively lists the files under `directory`, largest first.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut files: Vec<_> = entries
        .flat_map(|path| {
            if path.is_dir() {
                list_files(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort_by_cached_key(|path| std::cmp::Reverse(file_size(path)));
    files
}

pub fn file_size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

/// Flips a bit in the middle of a file.
pub fn corrupt_file(path: &Path) {
    use std::os::unix::fs::FileExt;
    let file = std::fs::File::options()
        .read(true)
        .write(true)
        .open(path)
        .unwrap();
    let middle = file_size(path) / 2;
    let mut byte = [0];
    file.read_exact_at(&mut byte, middle).unwrap();
    file.write_all_at(&[byte[0] ^ 1], middle).unwrap();
}
