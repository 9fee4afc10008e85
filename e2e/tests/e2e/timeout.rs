//! Per-test timeouts, which the standard test harness does not provide.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use brood_e2e::{Process, brood_command};
use nix::{
    sys::signal::Signal,
    unistd::{Pid, gettid},
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
/// The timeout of a test that boots a full OS under emulation or starts real kubelets.
pub const LONG_TIMEOUT: Duration = Duration::from_mins(25);
/// The timeout of a test that runs only on request.
pub const SOAK_TIMEOUT: Duration = Duration::from_hours(6);

/// The time that a timed-out test has to unwind. It exceeds the timeout of `wait_until`.
const UNWIND_TIMEOUT: Duration = Duration::from_mins(3);

static CLUSTER_DIRS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Registers a cluster to be destroyed if the test run is aborted, because no destructor runs in that case.
pub fn destroy_on_abort(cluster_dir: &Path) {
    CLUSTER_DIRS.lock().unwrap().push(cluster_dir.into());
}

/// Fails the current test unless it is dropped within its timeout.
///
/// A thread cannot be cancelled, so on timeout the watchdog kills the test thread's child processes, which
/// unblocks the test and lets the other tests continue. If the test is still blocked after that, the whole
/// test run is aborted.
pub struct TestTimeout {
    finished: mpsc::Sender<()>,
    watchdog: Option<JoinHandle<bool>>,
    timeout: Duration,
}

impl TestTimeout {
    pub fn start(timeout: Duration) -> Self {
        let (finished, receiver) = mpsc::channel();
        let thread_id = gettid();
        let test_name = thread::current().name().unwrap_or_default().to_owned();
        let watchdog = thread::spawn(move || {
            let is_running_after = |delay| receiver.recv_timeout(delay) == Err(RecvTimeoutError::Timeout);
            if !is_running_after(timeout) {
                return false;
            }
            // `eprintln!` is captured by the test harness, so its output would be lost on abort.
            let _ = writeln!(std::io::stderr(), "{test_name} timed out after {timeout:?}");
            kill_thread_children(thread_id);
            if is_running_after(UNWIND_TIMEOUT) {
                abort_test_run();
            }
            true
        });
        Self {
            finished,
            watchdog: Some(watchdog),
            timeout,
        }
    }
}

impl Drop for TestTimeout {
    fn drop(&mut self) {
        let _ = self.finished.send(());
        let has_timed_out = self.watchdog.take().unwrap().join().unwrap();
        if has_timed_out && !thread::panicking() {
            panic!("the test timed out after {:?}", self.timeout);
        }
    }
}

fn kill_thread_children(thread_id: Pid) {
    let test_process = Process(std::process::id().cast_signed());
    let children = test_process.read_proc_file(&format!("task/{thread_id}/children"));
    for pid in children.split_whitespace() {
        for process in Process(pid.parse().unwrap()).list_process_tree() {
            let _ = process.send_signal(Signal::SIGKILL);
        }
    }
}

fn abort_test_run() -> ! {
    for cluster_dir in CLUSTER_DIRS.lock().unwrap().iter().filter(|dir| dir.exists()) {
        let _ = brood_command()
            .args(["down", "--destroy", "--dir"])
            .arg(cluster_dir)
            .status();
    }
    std::process::exit(1)
}

#[test]
#[should_panic(expected = "the test timed out")]
fn timeout_unblocks_and_fails_a_test_that_waits_for_a_child() {
    let mut child = Command::new("sleep").arg("60").spawn().unwrap();
    let _timeout = TestTimeout::start(Duration::from_millis(100));
    assert!(!child.wait().unwrap().success());
}
