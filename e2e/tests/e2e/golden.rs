//! Checks the stored and transmitted types against the files in `fixtures/golden`, which a release wrote.

use std::fmt::Debug;

use brood_api::{
    checkpoint::Head,
    probe::Probes,
    vm::{MachineConfig, Report, Request},
};
use brood_hardware::{NetworkBinding, NicModel};
use brood_protocol::{Decoder, ToGuest, ToHost};
use brood_supervisor_api::{
    Accelerator, BootMode, GuestOs, LogEntry, Phase, PowerState, PullPolicy, PushJournalEntry, RestartPolicy,
    TerminationStatus, VmError,
    stored::{CommandState, PersistedVm, SnapshotMetadata},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

fn read_lines(file_name: &str) -> Vec<String> {
    let path = format!("{}/fixtures/golden/{file_name}", env!("CARGO_MANIFEST_DIR"));
    let lines = Vec::from_iter(std::fs::read_to_string(path).unwrap().lines().map(str::to_owned));
    assert!(!lines.is_empty(), "{file_name} is empty");
    lines
}

/// Asserts that `actual` has everything in `expected`. It may have more keys, since formats can gain fields.
fn assert_includes(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, value) in expected {
                let path = format!("{path}.{key}");
                assert_includes(
                    actual.get(key).unwrap_or_else(|| panic!("{path} is missing")),
                    value,
                    &path,
                );
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_includes(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn assert_json_round_trips<T: Serialize + DeserializeOwned>(name: &str) {
    for line in read_lines(&format!("{name}.jsonl")) {
        let decoded: T = serde_json::from_str(&line).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_includes(
            &serde_json::to_value(decoded).unwrap(),
            &serde_json::from_str(&line).unwrap(),
            name,
        );
    }
}

/// Postcard stores no names, so `variants` pins the meaning of each tag by the start of its `Debug` text.
fn assert_frames_round_trip<T: Serialize + DeserializeOwned + Debug>(name: &str, variants: &[&str]) {
    let lines = read_lines(&format!("{name}.hex"));
    assert_eq!(lines.len(), variants.len(), "{name}");
    for (line, variant) in lines.iter().zip(variants) {
        let frame = hex::decode(line).unwrap();
        let mut decoder = Decoder::new(frame.len());
        decoder.buffer().extend(&frame);
        let message: T = decoder.next_message().unwrap().unwrap();
        assert!(
            format!("{message:?}").starts_with(variant),
            "{message:?} is not {variant}"
        );
        assert_eq!(brood_protocol::encode(&message).unwrap(), frame, "{message:?}");
    }
}

#[test]
fn node_state_round_trips() {
    assert_json_round_trips::<PersistedVm>("persisted-vm");
    assert_json_round_trips::<TerminationStatus>("termination-status");
    assert_json_round_trips::<VmError>("vm-error");
    assert_json_round_trips::<PushJournalEntry>("push-journal-entry");
    assert_json_round_trips::<brood_net::Attachment>("cni-attachment");
    assert_json_round_trips::<(
        Vec<Phase>,
        Vec<PowerState>,
        Vec<PullPolicy>,
        Vec<RestartPolicy>,
        Vec<BootMode>,
        Vec<GuestOs>,
        Vec<Accelerator>,
        Vec<CommandState>,
        Vec<NicModel>,
        Vec<NetworkBinding>,
    )>("vm-enums");
}

#[test]
fn persisted_vm_keeps_its_persistent_drives() {
    let vm = PersistedVm::decode(read_lines("persisted-vm.jsonl")[0].as_bytes()).unwrap();
    let domain = vm.spec.domain.as_ref().unwrap();
    assert_eq!(domain.persistent_drives().count(), domain.drive_specs.len());
    assert!(vm.spec.desired.persist_disks);
    assert!(vm.status.disks.has_unsaved_writes);
}

#[test]
fn snapshot_metadata_round_trips() {
    assert_json_round_trips::<SnapshotMetadata>("snapshot-metadata");
}

#[test]
fn annotations_and_pod_reports_round_trip() {
    assert_json_round_trips::<MachineConfig>("machine-annotation");
    assert_json_round_trips::<Request>("request-annotation");
    assert_json_round_trips::<Probes>("probes-annotation");
    assert_json_round_trips::<Head>("head-annotation");
    assert_json_round_trips::<Report>("pod-report");
}

#[test]
fn guest_messages_and_log_entries_round_trip() {
    assert_frames_round_trip::<ToGuest>(
        "to-guest",
        &[
            "Resume",
            "Freeze",
            "Initialize",
            "Spawn",
            "Session(2, Input",
            "Session(2, CloseInput",
            "Session(2, Resize { width: 80",
            "Session(2, Signal",
            "Session(2, Credit",
            "Session(2, Detach",
            "Prewarm",
            "Mount",
            "Connect",
            "SetHosts",
            "Flush",
            "StartHeartbeat",
            "EnterRoot",
        ],
    );
    assert_frames_round_trip::<ToHost>(
        "to-host",
        &[
            "Hello",
            "Done",
            "Session(2, Stdout",
            "Session(2, Stderr",
            "Session(2, Credit",
            "Session(2, Exited",
            "Session(2, Failed",
            "Session(2, Connected",
            "Rejected",
            "Heartbeat",
            "Info",
        ],
    );
    assert_frames_round_trip::<LogEntry>("log-entries", &["Event", "Event"]);
}

#[test]
fn crds_keep_every_released_field_default_and_rule() {
    let manifest = brood_e2e::brood_command()
        .args(["install", "--dry-run"])
        .output()
        .unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(str::from_utf8(&manifest.stdout).unwrap()).unwrap();
    for line in read_lines("crds.jsonl") {
        let expected: Value = serde_json::from_str(&line).unwrap();
        let name = expected["name"].as_str().unwrap();
        let crd = objects.iter().find(|object| object["metadata"]["name"] == name);
        assert_includes(
            &crd.unwrap_or_else(|| panic!("{name} is missing"))["spec"],
            &expected["spec"],
            name,
        );
    }
}
