//! The `brood` binary. It only parses arguments and formats output.

mod arguments;
mod cni;
mod doctor;
mod forwarded;
mod images;
mod install;
mod kube_options;
mod lab;
#[cfg(test)]
mod manual;
mod node;
mod operator;
mod options;
mod output;
mod vms;

use std::{
    io::{ErrorKind, IsTerminal, Write},
    process::ExitCode,
    time::Instant,
};

use anyhow::Result;
use arguments::{Arguments, Command, Supervisor};
use brood_cluster::{Home, UpOptions};
use clap::{CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use options::SupervisorOptions;
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter = EnvFilter::try_from_env("BROOD_LOG")
        .unwrap_or_else(|_| "info,fuser=error,kube_runtime=error,netlink_packet_route=error".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    match run(arguments) {
        Ok(code) => code,
        // A broken pipe, such as from piping into `head`, needs no error message.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("brood: {}", brood_api::errors::format_error_chain(&*error));
            ExitCode::FAILURE
        }
    }
}

fn run(
    Arguments {
        command,
        scope: kube_options,
    }: Arguments,
) -> Result<ExitCode> {
    let home = Home::from_env();
    let start = Instant::now();

    let result = match command {
        Command::Vms(command) => return vms::run(command, &kube_options),
        Command::Lab(arguments) => return lab::run(arguments, &kube_options),
        Command::Image(command) => images::run_image_command(command, kube_options.output),
        Command::Snapshot(command) => images::run_snapshot_command(command, &kube_options),
        Command::Cni(command) => cni::run(command, &kube_options),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "brood", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Setup => brood_cluster::setup(&home, &print_progress),
        Command::Doctor => doctor::run(&home),
        Command::Up {
            cluster,
            nodes,
            no_egress,
            egress,
        } => {
            let options = UpOptions {
                dir: cluster.dir.unwrap_or(home.default_cluster_dir()),
                nodes,
                egress: (egress || no_egress).then_some(egress),
            };
            let running = brood_cluster::start_cluster(&home, &options, &print_progress)?;
            println!("The cluster is up, after {:.1?}.", start.elapsed());
            println!("  API server  {}", running.api_url);
            println!("  VM nodes    {}", running.nodes);
            println!("  kubeconfig  {}", running.kubeconfig.display());
            println!("  kubectl     {}", running.kubectl.display());
            Ok(())
        }
        Command::Down { cluster, destroy } => brood_cluster::stop_cluster(
            &cluster.dir.unwrap_or(home.default_cluster_dir()),
            destroy,
            &print_progress,
        ),
        Command::ClusterInit { dir } => brood_cluster::run_init(&dir),
        Command::Install(arguments) => install::install(arguments, &kube_options),
        Command::Uninstall => install::uninstall(&kube_options),
        Command::Chart { directory } => brood_install::write_chart(&directory),
        Command::Operator(arguments) => run_async(operator::run(arguments, &kube_options)),
        Command::Node(arguments) => node::run(*arguments, kube_options, &home),
        Command::Supervisor(Supervisor::Run {
            supervisor,
            options:
                SupervisorOptions {
                    registry,
                    data_dir,
                    assets,
                    cni_conf_dir,
                    cache,
                    standbys,
                },
        }) => run_async(brood_supervisor::run(brood_supervisor::Config {
            data_dir: data_dir.unwrap_or(home.default_node_dir()),
            run_dir: std::path::absolute(supervisor.run_dir)?,
            kernel_dir: assets.unwrap_or(home.assets_dir()).join("kernel"),
            cni_conf_dir,
            cni_bin_dirs: brood_cluster::cni_bin_dirs(),
            registries: registry.settings(),
            snapshot_repository: registry.snapshot_repository,
            cache_bytes: cache,
            standbys,
        })),
        Command::Supervisor(Supervisor::Stop(supervisor)) => run_async(async {
            Ok(brood_supervisor_api::Client::new(&supervisor.run_dir)
                .stop()
                .await?)
        }),
    };
    result.map(|()| ExitCode::SUCCESS)
}

fn print_progress(step: &str) {
    eprintln!("  {step}");
}

fn run_async(service: impl Future<Output = Result<()>>) -> Result<()> {
    // Each VM uses about a dozen file descriptors, and the usual soft limit is 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    // An unoptimized build overflows the default stack size when it starts a VM.
    Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(32 << 20)
        .build()?
        .block_on(service)
}
