//! The guest agent. It runs as PID 1 of a container image, or as a service of an image's init system. It
//! starts without user data, and receives all configuration over the channel.

mod account;
mod agent;
mod boot;
mod channel;
mod connections;
mod context;
mod filesystem;
mod guest_info;
mod identity;
mod mounts;
mod network;
mod service;
mod session;
mod spawn;
mod workload;

use std::{env, process::ExitCode};

use nix::sys::reboot::{RebootMode, reboot};

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os()
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect();
    let is_init = std::process::id() == 1;
    let Err(error) = match &args[..] {
        [name, request @ ..] if name.ends_with(guest_info::TOOL_NAME) => {
            return guest_info::run_client(&request.join(" "));
        }
        _ if is_init => boot::boot().and_then(agent::run),
        [_, verb, options @ ..] if verb == "serve" => {
            service::start(options != ["--keep-identity"]).and_then(agent::run)
        }
        [_, verb, pid] if verb == "outwait" => match pid.parse().map(service::wait_for_process_exit) {
            Ok(Ok(())) => return ExitCode::SUCCESS,
            _ => Err(anyhow::anyhow!("failed to wait for process {pid}")),
        },
        _ => Err(anyhow::anyhow!(
            "this program must run as PID 1 of a Brood VM, or inside one as `brood-guest serve`"
        )),
    };
    // The host reports the end of the console output when a guest stops.
    eprintln!("brood-guest: {error:#}");
    if is_init {
        let _ = nix::sys::termios::tcdrain(std::io::stderr());
        let _ = reboot(RebootMode::RB_POWER_OFF);
    }
    ExitCode::FAILURE
}
