//! One QEMU process and the guest agent inside it.
//!
//! ```text
//!        ┌─ boot ────► wait_for_agent ─┐             Channel::resume
//! spawn ─┤                             ├─► frozen ───────────────────────► running
//!        └─ restore ─► load_state ─────┘     ▲                                │
//!                                            └─ resume_vcpus ─ paused ◄─ capture
//! ```
//!
//! Every operation fails with [`Error::Exited`] once QEMU has exited. A failed `capture` loses no state, and
//! resuming the vCPUs and the channel undoes it. Dropping a [`QemuVm`] kills its process.

mod display;

use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant},
};

use brood_protocol::Address;
use brood_store::{MemoryLayer, Volume};
use brood_vmm::{
    BootMode, Capture, Channel, Devices, Error, LaunchConfig, MachineProfile, Result, ShutdownReason,
    StartMode, VmResources,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{
    QemuCommand, QemuProcess, Qmp, command,
    dirty::{DirtyPageTracker, Scan},
};

/// Pre-copy stops once a round copies less than this many bytes, or fails to halve the dirty set.
const PRECOPY_THRESHOLD: u64 = 32 << 20;
const MAX_DEVICE_STATE: u64 = 16 << 20;
/// Kernel parameters for an image's own kernel, whose root file system spans the disk.
const IMAGE_KERNEL_OPTIONS: &str = "root=/dev/vda rw net.ifnames=0 systemd.firstboot=off";

pub struct QemuVm {
    process: QemuProcess,
    qmp: Qmp,
    channel: Channel,
    resources: VmResources,
    profile: MachineProfile,
    /// The task that watches QMP events until QEMU exits. It exists only for a full OS or a domain.
    events: Option<JoinHandle<Option<ShutdownReason>>>,
    device_state: File,
    incoming: Option<std::os::unix::net::UnixStream>,
    tracker: Option<Arc<Mutex<DirtyPageTracker>>>,
}

impl QemuVm {
    pub async fn spawn(config: LaunchConfig<'_>) -> Result<Self> {
        let mut command = QemuCommand::new(config.resources, config.platform, config.host);
        let monitor = command.add_monitor()?;
        let channel = command.add_agent_channel()?;
        let has_events =
            config.profile.boot != BootMode::Agent || matches!(config.devices, Devices::Domain(_));
        let mut shares_memory = false;
        match config.devices {
            Devices::Standard { disk, seed } => {
                command.add_standard_devices(config.profile, &disk, config.tap)?;
                seed.iter()
                    .try_for_each(|seed| command.add_seed_drive(seed).map(drop))?;
            }
            Devices::Domain(backends) => {
                let device_config = backends.device_config;
                let is_uefi = config.profile.boot == BootMode::Uefi;
                shares_memory = !device_config.shares.is_empty();
                command.add_platform_devices(
                    config.profile,
                    device_config.has_rng,
                    device_config.is_uefi.unwrap_or(is_uefi),
                );
                command.add_domain_devices(backends, config.tap)?;
            }
        }
        let device_state = command.add_device_state_file()?;
        let events = has_events.then(|| command.add_event_monitor()).transpose()?;
        let mut incoming = None;
        let mut agent = None;
        match config.start {
            StartMode::Restore { .. } => &mut command,
            _ if shares_memory => command.use_shared_memory(),
            _ => command.use_anonymous_memory(),
        };
        let address = config.address.map(Address::to_kernel_option).unwrap_or_default();
        match &config.start {
            StartMode::BuiltinKernel(files) => command.set_builtin_kernel(files, &address)?,
            StartMode::DeferredRoot(files) => {
                command.set_builtin_kernel(files, brood_protocol::DEFER_ROOT_OPTION)?
            }
            StartMode::Kernel { kernel, initramfs } => command.set_kernel(
                kernel,
                initramfs.as_deref(),
                &format!("{IMAGE_KERNEL_OPTIONS} {address}"),
            )?,
            StartMode::Firmware => &mut command,
            StartMode::Restore {
                memory,
                agent: version,
            } => {
                incoming = Some(command.use_private_memory(memory)?.add_incoming_migration()?);
                agent = *version;
                // The vCPUs must stay paused until the video memory is restored.
                if config.profile.display {
                    command.args(["-S"])
                } else {
                    &mut command
                }
            }
        };
        let process = QemuProcess::spawn(command, Some(config.confinement)).await?;
        let qmp = process.with_exit_status(Qmp::connect(monitor)).await?;
        let channel = Channel::new(channel, agent)?;
        let events = match events {
            Some(stream) => Some(tokio::spawn(watch_events(
                process.with_exit_status(Qmp::connect(stream)).await?,
                channel.clone(),
            ))),
            None => None,
        };
        let LaunchConfig {
            resources, profile, ..
        } = config;
        Ok(Self {
            process,
            qmp,
            channel,
            resources,
            profile,
            events,
            device_state,
            incoming,
            tracker: None,
        })
    }

    pub fn process(&self) -> &QemuProcess {
        &self.process
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Waits until QEMU exits or the guest violates the protocol.
    pub async fn wait_for_exit(&self) -> Error {
        self.channel.wait_closed().await;
        self.process.get_exit_error_or(Error::ChannelClosed).await
    }

    /// Returns the cause of a guest-initiated shutdown. Call this after QEMU has exited.
    pub async fn take_shutdown_reason(&mut self) -> Option<ShutdownReason> {
        self.events.take()?.await.ok()?
    }

    /// Sends an ACPI power button event, and waits for QEMU to exit.
    pub async fn shut_down(&mut self) -> Result<()> {
        self.execute("system_powerdown", json!({})).await?;
        self.process.wait_for_exit().await;
        Ok(())
    }

    /// Waits for the agent of a booting guest to connect.
    pub async fn wait_for_agent(&self) -> Result<()> {
        self.process
            .with_exit_status(self.channel.wait_for_agent_change(None))
            .await
            .map(drop)
    }

    /// Loads the device state and starts the vCPUs. User processes remain frozen.
    pub async fn load_state(&mut self, devices: Vec<u8>, video: Option<Vec<u8>>) -> Result<()> {
        let mut stream = self
            .incoming
            .take()
            .ok_or_else(|| Error::Control("the VM has already started".into()))?;
        let qmp = &mut self.qmp;
        let starts_paused = self.profile.display;
        let load = async {
            let send = move || stream.write_all(&devices);
            let incoming = json!({ "uri": format!("fd:{}", command::INCOMING_FD) });
            if starts_paused {
                let events = json!({ "capabilities": [{ "capability": "events", "state": true }] });
                qmp.execute("migrate-set-capabilities", events).await?;
                qmp.execute("migrate-incoming", incoming).await?;
                spawn_blocking(send).await??;
                while qmp.receive().await?["data"]["status"] != "completed" {}
                return Ok(());
            }
            let sending = spawn_blocking(send);
            qmp.execute("migrate-incoming", incoming).await?;
            sending.await??;
            qmp.wait_for_event("RESUME").await
        };
        self.process.with_exit_status(load).await?;
        if starts_paused {
            self.write_video_memory(&video.unwrap_or_default()).await?;
            self.resume_vcpus().await?;
        }
        Ok(())
    }

    async fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.process
            .with_exit_status(self.qmp.execute(command, arguments))
            .await
    }

    /// Translates a guest physical address to a QEMU virtual address, if it lies in the named memory region.
    async fn translate_guest_address(&mut self, address: u64, region: &str) -> Result<Option<u64>> {
        let response = self
            .execute(
                "human-monitor-command",
                json!({ "command-line": format!("gpa2hva {address:#x}") }),
            )
            .await?;
        let digits = response
            .as_str()
            .and_then(|text| text.trim().split_once(&format!("({region}) is 0x")));
        Ok(digits.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok()))
    }

    /// Pauses the guest and captures its state. `memory` is the RAM from the last successful capture.
    ///
    /// Most dirty pages are pre-copied while the guest runs, so the pause covers only pages that were written
    /// again.
    pub async fn capture(&mut self, memory: &Arc<Volume>, timeout: Duration) -> Result<Capture> {
        let tracker = self.get_or_create_tracker().await?;
        let precopy_tracker = tracker.clone();
        let mut layer = spawn_blocking(move || {
            let mut tracker = precopy_tracker.lock();
            let mut layer = MemoryLayer::default();
            tracker.begin_capture();
            let mut previous = u64::MAX;
            while tracker.is_incremental() && previous > PRECOPY_THRESHOLD {
                let copied = tracker
                    .copy_dirty_pages(&mut layer, Scan::Exact)?
                    .iter()
                    .map(|range| range.end - range.start)
                    .sum();
                previous = if copied < previous / 2 { copied } else { 0 };
            }
            Ok::<_, Error>(layer)
        })
        .await??;

        tracing::debug!("pre-copy finished");
        let frozen_at = Instant::now();
        let agent = self.channel.agent().map(|agent| agent.version);
        if agent.is_some() {
            let frozen =
                tokio::time::timeout(timeout, self.process.with_exit_status(self.channel.freeze())).await;
            frozen.map_err(|_| Error::AgentTimeout(timeout))??;
        }
        self.pause_vcpus().await?;
        tracing::debug!("stopped");
        let final_tracker = tracker.clone();
        let copying = spawn_blocking(move || {
            final_tracker
                .lock()
                .copy_dirty_pages(&mut layer, Scan::Quick)
                .map(|ranges| (ranges, layer))
        });
        let devices = self.save_devices().await;
        let video = if self.profile.display {
            self.read_video_memory().await
        } else {
            Ok(None)
        };
        tracing::debug!("devices saved");
        let (ranges, layer) = copying.await??;
        let devices = devices?;
        let video = video?;
        let mut tracker = tracker.lock();
        tracker.finish_capture();
        tracing::debug!("final copy finished");
        let last_written = ranges
            .iter()
            .filter(|_| tracker.is_incremental())
            .map(|range| range.start)
            .collect();
        Ok(Capture {
            memory: memory.with_layer(layer),
            devices,
            video,
            agent,
            frozen_at,
            last_written,
        })
    }

    pub async fn pause_vcpus(&mut self) -> Result<()> {
        self.execute("stop", json!({})).await.map(drop)
    }

    /// Resumes the vCPUs. Frozen user processes remain frozen.
    pub async fn resume_vcpus(&mut self) -> Result<()> {
        self.execute("cont", json!({})).await.map(drop)
    }

    /// Saves the device state. `xen-save-devices-state` does not require Xen, and is the only QEMU command
    /// that excludes RAM.
    async fn save_devices(&mut self) -> Result<Vec<u8>> {
        let arguments =
            json!({ "filename": format!("/proc/self/fd/{}", command::DEVICE_STATE_FD), "live": false });
        self.execute("xen-save-devices-state", arguments).await?;
        let length = Some(self.device_state.metadata()?.len()).filter(|length| *length <= MAX_DEVICE_STATE);
        let length = length.and_then(|length| usize::try_from(length).ok());
        let mut devices =
            vec![0; length.ok_or_else(|| Error::Control("the device state is too large".into()))?];
        self.device_state.read_exact_at(&mut devices, 0)?;
        Ok(devices)
    }

    /// Creates the tracker lazily at the first snapshot, because a write-protected mapping faults one page at
    /// a time.
    async fn get_or_create_tracker(&mut self) -> Result<Arc<Mutex<DirtyPageTracker>>> {
        if let Some(tracker) = &self.tracker {
            return Ok(tracker.clone());
        }
        let address = self.translate_guest_address(0, "ram").await?;
        let address =
            address.ok_or_else(|| Error::Control("gpa2hva returned no address for guest RAM".into()))?;
        let ram = address..address.saturating_add(self.resources.memory);
        let tracker = DirtyPageTracker::new(self.process.pid(), self.process.userfaultfd(), ram)?;
        Ok(self.tracker.insert(Arc::new(tracker.into())).clone())
    }
}

async fn watch_events(mut monitor: Qmp, channel: Channel) -> Option<ShutdownReason> {
    while let Ok(event) = monitor.receive().await {
        match event["event"].as_str() {
            Some("VSERPORT_CHANGE") if event["data"]["open"] == false => channel.reset_agent(),
            Some("SHUTDOWN") if event["data"]["reason"] == "guest-shutdown" => {
                return Some(ShutdownReason::PowerOff);
            }
            Some("SHUTDOWN") => {
                return (event["data"]["reason"] == "guest-reset").then_some(ShutdownReason::Reboot);
            }
            _ => {}
        }
    }
    None
}
