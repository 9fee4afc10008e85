//! Detects the accelerator and CPU features of this host by running QEMU.

use std::{collections::BTreeSet, time::Duration};

use brood_vmm::{Accelerator, BootFiles, Confinement, Error, Platform, Result, VmResources};
use serde_json::json;

use crate::{QemuCommand, QemuProcess, Qmp};

/// The machine type is pinned, so that device state loads in every later QEMU version.
const MACHINE: &str = "pc-q35-7.2";
const TRIAL_RESOURCES: VmResources = VmResources {
    cpus: 1,
    memory: 128 << 20,
    disk: 0,
};
const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

/// Selects KVM if a kernel boots on it. Otherwise it selects TCG, and also returns the KVM error.
pub async fn detect_platform(files: &BootFiles) -> Result<(Platform, Option<String>)> {
    match probe_accelerator(Accelerator::Kvm, files).await {
        Ok(platform) => Ok((platform, None)),
        Err(error) => Ok((
            probe_accelerator(Accelerator::Tcg, files).await?,
            Some(error.to_string()),
        )),
    }
}

async fn probe_accelerator(accelerator: Accelerator, files: &BootFiles) -> Result<Platform> {
    let mut platform = Platform {
        accelerator,
        machine: MACHINE.into(),
        cpu_vendor: String::new(),
        cpu_features: BTreeSet::new(),
    };
    let mut command = QemuCommand::new(TRIAL_RESOURCES, &platform, &platform);
    let monitor = command.use_anonymous_memory().add_monitor()?;
    if accelerator == Accelerator::Kvm {
        // Opening /dev/kvm can succeed on a host that cannot run guests.
        if !fs_err::read_to_string("/proc/cpuinfo")?
            .split_whitespace()
            .any(|flag| matches!(flag, "vmx" | "svm"))
        {
            return Err(Error::KvmUnavailable(
                "the CPU has neither the vmx nor the svm flag".into(),
            ));
        }
        command.set_builtin_kernel(files, "ignore_loglevel earlyprintk=serial")?;
    } else {
        command.args(["-S"]);
    }
    let confinement = Confinement {
        uid: Confinement::random_uid(),
        network_namespace: None,
        cgroup: None,
    };
    let process = QemuProcess::spawn(command, Some(confinement)).await?;
    let mut qmp = process.with_exit_status(Qmp::connect(monitor)).await?;
    if accelerator == Accelerator::Kvm {
        let trial = tokio::time::timeout(
            TRIAL_TIMEOUT,
            process.with_exit_status(process.serial().wait_for_output("Linux version")),
        )
        .await;
        trial.map_err(|_| {
            Error::KvmUnavailable(format!(
                "a trial guest produced no output within {TRIAL_TIMEOUT:?}"
            ))
        })??;
    }

    // The static expansion contains only migratable features.
    let query = json!({ "type": "static", "model": { "name": "max" } });
    let expansion = process
        .with_exit_status(qmp.execute("query-cpu-model-expansion", query))
        .await?;
    let properties = &expansion["model"]["props"];
    platform.cpu_vendor = properties["vendor"].as_str().unwrap_or_default().to_owned();
    let enabled = properties
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| **value == true);
    platform.cpu_features = enabled.map(|(name, _)| name.clone()).collect();
    process.kill().await;
    Ok(platform)
}
