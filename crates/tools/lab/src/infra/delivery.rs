//! The objects that Tekton and Argo CD need to build and deploy a target.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Lab,
    cluster::{self, RBAC_API_VERSION, build_object},
    config::{Observer, Secret},
    mirror::{PUSH_USER, UpstreamCredentials},
};

const ARGO_API_VERSION: &str = "argoproj.io/v1alpha1";
const IN_CLUSTER_SERVER: &str = "https://kubernetes.default.svc";

impl Lab {
    pub(super) fn build_delivery_objects(
        &self,
        upstream_credentials: &UpstreamCredentials,
        Secret(password): &Secret,
    ) -> Result<Vec<Value>> {
        let target = &self.target;
        let tekton = &self.target.tekton;
        let argo = &self.target.argo;
        let workspace = &tekton.git_workspace_secret;
        let credentials = match upstream_credentials {
            UpstreamCredentials::Ssh { key, known_hosts } => [
                (&*workspace.private_key_secret_key, &*key.0),
                (&workspace.known_hosts_secret_key, known_hosts),
            ],
            UpstreamCredentials::Https { token } => [
                ("username", &*target.git_mirror.github_transport.username),
                ("password", &token.0),
            ],
        };
        let runtime = [
            ("", "pods pods/log services endpoints events"),
            ("apps", "deployments statefulsets daemonsets replicasets"),
            ("batch", "jobs"),
            ("cocoonset.cocoonstack.io", "cocoonsets cocoonhibernations"),
        ];
        let project = json!({
            "sourceRepos": [target.git_mirror.read_url],
            "destinations": [{ "server": IN_CLUSTER_SERVER, "namespace": target.runtime_namespace }],
        });
        let mut objects = vec![
            build_object(
                "v1",
                "ServiceAccount",
                &target.ci_namespace,
                &tekton.service_account_name,
                json!({}),
            ),
            cluster::build_secret(&workspace.namespace, &workspace.name, credentials),
            cluster::build_secret(
                &target.ci_namespace,
                &target.push_secret_name(),
                [("username", PUSH_USER), ("password", password)],
            ),
            self.build_pipeline()?,
            build_object(
                ARGO_API_VERSION,
                "AppProject",
                &argo.namespace,
                &argo.project_name,
                json!({ "spec": project }),
            ),
            self.build_application(),
        ];
        objects.extend(self.build_observer_rbac(&tekton.runtime_observer_rbac, &runtime));
        objects.extend(self.build_observer_rbac(
            &tekton.argo_observer_rbac,
            &[("argoproj.io", "applications appprojects")],
        ));
        Ok(objects)
    }

    fn build_observer_rbac(
        &self,
        Observer {
            namespace,
            role_name,
            role_binding_name,
        }: &Observer,
        kinds: &[(&str, &str)],
    ) -> [Value; 2] {
        let rule = |(group, resources): &(&str, &str)| json!({ "apiGroups": [group], "resources": Vec::from_iter(resources.split(' ')), "verbs": ["get", "list", "watch"] });
        let binding = json!({
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role_name },
            "subjects": [{ "kind": "ServiceAccount", "namespace": self.target.ci_namespace, "name": self.target.tekton.service_account_name }],
        });
        [
            build_object(
                RBAC_API_VERSION,
                "Role",
                namespace,
                role_name,
                json!({ "rules": Vec::from_iter(kinds.iter().map(rule)) }),
            ),
            build_object(
                RBAC_API_VERSION,
                "RoleBinding",
                namespace,
                role_binding_name,
                binding,
            ),
        ]
    }

    /// Builds the Argo CD Application. It has no pruning and no finalizer, so that a mistake in git cannot
    /// delete a VM.
    pub(crate) fn build_application(&self) -> Value {
        let target = &self.target;
        let argo = &self.target.argo;
        let spec = json!({
            "project": argo.project_name,
            "source": { "repoURL": target.git_mirror.read_url, "targetRevision": target.gitops.branch, "path": target.gitops.path },
            "destination": { "server": IN_CLUSTER_SERVER, "namespace": target.runtime_namespace },
            "syncPolicy": { "automated": { "selfHeal": true } },
        });
        build_object(
            ARGO_API_VERSION,
            "Application",
            &argo.namespace,
            &argo.application_name,
            json!({ "spec": spec }),
        )
    }
}
