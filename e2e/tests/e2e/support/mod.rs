//! Helpers that the test modules share.

mod cluster;
mod files;
mod objects;
mod pool;

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use brood_e2e::{Node, Registry, run_with_input};
use nix::sched::{CloneFlags, unshare};

pub use self::{
    cluster::TestCluster,
    files::{corrupt_file, file_size, list_files},
    objects::{build_pod, build_set, merge_objects},
};

/// Returns the OCI layout of an image that `brood setup` built.
pub fn builtin_image_dir(name: &str) -> PathBuf {
    brood_cluster::Home::from_env()
        .assets_dir()
        .join("images")
        .join(name)
}

/// Returns a command for a program in the virtual environment that `scripts/test` creates.
pub fn python_tool(name: &str) -> Command {
    let mut command = Command::new(
        Path::new(brood_e2e::brood_command().get_program())
            .with_file_name("../python/bin")
            .join(name),
    );
    command.env("NO_PROXY", "*").env("no_proxy", "*");
    command
}

/// A child process with line-oriented stdin and stdout, which is killed on drop.
pub struct InteractiveProcess(pub Child, BufReader<ChildStdout>);

impl InteractiveProcess {
    pub fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self(child, stdout)
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Reads until a line contains `text`, and returns false at EOF.
    pub fn read_until(&mut self, text: &str) -> bool {
        (&mut self.1)
            .split(b'\n')
            .map_while(Result::ok)
            .any(|line| String::from_utf8_lossy(&line).contains(text))
    }

    pub fn send_line(&mut self, line: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.read_line()
    }
}

impl Drop for InteractiveProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Polls `predicate` until it is true. This is for conditions that have no watch, such as a file's deletion.
#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    let start = Instant::now();
    let timeout = Duration::from_secs(120);
    while !predicate() {
        assert!(
            start.elapsed() < timeout,
            "timed out after {timeout:?} waiting until {description}"
        );
        // The interval grows because each poll may run kubectl, which competes with the guests for CPU.
        std::thread::sleep((start.elapsed() / 3).clamp(Duration::from_millis(50), Duration::from_secs(1)));
    }
}

pub fn run_command(line: &str) -> String {
    let mut args = line.split(' ');
    run_with_input(Command::new(args.next().unwrap()).args(args), b"").unwrap()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(future)
}

/// Moves this thread, and the processes that it spawns, into a new network namespace.
pub fn unshare_network() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run_command("ip link set lo up");
}

/// Runs a test with a registry and two supervisors, and no Kubernetes.
pub fn with_two_supervisors(test: impl AsyncFnOnce(Registry, [Node; 2]) -> anyhow::Result<()>) {
    unshare_network();
    let run = async {
        let registry = Registry::start(5000)?;
        registry.push_busybox().await?;
        let arguments = ["--local-registry", &registry.url()];
        let nodes = [
            Node::start(1, &arguments).await?,
            Node::start(2, &arguments).await?,
        ];
        test(registry, nodes).await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
}
