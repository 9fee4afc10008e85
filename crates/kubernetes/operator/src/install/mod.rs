//! Builds the CRDs and RBAC objects that the controllers and the nodes require.

mod admission;
mod kubevirt;

use brood_api::{
    checkpoint::Checkpoint, cocoonset::CocoonSet, hibernation::CocoonHibernation, names, snapshot::VMSnapshot,
};
use brood_controller_runtime::{
    leader,
    manifests::{
        READ_VERBS, aggregated_user_roles, operator_role, policy_rule, restrict_to_names, role_binding,
        role_with_binding,
    },
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::cluster::KUBELET_SERVING_SIGNER;

pub use self::kubevirt::{machine_objects, pool_objects};

const CERTIFICATES: &str = "certificates.k8s.io";

/// Binds the built-in roles that let a bootstrap token obtain a node's client certificate, and let the node
/// renew it.
fn node_bootstrap_bindings() -> [Value; 3] {
    let approved =
        |subresource| format!("system:certificates.k8s.io:certificatesigningrequests:{subresource}");
    [
        ("ask", "system:node-bootstrapper".into(), names::BOOTSTRAP_GROUP),
        ("join", approved("nodeclient"), names::BOOTSTRAP_GROUP),
        ("renew", approved("selfnodeclient"), "system:nodes"),
    ]
    .map(|(name, role, group)| {
        role_binding(
            &json!({ "name": format!("brood:node-{name}") }),
            &json!(role),
            ("Group", group),
        )
    })
}

/// Returns the objects that every installation has.
pub fn core_objects() -> Vec<Value> {
    let cluster_rules = vec![
        policy_rule("", &["namespaces", "nodes"], &["list", "watch"]),
        policy_rule(
            "",
            &["pods"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
        // The operator creates VNC password Secrets but cannot read them.
        policy_rule("", &["secrets"], &["create"]),
        policy_rule(CERTIFICATES, &["certificatesigningrequests"], &["list", "watch"]),
        policy_rule(CERTIFICATES, &["certificatesigningrequests/approval"], &["patch"]),
        restrict_to_names(
            policy_rule(CERTIFICATES, &["signers"], &["approve"]),
            &[KUBELET_SERVING_SIGNER],
        ),
        policy_rule("events.k8s.io", &["events"], &["create", "patch"]),
        policy_rule(
            "brood.dev",
            &["vmsnapshots"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
    ];
    let namespace_rules = vec![
        // RBAC requires the operator to hold the permissions that it grants to nodes. It cannot delete a key.
        policy_rule("", &["secrets"], &["get", "list", "watch", "create", "patch"]),
        policy_rule(
            "rbac.authorization.k8s.io",
            &["roles", "rolebindings"],
            &["create", "patch"],
        ),
        policy_rule("coordination.k8s.io", &["leases"], &["create"]),
        restrict_to_names(
            policy_rule(
                "coordination.k8s.io",
                &["leases"],
                &["get", "list", "watch", "update"],
            ),
            &[leader::LEASE_NAME],
        ),
    ];
    // A node partitions snapshots by namespace UID, looks up the saved VM that a pod references, and creates
    // the VMSnapshot of a VM whose pod was deleted.
    let nodes = vec![
        policy_rule("", &["namespaces"], &["get"]),
        policy_rule("brood.dev", &["vmsnapshots"], &["list", "create"]),
    ];
    let pairs = [
        aggregated_user_roles("brood:", &[("brood.dev", &["vmsnapshots"])]),
        operator_role(&json!({ "name": "brood:operator" }), cluster_rules),
        operator_role(
            &json!({ "name": "brood:operator", "namespace": names::SYSTEM_NAMESPACE }),
            namespace_rules,
        ),
        role_with_binding(&json!({ "name": "brood:node" }), ("Group", "system:nodes"), nodes),
    ];
    [json!(VMSnapshot::crd())]
        .into_iter()
        .chain(pairs.into_iter().flatten())
        .chain(node_bootstrap_bindings())
        .collect()
}

/// Returns the objects that are installed with the CocoonSet CRD.
pub fn cocoonset_objects() -> Vec<Value> {
    const SETS: &str = "cocoonset.cocoonstack.io";
    let operator = vec![
        // A rollback replaces a set's spec, and a set is deleted when its `ttl` expires.
        policy_rule(
            SETS,
            &["cocoonsets"],
            &["get", "list", "watch", "update", "patch", "delete"],
        ),
        policy_rule(SETS, &["cocoonhibernations"], &READ_VERBS),
        policy_rule(
            SETS,
            &["cocoonsets/status", "cocoonhibernations/status"],
            &["patch"],
        ),
        policy_rule(SETS, &["cocoonsets/finalizers"], &["update"]),
        policy_rule("brood.dev", &["checkpoints"], &READ_VERBS),
        policy_rule(
            "brood.dev",
            &["checkpoints/status", "checkpoints/finalizers"],
            &["update", "patch"],
        ),
        // These ConfigMaps contain the members' `/etc/hosts` entries.
        policy_rule("", &["configmaps"], &["list", "watch", "create", "patch"]),
    ];
    let users = aggregated_user_roles(
        "brood:cocoonset-",
        &[
            (SETS, &["cocoonsets", "cocoonsets/scale", "cocoonhibernations"]),
            ("brood.dev", &["checkpoints"]),
        ],
    );
    let pairs = [
        users,
        operator_role(&json!({ "name": "brood:cocoonset-operator" }), operator),
        admission::cocoonset_policy(),
    ];
    let kinds = [CocoonSet::crd(), CocoonHibernation::crd(), Checkpoint::crd()].map(|kind| json!(kind));
    kinds.into_iter().chain(pairs.into_iter().flatten()).collect()
}
