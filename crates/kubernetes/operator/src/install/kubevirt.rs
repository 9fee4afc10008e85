//! Builds the CRDs, roles and admission policies of the KubeVirt kinds.

use brood_api::kubevirt::{START_ANNOTATION, VirtualMachine, VirtualMachineInstance, VirtualMachinePool};
use brood_controller_runtime::manifests::{
    READ_VERBS, WRITE_VERBS, aggregated_user_roles, crd_watch_rule, operator_role, policy_rule,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::admission::{PROBE_PATTERNS_RULE, build_policy};

const KUBEVIRT_GROUP: &str = "kubevirt.io";
const POOL_GROUP: &str = "pool.kubevirt.io";

/// Returns the objects that are installed with the VirtualMachine CRD.
pub fn machine_objects() -> Vec<Value> {
    let operator = vec![
        crd_watch_rule(&[VirtualMachine::crd_name()]),
        policy_rule(
            KUBEVIRT_GROUP,
            &["virtualmachines", "virtualmachineinstances"],
            &WRITE_VERBS,
        ),
        policy_rule(
            KUBEVIRT_GROUP,
            &["virtualmachines/status", "virtualmachineinstances/status"],
            &["update"],
        ),
        policy_rule(
            KUBEVIRT_GROUP,
            &["virtualmachines/finalizers", "virtualmachineinstances/finalizers"],
            &["update"],
        ),
    ];
    // Users need the status subresource because start and stop requests are stored there.
    let users = [(
        KUBEVIRT_GROUP,
        &[
            "virtualmachines",
            "virtualmachines/status",
            "virtualmachineinstances",
        ][..],
    )];
    let immutable_spec_rule = (
        "oldObject == null",
        "an instance's spec cannot change; change its VirtualMachine, and restart that",
    );
    Vec::from_iter(
        [
            [json!(VirtualMachineInstance::crd()), json!(VirtualMachine::crd())],
            aggregated_user_roles("brood:kubevirt-", &users),
            operator_role(&json!({ "name": "brood:kubevirt-operator" }), operator),
            build_admission_policy(
                KUBEVIRT_GROUP,
                "virtualmachineinstances",
                &["object"],
                &[],
                &[immutable_spec_rule],
            ),
            build_admission_policy(
                KUBEVIRT_GROUP,
                "virtualmachines",
                &["object", "object.spec.template"],
                &[("vm", "object.spec")],
                &MACHINE_RULES,
            ),
        ]
        .into_iter()
        .flatten(),
    )
}

/// Returns the objects that are installed with the VirtualMachinePool CRD.
pub fn pool_objects() -> Vec<Value> {
    let operator = vec![
        crd_watch_rule(&[VirtualMachinePool::crd_name()]),
        policy_rule(
            POOL_GROUP,
            &["virtualmachinepools"],
            &[&READ_VERBS[..], &["patch"]].concat(),
        ),
        policy_rule(
            POOL_GROUP,
            &["virtualmachinepools/status", "virtualmachinepools/finalizers"],
            &["update"],
        ),
        policy_rule(
            "apps",
            &["controllerrevisions"],
            &["list", "watch", "create", "delete"],
        ),
    ];
    let variables = [
        ("vm", "object.spec.virtualMachineTemplate.spec"),
        (
            "labels",
            "object.spec.virtualMachineTemplate.?metadata.?labels.orValue({})",
        ),
        ("equal", "object.spec.selector.?matchLabels.orValue({})"),
        (
            "expressions",
            "object.spec.selector.?matchExpressions.orValue([])",
        ),
        (
            "preferences",
            "[object.spec.?updateStrategy.orValue({}), object.spec.?scaleInStrategy.orValue({})]\
             .map(strategy, strategy.?proactive.?selectionPolicy.?selectors.orValue({}))",
        ),
    ];
    let object_paths = [
        "object",
        "object.spec.virtualMachineTemplate",
        "object.spec.virtualMachineTemplate.spec.template",
    ];
    let pairs = [
        aggregated_user_roles(
            "brood:pools-",
            &[(POOL_GROUP, &["virtualmachinepools", "virtualmachinepools/scale"])],
        ),
        operator_role(&json!({ "name": "brood:pools-operator" }), operator),
        build_admission_policy(
            POOL_GROUP,
            "virtualmachinepools",
            &object_paths,
            &variables,
            &[&POOL_RULES[..], &MACHINE_RULES].concat(),
        ),
    ];
    [json!(VirtualMachinePool::crd_with_all_versions())]
        .into_iter()
        .chain(pairs.into_iter().flatten())
        .collect()
}

/// A CEL expression that must be true, and the error message if it is false.
type Rule = (&'static str, &'static str);

const INSTANCE_RULES: [Rule; 8] = [
    (PROBE_PATTERNS_RULE, "a guestInfo value is an RE2 pattern"),
    (
        "(variables.devices.?disks.orValue([]) + variables.shares).all(device, variables.volumes.exists(volume, volume.name == device.name))",
        "each of disks and filesystems needs a volume of its name",
    ),
    (
        "variables.shares.all(share, variables.volumes.all(volume, volume.name != share.name || has(volume.configMap) || has(volume.secret) || has(volume.serviceAccount)))",
        "filesystems are supported only for configMap, secret and serviceAccount volumes",
    ),
    (
        "size(variables.volumes.filter(volume, has(volume.cloudInitNoCloud) || has(volume.cloudInitConfigDrive))) <= 1",
        "a VM has at most one cloud-init volume",
    ),
    (
        "[variables.spec.domain.?resources.?requests.orValue({}), variables.spec.domain.?resources.?limits.orValue({})].all(amounts, amounts.all(name, name in ['cpu', 'memory']))",
        "resources other than cpu and memory are not supported by Brood; remove them",
    ),
    (
        "!variables.clones || !variables.devices.?interfaces.orValue([]).exists(interface, has(interface.bridge))",
        "a VM with a bridge interface holds its pod's address, so it cannot start as a clone; use masquerade",
    ),
    (
        "!variables.clones || size(variables.shares) == 0",
        "a VM with virtiofs filesystems shares its memory, so it cannot start as a clone",
    ),
    (
        "!variables.clones || !variables.volumes.exists(volume, has(volume.serviceAccount))",
        "a serviceAccount volume differs for each VM, so a VM that has one cannot start as a clone",
    ),
];

const MACHINE_RULES: [Rule; 2] = [
    (
        "variables.vm.?dataVolumeTemplates.orValue([]).all(disk, disk.spec.?source.?pvc.?namespace.orValue('') in ['', request.namespace])",
        "source.pvc.namespace must be the VM's own",
    ),
    (
        "!variables.clones || variables.volumes.all(volume, volume.?dataVolume.?name.or(volume.?persistentVolumeClaim.?claimName).optMap(claim, \
         variables.vm.?dataVolumeTemplates.orValue([]).exists(disk, disk.metadata.name == claim)).orValue(true))",
        "a claim belongs to one VM, so a VM that has one cannot start as a clone; use dataVolumeTemplates",
    ),
];

const POOL_RULES: [Rule; 4] = [
    (
        "oldObject == null || object.spec.selector == oldObject.spec.selector",
        "selector cannot change",
    ),
    (
        "size(variables.equal) + size(variables.expressions) > 0",
        "selector is empty; give it a label of the template's",
    ),
    (
        "variables.equal.all(key, key in variables.labels && variables.labels[key] == variables.equal[key]) && variables.expressions.all(term, \
         term.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist'] && (term.operator in ['In', 'Exists']) == \
         (term.key in variables.labels && (term.operator.contains('Exist') || variables.labels[term.key] in term.?values.orValue([]))))",
        "selector does not match virtualMachineTemplate.metadata.labels",
    ),
    // An invalid term would match nothing, and the pool would delete unintended VMs.
    (
        "variables.preferences.all(one, (one.?labelSelector.?matchExpressions.orValue([]) + one.?nodeSelectorRequirementMatcher.orValue([])).all(term, \
         term.operator in ['Exists', 'DoesNotExist'] || (term.operator in ['In', 'NotIn', 'Gt', 'Lt'] && size(term.?values.orValue([])) > 0 && \
         (term.operator.contains('In') || term.values[0].matches('^-?[0-9]+$')))))",
        "an operator in selectionPolicy is Exists, DoesNotExist, In or NotIn with values, or Gt or Lt with a number",
    ),
];

/// Each of `object_paths` is a CEL path to an object with metadata, and the last one contains the instance
/// spec.
fn build_admission_policy(
    group: &str,
    resource: &str,
    object_paths: &[&str],
    extra_variables: &[(&str, &str)],
    rules: &[Rule],
) -> [Value; 2] {
    let clone_expression =
        |path: &&str| format!("{path}.?metadata.?annotations[?'{START_ANNOTATION}'].orValue('') == 'clone'");
    let clones = Vec::from_iter(object_paths.iter().map(clone_expression)).join(" || ");
    let spec = format!("{}.spec", object_paths.last().copied().unwrap_or_default());
    let shared = [
        ("clones", &*clones),
        ("spec", &spec),
        ("vms", "[variables.spec]"),
        ("devices", "variables.spec.domain.devices"),
        ("shares", "variables.devices.?filesystems.orValue([])"),
        ("volumes", "variables.spec.?volumes.orValue([])"),
    ];
    let rules = INSTANCE_RULES
        .iter()
        .chain(rules)
        .map(|(expression, message)| json!({ "expression": expression, "message": message }));
    build_policy(
        group,
        resource,
        &[&shared[..], extra_variables].concat(),
        &rules.collect(),
    )
}
