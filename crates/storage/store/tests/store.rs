//! Tests of the local store against a byte array model.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::{os::unix::fs::FileExt, path::Path, sync::Arc};

use brood_store::{Disk, Error, MemoryLayer, PAGE, Snapshot, SnapshotName, Store, Volume, WINDOW};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

/// Writes fall on both sides of a segment boundary.
const START: u64 = (16 << 20) - 2 * WINDOW as u64;
const SPAN: usize = 4 * WINDOW;

fn create_name(id: impl ToString) -> SnapshotName {
    SnapshotName {
        tenant: "tenant".into(),
        id: id.to_string(),
    }
}

fn create_snapshot(volume: Arc<Volume>) -> Snapshot {
    Snapshot {
        volumes: [("disk".into(), volume)].into(),
        ..Snapshot::default()
    }
}

fn generate_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

fn create_volume(store: &Arc<Store>, seed: u64, length: usize) -> Arc<Volume> {
    let disk = Disk::new(Volume::zeros(store, 1 << 30)).unwrap();
    disk.write(0, &generate_bytes(seed, length)).unwrap();
    disk.snapshot().unwrap()
}

fn list_packs(directory: &Path) -> Vec<std::fs::DirEntry> {
    std::fs::read_dir(directory.join("packs"))
        .unwrap()
        .flatten()
        .collect()
}

fn count_stored_bytes(directory: &Path) -> u64 {
    list_packs(directory)
        .iter()
        .map(|pack| pack.metadata().unwrap().len())
        .sum()
}

#[derive(Clone, Debug)]
enum Step {
    Write(usize, usize, u64),
    Zero(usize, usize),
    /// Two rounds of dirty pages, as in a memory capture.
    Capture(Vec<usize>, Vec<usize>, u64),
    Snapshot,
    Commit,
    Collect,
    /// Simulates a crash, after which only committed snapshots remain.
    Reopen,
}

fn arbitrary_step() -> impl Strategy<Value = Step> {
    let pages = || vec(0..SPAN / PAGE, 0..20);
    prop_oneof![
        4 => (0..SPAN, 0..2 * WINDOW, any::<u64>()).prop_map(|(offset, length, seed)| Step::Write(offset, length.min(SPAN - offset), seed)),
        2 => (0..SPAN, 0..WINDOW).prop_map(|(offset, length)| Step::Zero(offset, length.min(SPAN - offset))),
        3 => (pages(), pages(), any::<u64>()).prop_map(|(first, second, seed)| Step::Capture(first, second, seed)),
        2 => Just(Step::Snapshot),
        2 => Just(Step::Commit),
        1 => Just(Step::Collect),
        1 => Just(Step::Reopen),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_generation_reads_as_it_was_written(steps in vec(arbitrary_step(), 1..40)) {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::open(directory.path()).unwrap();
        let mut disk = Disk::new(Volume::zeros(&store, 32 << 20)).unwrap();
        let mut model = vec![0; SPAN];
        let mut snapshots = Vec::new();
        let mut committed = Vec::new();
        for step in steps {
            match step {
                Step::Write(offset, length, seed) => {
                    model[offset..][..length].copy_from_slice(&generate_bytes(seed, length));
                    disk.write(START + offset as u64, &model[offset..][..length]).unwrap();
                }
                Step::Zero(offset, length) => {
                    model[offset..][..length].fill(0);
                    disk.zero(START + offset as u64, length as u64).unwrap();
                }
                Step::Capture(first, second, seed) => {
                    let (base, before, mut layer) =
                        (disk.snapshot().unwrap(), model.clone(), MemoryLayer::default());
                    for (round, pages) in [first, second].into_iter().enumerate() {
                        let bytes = generate_bytes(seed ^ round as u64, SPAN);
                        pages.iter().for_each(|page| {
                            model[page * PAGE..][..PAGE].copy_from_slice(&bytes[page * PAGE..][..PAGE])
                        });
                        let ranges: Vec<_> = pages
                            .iter()
                            .map(|page| START + (page * PAGE) as u64)
                            .map(|offset| offset..offset + PAGE as u64)
                            .collect();
                        let copied: Vec<u8> =
                            pages.iter().flat_map(|page| model[page * PAGE..][..PAGE].to_vec()).collect();
                        layer
                            .add(&ranges, |_, buffer| std::io::Read::read_exact(&mut &copied[..], buffer))
                            .unwrap();
                    }
                    let volume = base.with_layer(layer);
                    let diff_window: Vec<_> =
                        (254..258).flat_map(|window| volume.diff_window(&base, window)).collect();
                    for offset in
                        (0..SPAN).step_by(PAGE).filter(|offset| model[*offset..][..PAGE] != before[*offset..][..PAGE])
                    {
                        prop_assert!(diff_window.iter().any(|bytes| bytes.contains(&(START + offset as u64))));
                    }
                    disk = Disk::new(volume).unwrap();
                }
                Step::Snapshot => snapshots.push((disk.snapshot().unwrap(), model.clone())),
                Step::Commit => {
                    store.commit(&create_name(committed.len()), &create_snapshot(disk.snapshot().unwrap())).unwrap();
                    committed.push(model.clone());
                }
                Step::Collect => store.collect_garbage(|| (0..committed.len()).map(create_name).collect(), 0).unwrap(),
                Step::Reopen => {
                    drop((disk, std::mem::take(&mut snapshots), store));
                    store = Store::open(directory.path()).unwrap();
                    let last = store.load(&create_name(committed.len().saturating_sub(1))).unwrap();
                    let base =
                        last.map_or(Volume::zeros(&store, 32 << 20), |last| last.volumes["disk"].clone());
                    (disk, model) =
                        (Disk::new(base).unwrap(), committed.last().cloned().unwrap_or(vec![0; SPAN]));
                }
            }
            prop_assert!(disk.read(START + 1, SPAN - 2).unwrap() == model[1..SPAN - 1]);
        }
        let loaded = committed
            .into_iter()
            .enumerate()
            .map(|(id, model)| (store.load(&create_name(id)).unwrap().unwrap().volumes["disk"].clone(), model));
        for (volume, model) in loaded.chain(snapshots) {
            prop_assert!(volume.read(START, SPAN).unwrap() == model);
        }
    }
}

#[test]
fn zeros_and_duplicates_use_no_space_and_text_is_compressed() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let disk = Disk::new(create_volume(&store, 1, 1 << 20)).unwrap();
    disk.write(8 << 20, &generate_bytes(1, 1 << 20)).unwrap();
    disk.write(16 << 20, &vec![0; 8 << 20]).unwrap();
    disk.write(
        32 << 20,
        (0..1 << 17)
            .map(|line| format!("{:7}\n", line / 64))
            .collect::<String>()
            .as_bytes(),
    )
    .unwrap();
    store
        .commit(&create_name("a"), &create_snapshot(disk.snapshot().unwrap()))
        .unwrap();
    assert!((1 << 20..(1 << 20) + (64 << 10)).contains(&count_stored_bytes(directory.path())));
}

#[test]
fn two_hundred_generations_take_little_more_space_than_one() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let disk = Disk::new(create_volume(&store, 0, 1 << 20)).unwrap();
    for generation in 1..=200 {
        // Each generation leaves part of the previous one live, which is the worst case.
        for window in 0..16 {
            disk.write(
                window * WINDOW as u64,
                &generate_bytes(
                    generation << 8 | window,
                    (16 - usize::try_from(generation).unwrap() % 16) * PAGE,
                ),
            )
            .unwrap();
        }
        create_snapshot(disk.snapshot().unwrap()).store_layers().unwrap();
    }
    store.collect_garbage(Vec::new, 0).unwrap();
    assert!(count_stored_bytes(directory.path()) < 3 << 20);
}

#[test]
fn cache_is_bounded_and_keeps_retained_or_open_snapshots() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    for seed in 0..5 {
        store
            .commit(
                &create_name(seed),
                &create_snapshot(create_volume(&store, seed, 1 << 20)),
            )
            .unwrap();
    }
    let in_use = store.load(&create_name(1)).unwrap().unwrap();
    store.delete_record(&create_name(1)).unwrap();
    store.load(&create_name(2)).unwrap();
    store.collect_garbage(|| vec![create_name(0)], 3 << 19).unwrap();

    assert_eq!(
        [0, 2, 3, 4].map(|seed| store.load(&create_name(seed)).unwrap().is_some()),
        [true, true, false, false]
    );
    assert_eq!(
        in_use.volumes["disk"].read(0, 1 << 20).unwrap(),
        generate_bytes(1, 1 << 20)
    );
    assert_eq!(count_stored_bytes(directory.path()) >> 20, 3);
    assert!(
        store
            .load(&SnapshotName {
                tenant: "another".into(),
                ..create_name(0)
            })
            .unwrap()
            .is_none()
    );
}

#[test]
fn corrupt_chunk_is_not_served_and_corrupt_pack_affects_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    assert!(matches!(Store::open(directory.path()), Err(Error::InUse(_))));
    let volume = create_volume(&store, 1, WINDOW);
    store
        .commit(&create_name("bad"), &create_snapshot(volume.clone()))
        .unwrap();
    let pack = std::fs::File::options()
        .write(true)
        .open(list_packs(directory.path())[0].path())
        .unwrap();
    pack.write_all_at(b"rot", 1000).unwrap();
    assert!(matches!(volume.read(0, PAGE), Err(Error::Missing(_))));

    store
        .commit(
            &create_name("good"),
            &create_snapshot(create_volume(&store, 2, WINDOW)),
        )
        .unwrap();
    pack.set_len(100).unwrap();
    drop((volume, store));
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(
        store.load(&create_name("good")).unwrap().unwrap().volumes["disk"]
            .read(0, WINDOW)
            .unwrap(),
        generate_bytes(2, WINDOW)
    );
    assert!(store.load(&create_name("bad")).is_err());
}
