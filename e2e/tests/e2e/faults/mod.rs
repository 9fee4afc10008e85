//! Random user actions on two nodes under random faults.
//!
//! Each round starts one action, injects up to three faults, and recovers from them. The cluster must then
//! converge, with each guest's counter at a value that [`model`] allows. `BROOD_FAULT_SEED` selects the
//! sequence, and `BROOD_FAULTS` its length. The timing of a run is not reproducible.

mod checks;
mod inject;
mod model;
mod user;

use std::time::{Duration, Instant};

use brood_e2e::{create_scratch_dir, worker::NATIVE};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use self::{inject::Fault, user::SimulatedUser};
use crate::{
    support::TestCluster,
    timeout::{LONG_TIMEOUT, SOAK_TIMEOUT, TestTimeout},
};

const NODES: [&str; 2] = ["node-1", "node-2"];

#[test]
fn each_fault_kind_loses_no_durable_data_and_leaks_nothing() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    run_faults(Fault::ALL.len(), &[]);
}

#[test]
#[ignore = "soak"]
fn cluster_survives_500_faults() {
    let _timeout = TestTimeout::start(SOAK_TIMEOUT);
    // The slow faults are less frequent, because fencing a node takes up to 20 seconds and an API server
    // restart takes several.
    let fast_faults = Vec::from_iter(
        Fault::ALL
            .into_iter()
            .filter(|fault| !matches!(fault, Fault::LostNode | Fault::ApiServer)),
    );
    run_faults(parse_env("BROOD_FAULTS").unwrap_or(500), &fast_faults.repeat(2));
}

fn parse_env<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// Injects `count` faults from shuffled batches, each of which contains every fault kind plus `extra_faults`.
fn run_faults(count: usize, extra_faults: &[Fault]) {
    let seed = parse_env("BROOD_FAULT_SEED").unwrap_or(1);
    let cluster = &TestCluster::up(2);
    let mut rng = StdRng::seed_from_u64(seed);
    let start = Instant::now();
    let tree = create_scratch_dir().unwrap();
    std::fs::write(tree.path().join("worker"), NATIVE.program).unwrap();
    brood_e2e::run_with_input(
        std::process::Command::new("chmod")
            .args(["-R", "755"])
            .arg(tree.path()),
        b"",
    )
    .unwrap();
    cluster.push_tree(tree.path(), "/worker", "counter").unwrap();
    NODES
        .iter()
        .for_each(|node| inject::mount_dedicated_disk(cluster, node));

    let mut faults = Vec::new();
    while faults.len() < count {
        let mut batch = [&Fault::ALL, extra_faults].concat();
        batch.shuffle(&mut rng);
        faults.extend(batch);
    }
    faults.truncate(count);

    let mut user = SimulatedUser::new(cluster);
    checks::check_write_blocks_on_full_disk(cluster);
    let image_bytes = checks::max_stored_bytes(cluster);
    let mut lost_manifests = Vec::new();
    checks::assert_no_duplicate_vms_during(cluster, || {
        while !faults.is_empty() {
            let action = user.start_action(&mut rng);
            let mut injected = Vec::new();
            for fault in faults.split_off(faults.len().saturating_sub(rng.random_range(1..=3))) {
                std::thread::sleep(Duration::from_millis(rng.random_range(0..15u64).pow(2)));
                injected.push((fault, NODES[rng.random_range(0..2)]));
                fault.inject(
                    cluster,
                    injected[injected.len() - 1].1,
                    &mut rng,
                    &mut lost_manifests,
                );
            }
            eprintln!(
                "seed {seed}, {:.0?}, {} to go: {action:?} under {injected:?}",
                start.elapsed(),
                faults.len()
            );
            std::thread::sleep(Duration::from_millis(rng.random_range(0..1000)));
            injected.sort();
            injected.dedup();
            injected
                .iter()
                .for_each(|(fault, node)| fault.recover(cluster, node));
            user.finish_action(
                &action,
                injected.iter().map(|(fault, _)| fault.data_loss()).max().unwrap(),
            );
        }
    });
    checks::assert_no_leaks(cluster, image_bytes, &lost_manifests);
}
