//! The guest display: VNC, and video memory, which QEMU does not include in the device state.

use std::os::unix::fs::FileExt;

use brood_vmm::{Result, VIDEO_MEMORY_SIZE};
use serde_json::json;

use super::QemuVm;

const VGA_CLASS: u64 = 0x300;

impl QemuVm {
    /// Serves VNC on all of the pod's addresses. VNC uses only the first eight characters of `password`.
    pub async fn serve_display(&mut self, port: u16, password: &str) -> Result<()> {
        self.execute("set_password", json!({ "protocol": "vnc", "password": password }))
            .await?;
        let address = json!({ "type": "inet", "host": "0.0.0.0", "port": port.to_string() });
        self.execute("display-update", json!({ "type": "vnc", "addresses": [address] }))
            .await
            .map(drop)
    }

    /// Reads the video memory. The vCPUs must be paused.
    pub(crate) async fn read_video_memory(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(address) = self.find_video_address().await? else {
            return Ok(None);
        };
        let mut video = vec![0; VIDEO_MEMORY_SIZE];
        self.open_process_memory()?.read_exact_at(&mut video, address)?;
        Ok(Some(video))
    }

    pub(crate) async fn write_video_memory(&mut self, video: &[u8]) -> Result<()> {
        let Some(address) = self.find_video_address().await? else {
            return Ok(());
        };
        let memory = self.open_process_memory()?;
        let zeros = [0; brood_store::PAGE];
        // Most of the video memory is zero, and skipping those pages avoids allocating them.
        let pages = video[..video.len().min(VIDEO_MEMORY_SIZE)]
            .chunks(zeros.len())
            .zip((address..).step_by(zeros.len()));
        Ok(pages
            .filter(|(page, _)| *page != zeros)
            .try_for_each(|(page, offset)| memory.write_all_at(page, offset))?)
    }

    fn open_process_memory(&self) -> std::io::Result<std::fs::File> {
        Ok(fs_err::File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{}/mem", self.process.pid()))?
            .into_file())
    }

    /// Returns the video memory's address in QEMU, or `None` until the firmware has assigned the PCI BAR.
    async fn find_video_address(&mut self) -> Result<Option<u64>> {
        let buses = self.execute("query-pci", json!({})).await?;
        let mut devices = buses[0]["devices"].as_array().into_iter().flatten();
        let nic = devices.find(|device| device["class_info"]["class"] == VGA_CLASS);
        match nic.and_then(|nic| nic["regions"][0]["address"].as_u64()) {
            Some(guest_address) => self.translate_guest_address(guest_address, "vga.vram").await,
            None => Ok(None),
        }
    }
}
