//! Prints the results of `brood doctor`.

use anyhow::{Result, ensure};
use brood_cluster::{CheckResult, CheckStatus, Home};
use brood_vmm::BootFiles;

pub fn run(home: &Home) -> Result<()> {
    let mut results = brood_cluster::run_host_checks(home);
    let count_missing = |results: &[CheckResult]| {
        results
            .iter()
            .filter(|result| result.status == CheckStatus::Missing)
            .count()
    };
    if count_missing(&results) == 0 {
        results.push(check_accelerator(home));
    }
    for CheckResult {
        name,
        status,
        detail,
        fix,
    } in &results
    {
        let label = match status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Missing => "missing",
        };
        println!("{label:8} {name:28} {detail}");
        fix.iter().for_each(|fix| println!("{:37} fix: {fix}", ""));
    }
    ensure!(
        count_missing(&results) == 0,
        "Brood cannot run on this host until the missing prerequisites are installed"
    );
    Ok(())
}

fn check_accelerator(home: &Home) -> CheckResult {
    let detect = || -> Result<_> {
        let files = BootFiles::load_state(&home.assets_dir().join("kernel"))?;
        Ok(tokio::runtime::Runtime::new()?.block_on(brood_vmm_qemu::detect_platform(&files))?)
    };
    let (status, detail, fix) = match detect() {
        Ok((_, None)) => (CheckStatus::Ok, "KVM booted a trial guest".into(), None),
        Ok((_, Some(reason))) => (
            CheckStatus::Warning,
            format!("{reason}, so guests are emulated and slower"),
            Some(
                "enable virtualization in the firmware, or nested virtualization on this machine's hypervisor",
            ),
        ),
        Err(error) => (
            CheckStatus::Missing,
            format!("{error:#}"),
            Some("install QEMU 7.2 or later"),
        ),
    };
    CheckResult {
        name: "accelerator".into(),
        status,
        detail,
        fix: fix.map(Into::into),
    }
}
