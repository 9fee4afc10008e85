//! Defines the admission policies for rules that CRD validation cannot express, because CRD rules cannot
//! access untyped fields and their cost is estimated for the longest possible string.

use brood_api::kubevirt::START_ANNOTATION;
use serde_json::{Value, json};

const ADMISSION_API_VERSION: &str = "admissionregistration.k8s.io/v1";

/// Validates the probe patterns in `variables.vms`. An invalid pattern makes the expression fail, and the API
/// server then quotes the pattern and the expression.
pub const PROBE_PATTERNS_RULE: &str = "variables.vms.all(vm, ['readinessProbe', 'livenessProbe', 'startupProbe'].all(probe, \
    !(probe in vm) || !has(vm[probe].guestInfo) || vm[probe].guestInfo.all(entry, \
    !has(entry.value) || type(''.matches(string(entry.value))) == bool)))";
/// Rejects a smaller `storage` value, except in a rollback, which also restores the disks.
const STORAGE_NOT_SHRUNK_RULE: &str = "oldObject == null || \
    object.metadata.?annotations[?'brood.dev/head.v1'].orValue('') != oldObject.metadata.?annotations[?'brood.dev/head.v1'].orValue('') || \
    variables.vms.all(vm, variables.before.all(old, \
    vm.?name != old.?name || vm.?image.orValue('').replace(':latest', '') != old.?image.orValue('').replace(':latest', '') || \
    !quantity(string(vm.?storage.orValue('10Gi'))).isLessThan(quantity(string(old.?storage.orValue('10Gi'))))))";

pub fn cocoonset_policy() -> [Value; 2] {
    let vms_expression =
        |object: &str| format!("[{object}.spec.agent] + {object}.spec.?toolboxes.orValue([])");
    let validations = json!([
        { "expression": PROBE_PATTERNS_RULE },
        { "expression": STORAGE_NOT_SHRUNK_RULE, "message": "storage cannot shrink, as the VM keeps its disk; change the image too for a new one" },
    ]);
    build_policy(
        "cocoonset.cocoonstack.io",
        "cocoonsets",
        &[
            ("vms", &vms_expression("object")),
            ("before", &vms_expression("oldObject")),
        ],
        &validations,
    )
}

/// Builds a ValidatingAdmissionPolicy and its binding.
pub fn build_policy(
    group: &str,
    resource: &str,
    variables: &[(&str, &str)],
    validations: &Value,
) -> [Value; 2] {
    let name = format!("{resource}.brood.dev");
    let rule = json!({ "apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource] });
    let start_expression =
        |object: &str| format!("{object}.metadata.?annotations[?'{START_ANNOTATION}'].orValue('')");
    let is_new = format!(
        "oldObject == null || object.spec != oldObject.spec || {} != {}",
        start_expression("object"),
        start_expression("oldObject")
    );
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule] },
        // Matching only spec changes allows an object that predates the policy to be finalized.
        "matchConditions": [{ "name": "new-spec", "expression": is_new }],
        "variables": Vec::from_iter(variables.iter().map(|(name, expression)| json!({ "name": name, "expression": expression }))),
        "validations": validations,
    });
    let binding = json!({ "policyName": name, "validationActions": ["Deny"] });
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(
        |(kind, spec)| json!({ "apiVersion": ADMISSION_API_VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec }),
    )
}
