//! Looks up the saved VM that a pod's image references, and the pod's image pull secrets.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use brood_api::{client::Api, snapshot::VMSnapshot};
use brood_supervisor_api::{Login, Origin};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, events::EventType},
};
use serde::Deserialize;

use super::sources::Sources;
use crate::{Node, events, retry_forever};

/// An image name that contains a registry host never references a saved VM.
pub async fn find_saved_vm(sources: &Sources<'_>, image: &str) -> Result<Option<Origin>> {
    if image
        .split_once('/')
        .is_some_and(|(host, _)| host.contains(['.', ':']))
    {
        return Ok(None);
    }
    let snapshots = sources.api::<VMSnapshot>().list(&Default::default()).await?;
    let origin = |snapshot: &VMSnapshot| Origin::Snapshot {
        id: snapshot.name_any(),
        digest: Some(snapshot.spec.digest.clone()),
        keep_identity: false,
    };
    Ok(VMSnapshot::find_latest(&snapshots, image).map(origin))
}

fn pull_secret_names(node: &Node, pod: &Pod) -> (Api<Secret>, Vec<String>) {
    let names = pod
        .spec
        .iter()
        .flat_map(|spec| spec.image_pull_secrets.iter().flatten())
        .map(|secret| secret.name.clone());
    (
        Api::namespaced(node.client.clone(), &pod.namespace().unwrap_or_default()),
        names.filter(|name| !name.is_empty()).collect(),
    )
}

/// As in the kubelet, a missing or invalid Secret causes only a warning, because the image may be public.
pub async fn load_credentials(node: &Node, pod: &Pod, warn: bool) -> Result<Vec<Login>> {
    let mut credentials = Vec::new();
    let (api, names) = pull_secret_names(node, pod);
    for name in names {
        match api
            .get_opt(&name)
            .await?
            .context("the Secret does not exist")
            .and_then(parse_docker_config)
        {
            Ok(found) => credentials.extend(found),
            Err(error) if warn => {
                events::publish_event(
                    node,
                    pod,
                    EventType::Warning,
                    "FailedToRetrieveImagePullSecret",
                    &format!("{name}: {error:#}"),
                );
            }
            Err(_) => {}
        }
    }
    Ok(credentials)
}

/// Yields the credentials whenever one of the Secrets may have changed.
pub fn watch_credentials(node: Arc<Node>, pod: Arc<Pod>) -> impl Stream<Item = Vec<Login>> {
    let (api, names) = pull_secret_names(&node, &pod);
    let watches = names
        .iter()
        .map(|name| api.watch_object(name).default_backoff().map(drop).boxed());
    stream::select_all(watches).then(move |()| {
        let node = node.clone();
        let pod = pod.clone();
        async move { retry_forever("reading pull secrets", || load_credentials(&node, &pod, false)).await }
    })
}

fn parse_docker_config(secret: Secret) -> Result<Vec<Login>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Entry {
        username: String,
        password: String,
        /// The base64 encoding of `username:password`.
        auth: String,
    }
    #[derive(Deserialize)]
    struct File {
        auths: BTreeMap<String, Entry>,
    }
    let data = secret.data.unwrap_or_default();
    let entries = match (data.get(".dockerconfigjson"), data.get(".dockercfg")) {
        (Some(file), _) => serde_json::from_slice(&file.0).map(|File { auths }| auths),
        (_, file) => serde_json::from_slice(
            &file
                .context("the Secret is not of the type kubernetes.io/dockerconfigjson")?
                .0,
        ),
    };
    // The parse error is discarded because it could contain a password.
    let entries = entries.ok().context("the Secret is not a Docker configuration")?;
    let login = |(server, entry): (String, Entry)| {
        let auth = String::from_utf8(BASE64_STANDARD.decode(&entry.auth).ok()?).ok()?;
        let (user, password) = auth.split_once(':').unwrap_or((&entry.username, &entry.password));
        Some(Login {
            server,
            user: user.into(),
            password: password.into(),
        })
    };
    entries
        .into_iter()
        .map(login)
        .collect::<Option<_>>()
        .context("an `auth` field in the Secret is not valid base64")
}
