//! The two baselines for saving and copying a VM with plain QEMU, using Brood's kernel, image and devices.
//!
//! Both do the minimum work. They take no disk snapshot, call no CNI plugin, set up no identity and sync no
//! file, and their network namespaces are created before timing starts.

use std::{
    fs::File,
    io::{IoSlice, Write},
    net::TcpStream,
    os::{
        fd::AsRawFd,
        unix::{fs::FileExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use brood_e2e::{Guest, REGISTRY, worker};
use brood_image::Image;
use brood_net::Namespace;
use brood_protocol::{Control, Event, GUEST_ADDRESS};
use brood_registry::{Registries, Settings};
use brood_store::Store;
use brood_vmm::{BootFiles, Channel, Platform};
use brood_vmm_qemu::{DEVICE_STATE_FD, INCOMING_FD, QemuCommand, QemuProcess, Qmp};
use futures::{StreamExt, TryStreamExt, stream};
use nix::{
    sys::socket::{ControlMessage, MsgFlags, sendmsg},
    unistd::{Whence, lseek},
};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::task::{block_in_place, spawn_blocking};

const PART_BYTES: u64 = 32 << 20;
const PARALLEL_TRANSFERS: usize = 4;
const RAM_DIRECTORY: &str = "/dev/shm";

pub struct Baselines {
    guest: Guest,
    files: BootFiles,
    platform: Platform,
    registries: Registries,
    directory: TempDir,
}

pub struct Qemu {
    pub process: QemuProcess,
    qmp: Qmp,
    monitor: UnixStream,
    channel: Channel,
    device_state: File,
    network: Namespace,
    ram: Option<NamedTempFile>,
}

/// A copy of the RAM file, and the saved device state.
pub struct Template(NamedTempFile, Vec<u8>);

impl Baselines {
    pub async fn prepare(guest: Guest, parent_directory: &Path, kernel: &Path) -> Result<Self> {
        let files = BootFiles::load_state(kernel)?;
        let registries = Registries::new(&Settings {
            local: Some(REGISTRY.into()),
            ca_files: vec![],
        })?;
        let directory = tempfile::tempdir_in(parent_directory)?;
        let instance = Self {
            guest,
            platform: brood_vmm_qemu::detect_platform(&files).await?.0,
            files,
            registries,
            directory,
        };

        let store = Store::open(&instance.directory.path().join("store"))?;
        let image = Image::resolve(&instance.registries, guest.image, &[]).await?;
        let volume = &image
            .build(
                &store,
                brood_image::DiskSize::Root(guest.resources().disk),
                &(Arc::new(|_| {}) as _),
            )
            .await?
            .volumes[brood_image::DISK];
        let disk = File::create(instance.directory.path().join("image"))?;
        disk.set_len(volume.size())?;
        let zeros = vec![0; 1 << 20];
        for offset in (0..volume.size()).step_by(zeros.len()) {
            let data = volume.read(offset, zeros.len())?;
            if data != zeros {
                disk.write_all_at(&data, offset)?;
            }
        }
        Ok(instance)
    }

    fn disk_path(&self) -> PathBuf {
        self.directory.path().join("disk")
    }

    pub async fn create_network(&self) -> Result<Namespace> {
        Namespace::create(self.directory.path()).await
    }

    pub fn create_temp_file(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(self.directory.path())?)
    }

    async fn spawn<T>(
        &self,
        network: Namespace,
        configure: impl FnOnce(&mut QemuCommand) -> std::io::Result<T>,
    ) -> Result<(Qemu, T)> {
        let mut command = QemuCommand::new(self.guest.resources(), &self.platform.for_boot(), &self.platform);
        let monitor = command.add_monitor()?;
        let channel = command.add_agent_channel()?;
        let device_state = command.add_device_state_file()?;
        command
            .add_standard_devices(Default::default(), &self.disk_path(), network.tap()?)?
            .args(["-global", "migration.x-max-bandwidth=1T"]);
        let extra = configure(&mut command)?;
        let process = QemuProcess::spawn(command, None).await?;
        let qmp = process
            .with_exit_status(Qmp::connect(monitor.try_clone()?))
            .await?;
        Ok((
            Qemu {
                process,
                qmp,
                monitor,
                channel: Channel::new(channel, None)?,
                device_state,
                network,
                ram: None,
            },
            extra,
        ))
    }

    /// Replaces the disk with a fresh copy of the image, which the next guest shares with its clones and
    /// restores.
    pub fn reset_disk(&self) -> Result<()> {
        let disk = self.create_temp_file()?;
        copy_sparse(&File::open(self.directory.path().join("image"))?, disk.as_file())?;
        Ok(disk.persist(self.disk_path()).map(drop)?)
    }

    /// Builds the disk from the registry with skopeo, tar and mke2fs.
    pub async fn pull(&self, directory: &Path) -> Result<()> {
        let script = r#"skopeo --insecure-policy copy --quiet --src-tls-verify=false "docker://$0" dir:image
        mkdir root; tar -xf "image/$(ls -S image | head -n 1)" -C root
        mke2fs -q -t ext4 -E lazy_itable_init=1,lazy_journal_init=1,nodiscard -d root disk "$1"; mv disk "$2""#;
        let image = self
            .guest
            .image
            .replace(brood_registry::LOCAL_HOST, REGISTRY.trim_start_matches("http://"));
        let mut command = std::process::Command::new("sh");
        command
            .args([
                "-ec",
                script,
                &image,
                &format!("{}M", self.guest.resources().disk >> 20),
            ])
            .arg(self.disk_path());
        block_in_place(|| brood_e2e::run_with_input(command.env("NO_PROXY", "*").current_dir(directory), b""))
            .map(drop)
    }

    /// Boots a guest, runs the worker, and fills its memory. With `for_template`, the RAM is a shared file.
    pub async fn start_with_data(&self, for_template: bool) -> Result<Qemu> {
        self.reset_disk()?;
        let ram = for_template
            .then(|| NamedTempFile::new_in(RAM_DIRECTORY))
            .transpose()?;
        let qemu = self.boot(self.create_network().await?, ram).await?;
        qemu.exec(
            &["sh", "-c", self.guest.worker.start_script],
            self.guest.worker.program,
        )
        .await?;
        qemu.query_worker(&self.guest.fill_request()).await.map(|_| qemu)
    }

    /// Boots a guest and waits until its agent responds.
    pub async fn boot(&self, network: Namespace, ram: Option<NamedTempFile>) -> Result<Qemu> {
        let boot = |command: &mut QemuCommand| {
            match &ram {
                Some(ram) => command.use_file_memory(ram.path(), true)?,
                None => command.use_anonymous_memory(),
            };
            command.set_builtin_kernel(&self.files, "").map(drop)
        };
        let (mut qemu, ()) = self.spawn(network, boot).await?;
        qemu.ram = ram;
        qemu.process
            .with_exit_status(qemu.channel.wait_for_agent_change(None))
            .await?;
        Ok(qemu)
    }

    pub async fn restore(&self, network: Namespace, saved: &Path) -> Result<Qemu> {
        let incoming = |command: &mut QemuCommand| {
            command.use_anonymous_memory().args(["-incoming", "defer"]);
            Ok(())
        };
        let (mut qemu, ()) = self.spawn(network, incoming).await?;
        qemu.migrate("migrate-incoming", &File::open(saved)?).await?;
        qemu.qmp.execute("cont", json!({})).await?;
        Ok(qemu)
    }

    /// Starts a clone and waits until its worker responds.
    pub async fn clone_from_template(
        &self,
        network: Namespace,
        Template(ram, devices): &Template,
    ) -> Result<Qemu> {
        let incoming = |command: &mut QemuCommand| {
            command
                .use_file_memory(ram.path(), false)?
                .add_incoming_migration()
        };
        let (mut qemu, mut stream) = self.spawn(network, incoming).await?;
        qemu.qmp
            .execute("migrate-incoming", json!({ "uri": format!("fd:{INCOMING_FD}") }))
            .await?;
        block_in_place(|| stream.write_all(devices))?;
        qemu.qmp.wait_for_event("RESUME").await?;
        qemu.query_worker("ping").await?;
        Ok(qemu)
    }

    /// Uploads `saved` in concurrent parts, and returns each part's digest and length.
    pub async fn upload(&self, saved: &File) -> Result<Vec<(String, u64)>> {
        let repository = self.registries.open("brood.local/stock").await?;
        let size = saved.metadata()?.len();
        let saved = Arc::new(saved.try_clone()?);
        let send = async |index: u64| {
            let saved = saved.clone();
            let length = PART_BYTES.min(size - index * PART_BYTES);
            let read = move || {
                let mut part = vec![0; usize::try_from(length)?];
                saved.read_exact_at(&mut part, index * PART_BYTES)?;
                anyhow::Ok((brood_registry::digest(&part), part))
            };
            let (digest, part) = spawn_blocking(read).await??;
            repository.push_blob(&digest, part.into()).await?;
            Ok((digest, length))
        };
        stream::iter(0..size.div_ceil(PART_BYTES))
            .map(send)
            .buffered(PARALLEL_TRANSFERS)
            .try_collect()
            .await
    }

    /// Downloads the parts concurrently, without verifying their digests.
    pub async fn download(&self, parts: &[(String, u64)], file: &File) -> Result<()> {
        let repository = self.registries.open("brood.local/stock").await?;
        let fetch = async |(index, (digest, length)): (usize, &(String, u64))| {
            let part = repository.fetch_blob_range(digest, 0, *length).await?;
            let file = file.try_clone()?;
            Ok(spawn_blocking(move || file.write_all_at(&part, index as u64 * PART_BYTES)).await??)
        };
        stream::iter(parts)
            .enumerate()
            .map(fetch)
            .buffer_unordered(PARALLEL_TRANSFERS)
            .try_collect()
            .await
    }
}

impl Qemu {
    pub async fn query_worker(&self, request: &str) -> Result<String> {
        let request = request.to_owned();
        self.network
            .enter(move || worker::send_request(TcpStream::connect((GUEST_ADDRESS, worker::PORT))?, &request))
            .await
    }

    pub async fn exec(&self, argv: &[&str], input: &[u8]) -> Result<()> {
        let argv = argv.iter().map(|arg| (*arg).into()).collect();
        let env = vec![("PATH".into(), "/usr/bin:/bin".into())];
        let mut session = self.channel.spawn(brood_protocol::Process {
            argv,
            env,
            stdin: true,
            ..Default::default()
        })?;
        self.channel.resume().await?;
        session.input().send(Control::Input(input.into())).await?;
        session.input().send(Control::CloseInput).await?;
        loop {
            match session.next().await {
                Event::Exited(0) => return Ok(()),
                Event::Stdout(_) => {}
                other => bail!("unexpected event from a guest command: {other:?}"),
            }
        }
    }

    /// The stock baseline: stops the guest, migrates it into `file`, and resumes it.
    pub async fn save(&mut self, file: &File) -> Result<()> {
        self.qmp.execute("stop", json!({})).await?;
        self.migrate("migrate", file).await?;
        // QEMU accepts `cont` only shortly after the completion event, so the status is polled.
        while self.qmp.execute("query-status", json!({})).await?["status"] != "postmigrate" {}
        Ok(self.qmp.execute("cont", json!({})).await.map(drop)?)
    }

    async fn migrate(&mut self, command: &str, file: &File) -> Result<()> {
        let events = json!({ "capabilities": [{ "capability": "events", "state": true }] });
        self.qmp.execute("migrate-set-capabilities", events).await?;
        let descriptors = [file.as_raw_fd()];
        sendmsg::<()>(
            self.monitor.as_raw_fd(),
            &[IoSlice::new(b" ")],
            &[ControlMessage::ScmRights(&descriptors)],
            MsgFlags::empty(),
            None,
        )?;
        self.qmp.execute("getfd", json!({ "fdname": "saved" })).await?;
        self.qmp.execute(command, json!({ "uri": "fd:saved" })).await?;
        loop {
            let message = self.qmp.receive().await?;
            ensure!(message["data"]["status"] != "failed", "the migration failed");
            if message["data"]["status"] == "completed" {
                return Ok(());
            }
        }
    }

    /// The template baseline: stops the guest, copies the allocated ranges of its RAM file, and resumes it.
    pub async fn save_template(&mut self) -> Result<Template> {
        let ram = self.ram.as_ref().context("the RAM is not a file")?.path();
        let copy = NamedTempFile::new_in(RAM_DIRECTORY)?;
        self.qmp.execute("stop", json!({})).await?;
        let arguments = json!({ "filename": format!("/proc/self/fd/{DEVICE_STATE_FD}"), "live": false });
        self.qmp.execute("xen-save-devices-state", arguments).await?;
        block_in_place(|| copy_sparse(&File::open(ram)?, copy.as_file()))?;
        self.qmp.execute("cont", json!({})).await?;
        Ok(Template(
            copy,
            std::fs::read(format!("/proc/self/fd/{}", self.device_state.as_raw_fd()))?,
        ))
    }
}

fn copy_sparse(mut from: &File, mut to: &File) -> Result<()> {
    to.set_len(from.metadata()?.len())?;
    let mut end = 0;
    while let Ok(start) = lseek(from, end, Whence::SeekData) {
        end = lseek(from, start, Whence::SeekHole)?;
        [from, to]
            .into_iter()
            .try_for_each(|file| lseek(file, start, Whence::SeekSet).map(drop))?;
        std::io::copy(
            &mut std::io::Read::take(&mut from, (end - start).cast_unsigned()),
            &mut to,
        )?;
    }
    Ok(())
}
