//! Activity tracking for idle detection, which counts user streams and excludes probes.

use std::{sync::Arc, time::Duration};

use nix::{time::ClockId, unistd::Pid};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

/// A guest still uses CPU for a probe for this long after it has responded.
const PROBE_SETTLE_TIME: Duration = Duration::from_millis(250);

/// The number of open streams of a VM, and the time at which one last closed.
#[derive(Clone, Default)]
pub struct StreamCounter(watch::Sender<(usize, Option<Instant>)>);

/// Counts a stream or a probe as active until it is dropped.
pub enum ActivityGuard {
    Stream(StreamCounter),
    Probe(Option<Arc<CpuMeter>>),
}

impl StreamCounter {
    pub fn open(&self) -> ActivityGuard {
        self.0.send_modify(|(open, _)| *open += 1);
        ActivityGuard::Stream(self.clone())
    }

    pub fn has_open_streams(&self) -> bool {
        self.0.borrow().0 > 0
    }

    pub fn last_closed_at(&self) -> Option<Instant> {
        self.0.borrow().1
    }

    pub async fn wait_for_stream(&self) {
        let _ = self.0.subscribe().wait_for(|(open, _)| *open > 0).await;
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        match self {
            Self::Stream(streams) => streams
                .0
                .send_modify(|state| *state = (state.0 - 1, Some(Instant::now()))),
            Self::Probe(meter) => drop(meter.take().map(|meter| {
                tokio::spawn(async move {
                    tokio::time::sleep(PROBE_SETTLE_TIME).await;
                    meter.sample().probe_count -= 1;
                })
            })),
        }
    }
}

/// Measures the CPU time of one VMM process while no probe is running.
pub struct CpuMeter {
    pid: Pid,
    clock: ClockId,
    samples: Mutex<CpuSamples>,
}

struct CpuSamples {
    probe_count: usize,
    last: (Instant, Duration),
    elapsed: Duration,
    cpu_time: Duration,
}

impl CpuMeter {
    pub fn new(pid: Pid) -> nix::Result<Arc<Self>> {
        let clock = ClockId::pid_cpu_clock_id(pid)?;
        let last = (Instant::now(), clock.now()?.into());
        let samples = CpuSamples {
            probe_count: 0,
            last,
            elapsed: Duration::ZERO,
            cpu_time: Duration::ZERO,
        }
        .into();
        Ok(Arc::new(Self { pid, clock, samples }))
    }

    pub fn begin_probe(self: Arc<Self>) -> Arc<Self> {
        self.sample().probe_count += 1;
        self
    }

    fn sample(&self) -> parking_lot::MutexGuard<'_, CpuSamples> {
        let mut samples = self.samples.lock();
        let now = (
            Instant::now(),
            self.clock.now().map_or(samples.last.1, Into::into),
        );
        let (previous_time, used) = std::mem::replace(&mut samples.last, now);
        if samples.probe_count == 0 {
            samples.elapsed += now.0 - previous_time;
            samples.cpu_time += now.1.saturating_sub(used);
        }
        samples
    }

    /// Discards the time measured so far.
    pub fn reset(&self) {
        let mut samples = self.sample();
        samples.elapsed = Duration::ZERO;
        samples.cpu_time = Duration::ZERO;
    }

    /// Returns the fraction of one CPU used since the last call, or `None` if probes left too short a sample.
    pub fn take_load(&self) -> Option<f64> {
        let mut samples = self.sample();
        (samples.elapsed >= PROBE_SETTLE_TIME).then(|| {
            std::mem::take(&mut samples.cpu_time).div_duration_f64(std::mem::take(&mut samples.elapsed))
        })
    }

    /// Detects a busy guest on an overloaded node, where it gets little CPU time but is always runnable.
    pub fn has_runnable_thread(&self) -> bool {
        let threads = procfs::process::Process::new(self.pid.as_raw()).and_then(|process| process.tasks());
        threads
            .into_iter()
            .flatten()
            .flatten()
            .any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'))
    }
}
