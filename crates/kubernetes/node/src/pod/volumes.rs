//! Resolves a pod's volumes into guest files, and keeps them up to date.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use brood_api::{client::Api, quantity};
use brood_protocol::{File, Mount, Volume};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::{
    api::{
        authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec},
        core::v1::{
            self, ConfigMap, ConfigMapProjection, DownwardAPIProjection, KeyToPath, Pod, Secret,
            SecretProjection, ServiceAccount, ServiceAccountTokenProjection, VolumeProjection,
        },
    },
    jiff::Timestamp,
};
use kube::{ResourceExt, runtime::WatchStreamExt};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::sources::{Data, Sources, single_container};
use crate::{Node, retry_forever};

const DEFAULT_MODE: i32 = 0o644;
/// As in the kubelet, a token with a longer lifetime is still renewed at this age.
const MAX_TOKEN_AGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Volumes {
    /// Maps the requested audience and lifetime to the token and its renewal time.
    tokens: HashMap<(Option<String>, Option<i64>), (String, Instant)>,
}

impl Volumes {
    pub async fn resolve(&mut self, sources: &Sources<'_>) -> Result<Vec<Mount>> {
        let spec = sources.pod.spec.as_ref().context("the pod has no spec")?;
        let mut mounts = Vec::new();
        for mount in sources.container.volume_mounts.iter().flatten() {
            let name = mount.name.clone();
            let mut volumes = spec.volumes.iter().flatten();
            let declared = volumes
                .find(|volume| volume.name == name)
                .context("a volume mount references an undefined volume")?;
            let volume = match &declared.empty_dir {
                Some(empty_dir) if empty_dir.medium.as_deref() == Some("Memory") => Volume::Memory {
                    name,
                    size: empty_dir
                        .size_limit
                        .as_ref()
                        .map(quantity::parse_units)
                        .transpose()?,
                },
                Some(_) => Volume::Disk { name },
                None => Volume::Files(
                    self.resolve_files(sources, declared)
                        .await
                        .with_context(|| format!("volume {name}"))?,
                ),
            };
            mounts.push(Mount {
                path: mount.mount_path.clone(),
                sub_path: mount.sub_path.clone().unwrap_or_default(),
                read_only: mount.read_only == Some(true) || matches!(volume, Volume::Files(_)),
                group: spec
                    .security_context
                    .as_ref()
                    .and_then(|context| context.fs_group?.try_into().ok()),
                volume,
            });
        }
        Ok(mounts)
    }

    async fn resolve_files(&mut self, sources: &Sources<'_>, volume: &v1::Volume) -> Result<Vec<File>> {
        let (projections, default_mode) = as_projected(volume);
        let mut files = Vec::new();
        let mut add = |path: String, mode: Option<i32>, content| {
            files.push(File {
                path,
                mode: mode.or(default_mode).unwrap_or(DEFAULT_MODE).cast_unsigned(),
                content,
            });
        };
        for projection in projections {
            let items = match (projection.config_map, projection.secret) {
                (Some(map), _) => select_items(
                    sources.read_config_map(&map.name, map.optional).await?,
                    map.items,
                    map.optional,
                )?,
                (_, Some(secret)) => select_items(
                    sources.read_secret(&secret.name, secret.optional).await?,
                    secret.items,
                    secret.optional,
                )?,
                _ => vec![],
            };
            items
                .into_iter()
                .for_each(|(item, content)| add(item.path, item.mode, content));
            for item in projection
                .downward_api
                .into_iter()
                .flat_map(|fields| fields.items)
                .flatten()
            {
                let text = match &item.resource_field_ref {
                    Some(resource) => sources.resolve_resource(resource)?,
                    None => sources.resolve_field(&item.field_ref.unwrap_or_default().field_path),
                };
                add(item.path, item.mode, text.into());
            }
            if let Some(token) = projection.service_account_token {
                add(
                    token.path.clone(),
                    None,
                    self.get_token(sources, token).await?.into(),
                );
            }
        }
        Ok(files)
    }

    async fn get_token(
        &mut self,
        sources: &Sources<'_>,
        projection: ServiceAccountTokenProjection,
    ) -> Result<String> {
        let key = (projection.audience.clone(), projection.expiration_seconds);
        if let Some((token, _)) = self
            .tokens
            .get(&key)
            .filter(|(_, renew_at)| *renew_at > Instant::now())
        {
            return Ok(token.clone());
        }
        let pod = sources.pod;
        let bound = BoundObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            name: Some(pod.name_any()),
            uid: pod.uid(),
        };
        let spec = TokenRequestSpec {
            audiences: projection.audience.into_iter().collect(),
            bound_object_ref: Some(bound),
            expiration_seconds: projection.expiration_seconds,
        };
        let account = sources.resolve_field("spec.serviceAccountName");
        let request = TokenRequest {
            spec,
            ..Default::default()
        };
        let issued = kube::Api::<ServiceAccount>::namespaced(
            sources.node.client.clone(),
            &pod.namespace().unwrap_or_default(),
        )
        .create_token_request(&account, &Default::default(), &request)
        .await?;
        let issued = issued.status.context("the TokenRequest response has no token")?;
        let lifetime = Timestamp::now()
            .duration_until(issued.expiration_timestamp.0)
            .unsigned_abs();
        self.tokens.insert(
            key,
            (
                issued.token.clone(),
                Instant::now() + lifetime.mul_f64(0.8).min(MAX_TOKEN_AGE),
            ),
        );
        Ok(issued.token)
    }

    /// Yields the mounts whenever a source may have changed or a token must be renewed.
    pub fn watch_mounts(
        self,
        node: Arc<Node>,
        pod: watch::Receiver<Arc<Pod>>,
    ) -> impl Stream<Item = Vec<Mount>> {
        // After a node restart, the age of the guest's tokens is unknown.
        let first = stream::iter(self.tokens.is_empty().then_some(()));
        let changes = first
            .chain(watch_sources(&node, pod.clone()))
            .ready_chunks(64)
            .fuse()
            .boxed();
        stream::unfold(
            (tokio::sync::Mutex::new(self), changes),
            move |(this, mut changes)| {
                let node = node.clone();
                let pod = pod.clone();
                async move {
                    let renew_at = this
                        .lock()
                        .await
                        .tokens
                        .values()
                        .map(|(_, renew_at)| *renew_at)
                        .min();
                    tokio::select! {
                        Some(_) = changes.next() => {}
                        Some(()) = async { sleep_until(renew_at?).await; Some(()) } => {}
                        else => return None,
                    }
                    let resolve = || async {
                        let pod = pod.borrow().clone();
                        this.lock()
                            .await
                            .resolve(&Sources {
                                node: &node,
                                pod: &pod,
                                container: single_container(&pod)?,
                            })
                            .await
                    };
                    let mounts = retry_forever("refreshing a pod's volumes", resolve).await;
                    Some((mounts, (this, changes)))
                }
            },
        )
    }
}

/// Yields on every change of a source, and once when each watch starts.
fn watch_sources(node: &Node, pod: watch::Receiver<Arc<Pod>>) -> impl Stream<Item = ()> + Send + use<> {
    let current = pod.borrow().clone();
    let mounts = single_container(&current)
        .ok()
        .and_then(|container| container.volume_mounts.clone())
        .unwrap_or_default();
    let volumes = current.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let volumes = volumes.filter(|volume| mounts.iter().any(|mount| mount.name == volume.name));
    let projections: Vec<_> = volumes.flat_map(|volume| as_projected(volume).0).collect();
    let maps: BTreeSet<_> = projections
        .iter()
        .filter_map(|part| Some(&part.config_map.as_ref()?.name))
        .collect();
    let secrets: BTreeSet<_> = projections
        .iter()
        .filter_map(|part| Some(&part.secret.as_ref()?.name))
        .collect();

    let client = &node.client;
    let namespace = current.namespace().unwrap_or_default();
    let map = |name: &String| {
        Api::<ConfigMap>::namespaced(client.clone(), &namespace)
            .watch_object(name)
            .default_backoff()
            .map(drop)
            .boxed()
    };
    let secret = |name: &String| {
        Api::<Secret>::namespaced(client.clone(), &namespace)
            .watch_object(name)
            .default_backoff()
            .map(drop)
            .boxed()
    };
    let metadata = stream::unfold(pod, async |mut pod| {
        let previous = pod.borrow().clone();
        pod.wait_for(|now| (now.labels(), now.annotations()) != (previous.labels(), previous.annotations()))
            .await
            .ok()?;
        Some(((), pod))
    });
    let metadata = projections
        .iter()
        .any(|part| part.downward_api.is_some())
        .then(|| metadata.boxed());
    stream::select_all(
        maps.into_iter()
            .map(map)
            .chain(secrets.into_iter().map(secret))
            .chain(metadata),
    )
}

/// Normalizes any file volume into a list of projections, and returns it with the default file mode.
fn as_projected(volume: &v1::Volume) -> (Vec<VolumeProjection>, Option<i32>) {
    let mut source = VolumeProjection::default();
    let mode = match volume.clone() {
        v1::Volume {
            projected: Some(all), ..
        } => {
            return (all.sources.unwrap_or_default(), all.default_mode);
        }
        v1::Volume {
            config_map: Some(map),
            ..
        } => {
            source.config_map = Some(ConfigMapProjection {
                items: map.items,
                name: map.name,
                optional: map.optional,
            });
            map.default_mode
        }
        v1::Volume {
            secret: Some(secret), ..
        } => {
            let name = secret.secret_name.unwrap_or_default();
            source.secret = Some(SecretProjection {
                items: secret.items,
                name,
                optional: secret.optional,
            });
            secret.default_mode
        }
        v1::Volume {
            downward_api: Some(fields),
            ..
        } => {
            source.downward_api = Some(DownwardAPIProjection { items: fields.items });
            fields.default_mode
        }
        _ => None,
    };
    (vec![source], mode)
}

fn select_items(
    data: Data,
    items: Option<Vec<KeyToPath>>,
    optional: Option<bool>,
) -> Result<Vec<(KeyToPath, Vec<u8>)>> {
    let all_items = || {
        data.keys()
            .map(|key| KeyToPath {
                key: key.clone(),
                path: key.clone(),
                mode: None,
            })
            .collect()
    };
    let mut selected = Vec::new();
    for item in items.unwrap_or_else(all_items) {
        match data.get(&item.key) {
            Some(content) => selected.push((item, content.clone())),
            None if optional == Some(true) => {}
            None => bail!("the volume's source has no key {}", item.key),
        }
    }
    Ok(selected)
}
