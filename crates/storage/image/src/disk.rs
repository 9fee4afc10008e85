//! Imports a raw or qcow2 disk image, which may be compressed.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Read},
    os::unix::{
        fs::{FileExt, PermissionsExt, fchown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use brood_store::{Store, Volume, WINDOW};
use brood_vmm::{BootMode, Confinement};
use nix::sys::resource::{Resource, setrlimit};

use crate::{
    BuiltImage, DISK, DiskSize, RunConfig, SEED, Seed, Workspace, compression::Compression, media,
    open_read_write,
};

const SECTOR_SIZE: usize = 512;
/// The size of the MBR, the GPT header and the usual 128 partition entries.
const HEADER_SIZE: usize = 34 * SECTOR_SIZE;
/// GPT partition type GUIDs, in on-disk byte order.
const EFI_SYSTEM: [u8; 16] = 0x3bc9_3ec9_a000_4bba_11d2_f81f_c12a_7328_u128.to_le_bytes();
const BIOS_BOOT: &[u8; 16] = b"Hah!IdontNeedEFI";
const MBR_EFI_SYSTEM: u8 = 0xef;
const QEMU_IMG_MEMORY: u64 = 4 << 30;

pub fn build_disk(workspace: &Workspace, path: &Path) -> Result<BuiltImage> {
    let mut file = BufReader::with_capacity(WINDOW, open_read_write(path)?);
    let mut disk = match Compression::detect(&mut file)? {
        Some(compression) => {
            write_sparse(workspace, compression.decompress(file)?).context("unpacking the disk")?
        }
        None => file.into_inner(),
    };
    if read_header(&disk)?.starts_with(b"QFI\xfb") {
        disk = convert_qcow2(workspace, &disk)?;
    }
    finish_disk(workspace, disk)
}

/// Copies a raw disk without modifying it.
pub fn copy_raw_disk(store: &Arc<Store>, disk: File, size: Option<u64>) -> Result<BuiltImage> {
    let workspace = Workspace::create(store, DiskSize::Drive(size))?;
    finish_disk(&workspace, write_sparse(&workspace, disk)?)
}

fn finish_disk(workspace: &Workspace, disk: File) -> Result<BuiltImage> {
    let content_size = disk.metadata()?.len();
    ensure!(
        content_size <= workspace.max_disk_size,
        workspace.create_disk_size_error()
    );
    disk.set_len(workspace.choose_disk_size(content_size))?;
    let mut boot = detect_firmware(&read_header(&disk)?);
    let mut volumes = BTreeMap::from([(DISK.into(), workspace.create_volume(disk)?)]);
    if let DiskSize::Root(_) = workspace.disk_size {
        let seed = Seed::default();
        volumes.insert(
            SEED.into(),
            Volume::from_bytes(
                &workspace.store,
                &media::build_fat_image(seed.label(), &seed.build_files())?,
            )?,
        );
    } else {
        boot.get_or_insert(BootMode::Bios);
    }
    let boot = boot.context("the image is neither qcow2 nor a raw disk with a boot sector")?;
    Ok(BuiltImage {
        boot,
        run_config: RunConfig::default(),
        volumes,
    })
}

/// Reads the partition table area, padded with zeros if the file is shorter.
fn read_header(file: &File) -> std::io::Result<Vec<u8>> {
    let mut header = vec![0; HEADER_SIZE];
    file.read_at(&mut header, 0).map(|_| header)
}

/// Writes `input` to a sparse file, skipping zero blocks.
fn write_sparse(workspace: &Workspace, mut input: impl Read) -> Result<File> {
    let file = workspace.create_blank_disk("unpacked", 0)?;
    let mut block = Vec::with_capacity(WINDOW);
    let mut length = 0;
    let mut written = 0;
    while (&mut input).take(WINDOW as u64).read_to_end(&mut block)? > 0 {
        if block.iter().any(|byte| *byte != 0) {
            file.write_all_at(&block, length)?;
            written += block.len() as u64;
        }
        length += block.drain(..).len() as u64;
        ensure!(
            length <= workspace.max_disk_size,
            workspace.create_disk_size_error()
        );
        ensure!(written <= workspace.max_bytes, workspace.create_too_large_error());
    }
    file.set_len(length)?;
    Ok(file)
}

fn convert_qcow2(workspace: &Workspace, qcow2: &File) -> Result<File> {
    let content_size = parse_virtual_size(&read_header(qcow2)?)?;
    ensure!(
        content_size <= workspace.max_disk_size,
        workspace.create_disk_size_error()
    );
    let measured = run_qemu_img(&["measure", "--output=json", "-O", "qcow2"], qcow2, None)?;
    let required = serde_json::from_slice::<serde_json::Value>(&measured)?["required"].as_u64();
    ensure!(
        workspace.max_bytes == workspace.max_disk_size
            || required.is_some_and(|required| required <= workspace.max_bytes),
        workspace.create_too_large_error()
    );
    let raw = workspace.create_blank_disk("raw", content_size)?;
    run_qemu_img(
        &["convert", "-n", "--target-is-zero", "-O", "raw"],
        qcow2,
        Some(&raw),
    )?;
    Ok(raw)
}

/// Returns the virtual size, and rejects a header that would make QEMU open another file.
fn parse_virtual_size(header: &[u8]) -> Result<u64> {
    const EXTERNAL_DATA: u64 = 1 << 2;
    let field = |offset: usize, length: usize| {
        header[offset..offset + length]
            .iter()
            .fold(0, |value, byte| value << 8 | u64::from(*byte))
    };
    let hint = "flatten it with `qemu-img convert -O qcow2`";
    ensure!(field(8, 8) == 0, "the image names a backing file; {hint}");
    ensure!(
        field(4, 4) < 3 || field(72, 8) & EXTERNAL_DATA == 0,
        "the image names a data file; {hint}"
    );
    ensure!(
        field(32, 4) == 0,
        "the image is encrypted; decrypt it with `qemu-img convert`"
    );
    Ok(field(24, 8))
}

/// Runs qemu-img, which parses untrusted input, as a user that owns only `input` and `output`.
fn run_qemu_img(arguments: &[&str], input: &File, output: Option<&File>) -> Result<Vec<u8>> {
    let uid = Confinement::random_uid();
    for file in [input].into_iter().chain(output) {
        fchown(file, Some(uid), None)?;
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
    }
    let mut command = Command::new("qemu-img");
    command
        .args(arguments)
        .args(["-f", "qcow2", "/proc/self/fd/0"])
        .stdin(input.try_clone()?);
    if let Some(output) = output {
        command.arg("/proc/self/fd/1").stdout(output.try_clone()?);
    }
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir("/")
        .uid(uid)
        .gid(uid);
    let confine = || {
        nix::sys::prctl::set_no_new_privs()?;
        Ok(setrlimit(
            Resource::RLIMIT_DATA,
            QEMU_IMG_MEMORY,
            QEMU_IMG_MEMORY,
        )?)
    };
    // SAFETY: `confine` makes two system calls and does not allocate.
    let process_output = unsafe { command.pre_exec(confine) }
        .output()
        .context("running qemu-img; `brood setup` installs it")?;
    ensure!(
        process_output.status.success(),
        "the qcow2 image is damaged: {}",
        String::from_utf8_lossy(&process_output.stderr).trim()
    );
    Ok(process_output.stdout)
}

/// Detects the firmware. BIOS is preferred if the disk has a BIOS boot loader, because it starts faster.
fn detect_firmware(header: &[u8]) -> Option<BootMode> {
    let is_gpt = header[SECTOR_SIZE..].starts_with(b"EFI PART");
    let has_partition = |kind: &[u8; 16]| {
        is_gpt
            && header[2 * SECTOR_SIZE..]
                .chunks(128)
                .any(|entry| entry.starts_with(kind))
    };
    let has_efi = has_partition(&EFI_SYSTEM)
        || header[446..510]
            .chunks(16)
            .any(|entry| entry[4] == MBR_EFI_SYSTEM);
    let has_loader = header[..440].iter().any(|byte| *byte != 0) && (!is_gpt || has_partition(BIOS_BOOT));
    (header[510..SECTOR_SIZE] == [0x55, 0xaa]).then_some(if has_efi && !has_loader {
        BootMode::Uefi
    } else {
        BootMode::Bios
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn firmware_is_detected_from_the_partition_table() {
        let disk = |parts: &[(usize, &[u8])]| {
            let mut header = vec![0; HEADER_SIZE];
            parts
                .iter()
                .for_each(|(offset, bytes)| header[*offset..][..bytes.len()].copy_from_slice(bytes));
            detect_firmware(&header)
        };
        let signature = (510, &[0x55, 0xaa][..]);
        let loader = (0, &b"code"[..]);
        let gpt = (512, &b"EFI PART"[..]);
        let efi = (
            1152,
            &b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b"[..],
        );
        assert_eq!(disk(&[loader]), None);
        assert_eq!(disk(&[signature, loader]), Some(BootMode::Bios));
        assert_eq!(disk(&[signature, (450, &[MBR_EFI_SYSTEM])]), Some(BootMode::Uefi));
        // Windows leaves boot code in the protective MBR of a UEFI disk.
        assert_eq!(disk(&[signature, loader, gpt, efi]), Some(BootMode::Uefi));
        assert_eq!(
            disk(&[signature, loader, gpt, efi, (1024, BIOS_BOOT)]),
            Some(BootMode::Bios)
        );
    }
}
