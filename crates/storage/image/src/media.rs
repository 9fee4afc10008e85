//! Builds small FAT and ISO 9660 images that pass files to a guest.

use std::{
    io::{Cursor, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use brood_protocol::File;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

/// Extra space for allocation tables, directories and cluster slack.
const FAT_OVERHEAD: usize = 2 << 20;

pub fn build_fat_image(label: &str, files: &[File]) -> Result<Vec<u8>> {
    let size = files.iter().map(|file| file.content.len()).sum::<usize>() + FAT_OVERHEAD;
    let mut image = Cursor::new(vec![0; size.next_multiple_of(1 << 20)]);
    let label = format!("{label:11}");
    fatfs::format_volume(
        &mut image,
        FormatVolumeOptions::new().volume_label(label.as_bytes().try_into()?),
    )?;
    let volume = FileSystem::new(&mut image, FsOptions::new())?;
    for File { path, content, .. } in files {
        for (extension, _) in path.match_indices('/') {
            volume.root_dir().create_dir(&path[..extension])?;
        }
        volume.root_dir().create_file(path)?.write_all(content)?;
    }
    volume.unmount()?;
    Ok(image.into_inner())
}

/// Builds an ISO image with long names and file modes. `scratch` is the directory for temporary files.
pub fn build_iso_image(label: &str, files: &[File], scratch: &Path) -> Result<Vec<u8>> {
    let directory = tempfile::tempdir_in(scratch)?;
    write_files(directory.path(), files)?;
    let mut command = Command::new("genisoimage");
    command.args([
        "-quiet",
        "-joliet",
        "-rational-rock",
        "-input-charset",
        "utf-8",
        "-volid",
        label,
        ".",
    ]);
    let output = command
        .current_dir(directory.path())
        .output()
        .context("running genisoimage; `brood setup` installs it")?;
    ensure!(
        output.status.success(),
        "genisoimage failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

/// Replaces the content of `directory`, which must have no other writer. Each file is replaced atomically.
pub fn write_files(directory: &Path, files: &[File]) -> Result<()> {
    for entry in fs_err::read_dir(directory)? {
        let entry = entry?;
        if !files.iter().any(|file| entry.file_name() == *file.path) {
            fs_err::remove_file(entry.path())?;
        }
    }
    for File { path, mode, content } in files {
        ensure!(
            Path::new(path).file_name() == Some(path.as_ref()),
            "{path} must be a file name without a directory to be used in a drive"
        );
        let mut temporary_file = tempfile::NamedTempFile::new_in(directory)?;
        temporary_file.write_all(content)?;
        temporary_file
            .as_file()
            .set_permissions(PermissionsExt::from_mode(mode & 0o777))?;
        temporary_file.persist(directory.join(path))?;
    }
    Ok(())
}
