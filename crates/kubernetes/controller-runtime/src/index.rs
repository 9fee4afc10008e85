//! Caches watched objects, grouped by the key that is reconciled when they change.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use brood_api::client::{Object, UntypedApi, WatchStream, to_compact_json, try_map_event};
use futures::StreamExt;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::queue::{Key, WorkQueue};

const WATCH_SYNC_TIMEOUT: Duration = Duration::from_secs(5);

/// List pages are small, because a decoded page uses far more memory than the cached projections.
const LIST_PAGE_SIZE: u32 = 100;

type KeyFunction<K> = Box<dyn Fn(&K) -> Vec<Key> + Send + Sync>;

/// An index of objects of type `K` that stores a projection of type `V` for each.
pub struct Index<K, V = K> {
    keys_of: KeyFunction<K>,
    project: fn(&Arc<K>) -> Arc<V>,
    groups: Mutex<Groups<V>>,
    /// The entries that the list in progress has returned so far.
    pending_list: Mutex<Vec<Change<V>>>,
    changes: Option<mpsc::UnboundedSender<Key>>,
    /// The highest observed resource version, or `None` until the first list completes.
    version: watch::Sender<Option<u64>>,
}

struct Groups<V> {
    members: HashMap<Arc<Key>, BTreeMap<Arc<Key>, Arc<V>>>,
    group_by_name: HashMap<Arc<Key>, Box<[Arc<Key>]>>,
}

/// An object's name, with its groups and projection unless the object was deleted.
type Change<V> = (Arc<Key>, Option<(Vec<Key>, Arc<V>)>);

pub fn name_key(object: &impl ResourceExt) -> Option<Key> {
    Some((object.namespace().unwrap_or_default(), object.name_any()))
}

fn resource_version(object: &impl ResourceExt) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

impl<K: 'static> Index<K> {
    /// Creates an index that stores whole objects. An object that belongs to no group is not stored.
    pub fn new<G: IntoIterator<Item = Key> + 'static>(
        keys_of: fn(&K) -> G,
        queue: Option<&WorkQueue>,
    ) -> Self {
        Self::with_projection(Arc::clone, keys_of, queue)
    }
}

impl<K: 'static, V> Index<K, V> {
    pub fn with_projection<G: IntoIterator<Item = Key> + 'static>(
        project: fn(&Arc<K>) -> Arc<V>,
        keys_of: fn(&K) -> G,
        queue: Option<&WorkQueue>,
    ) -> Self {
        Self {
            keys_of: Box::new(move |object: &K| keys_of(object).into_iter().collect()),
            project,
            groups: Groups {
                members: HashMap::new(),
                group_by_name: HashMap::new(),
            }
            .into(),
            pending_list: Mutex::default(),
            changes: queue.map(WorkQueue::sender),
            version: watch::Sender::default(),
        }
    }

    pub fn get(&self, group: &Key) -> Vec<Arc<V>> {
        self.groups
            .lock()
            .members
            .get(group)
            .map(|members| members.values().cloned().collect())
            .unwrap_or_default()
    }

    pub async fn wait_until_synced(&self) {
        let _ = self.version.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the watch has delivered the controller's own write, so that the next plan does not repeat
    /// it.
    pub async fn wait_for_write(&self, updated: &impl ResourceExt) {
        let mut observed = self.version.subscribe();
        let updated = resource_version(updated);
        let _ = tokio::time::timeout(
            WATCH_SYNC_TIMEOUT,
            observed.wait_for(|observed| *observed >= updated),
        )
        .await;
    }

    fn to_change(&self, name: &Arc<Key>, object: Option<&Arc<K>>) -> Change<V> {
        let grouped = object
            .map(|object| ((self.keys_of)(object), object))
            .filter(|(groups, _)| !groups.is_empty());
        (
            name.clone(),
            grouped.map(|(groups, object)| (groups, (self.project)(object))),
        )
    }

    /// Applies `changes` atomically.
    fn apply(&self, changes: impl IntoIterator<Item = Change<V>>, newest: Option<u64>) {
        let mut groups = self.groups.lock();
        let Groups {
            members,
            group_by_name,
        } = &mut *groups;
        let notify = |group: &Key| {
            self.changes
                .iter()
                .for_each(|queue| drop(queue.send(group.clone())))
        };
        for (name, entry) in changes {
            for group in group_by_name.remove(&name).unwrap_or_default() {
                if members
                    .get_mut(&group)
                    .is_some_and(|members| members.remove(&name).is_some() && members.is_empty())
                {
                    members.remove(&group);
                }
                notify(&group);
            }
            let Some((new, value)) = entry else { continue };
            let join = |group: Key| {
                notify(&group);
                let entry = members.entry(if group == *name {
                    name.clone()
                } else {
                    group.into()
                });
                let group = entry.key().clone();
                entry.or_default().insert(name.clone(), value.clone());
                group
            };
            let joined = new.into_iter().map(join).collect();
            group_by_name.insert(name, joined);
        }
        self.version
            .send_modify(|observed| *observed = (*observed).max(newest).or(Some(0)));
    }
}

/// Receives the watch events for objects of type `K`, regardless of the stored projection.
pub trait EventSink<K> {
    /// Each event contains the object's name, and the object unless it cannot be deserialized.
    fn handle_event(&self, event: &Event<(Arc<Key>, Option<Arc<K>>)>, newest: Option<u64>);
}

impl<K: 'static, V> EventSink<K> for Index<K, V> {
    fn handle_event(&self, event: &Event<(Arc<Key>, Option<Arc<K>>)>, newest: Option<u64>) {
        match event {
            Event::Init => self.pending_list.lock().clear(),
            Event::InitApply((name, object)) => self
                .pending_list
                .lock()
                .extend(Some(self.to_change(name, object.as_ref())).filter(|(_, entry)| entry.is_some())),
            Event::InitDone => {
                let existing = Vec::from_iter(
                    self.groups
                        .lock()
                        .group_by_name
                        .keys()
                        .map(|name| (name.clone(), None)),
                );
                self.apply(
                    existing
                        .into_iter()
                        .chain(std::mem::take(&mut *self.pending_list.lock())),
                    newest,
                );
            }
            Event::Apply((name, object)) => self.apply([self.to_change(name, object.as_ref())], newest),
            Event::Delete((name, _)) => self.apply([(name.clone(), None)], newest),
        }
    }
}

/// Updates `indexes` in order from one watch, and never returns. An object that cannot be deserialized is
/// skipped, because it would otherwise fail the list and block every other object.
pub async fn watch_into<K: Object>(
    client: &Client,
    config: watcher::Config,
    indexes: Vec<&dyn EventSink<K>>,
) {
    watch_trimmed_into(client, config, std::convert::identity, indexes).await
}

/// Like [`watch_into`], but the indexes share the result of `trim` for each object.
pub async fn watch_trimmed_into<K: Object>(
    client: &Client,
    config: watcher::Config,
    trim: fn(K) -> K,
    indexes: Vec<&dyn EventSink<K>>,
) {
    let mut events = watch_cluster(client, ApiResource::erase::<K>(&()), config);
    let mut newest = None;
    while let Some(event) = next_event(&mut events).await {
        let Ok(event) = try_map_event(event, |object: DynamicObject| {
            newest = newest.max(resource_version(&object));
            let name = name_key(&object).unwrap_or_default();
            let decoded = to_compact_json(object).and_then(|json| K::from_json(&json));
            let decoded = decoded.inspect_err(|error| log_invalid_object(&name, error));
            Ok::<_, Infallible>((Arc::new(name), decoded.ok().map(trim).map(Arc::new)))
        });
        indexes
            .iter()
            .for_each(|index| index.handle_event(&event, newest));
    }
}

fn watch_cluster(
    client: &Client,
    resource: ApiResource,
    config: watcher::Config,
) -> WatchStream<Event<DynamicObject>> {
    let events = UntypedApi::new(client.clone(), resource, None).watch(config.page_size(LIST_PAGE_SIZE));
    events.backoff(brood_api::connect::reconnect_backoff()).boxed()
}

/// Returns the next event, and logs the watch errors before it.
async fn next_event(events: &mut WatchStream<Event<DynamicObject>>) -> Option<Event<DynamicObject>> {
    loop {
        match events.next().await? {
            Ok(event) => return Some(event),
            Err(error) => tracing::warn!("watching: {}", brood_api::errors::format_error_chain(&error)),
        }
    }
}

fn log_invalid_object(name: &Key, error: &serde_json::Error) {
    tracing::warn!("ignoring {name:?}: {error}");
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn label_keys(object: &ConfigMap) -> Vec<Key> {
        object.labels().keys().map(|label| key(label)).collect()
    }

    fn key(name: &str) -> Key {
        (String::new(), name.into())
    }

    fn labelled(name: &str, label: &str) -> (Arc<Key>, Option<Arc<ConfigMap>>) {
        let mut object = ConfigMap::default();
        object.metadata.name = Some(name.into());
        object.labels_mut().insert(label.into(), String::new());
        (key(name).into(), Some(object.into()))
    }

    fn names_in(index: &Index<ConfigMap>, group: &str) -> Vec<String> {
        index
            .get(&key(group))
            .iter()
            .map(|object| object.name_any())
            .collect()
    }

    #[test]
    fn updated_object_moves_between_groups() {
        let index = Index::new(label_keys, None);
        index.handle_event(&Event::Apply(labelled("a", "old")), None);
        index.handle_event(&Event::Apply(labelled("a", "new")), None);
        assert_eq!(names_in(&index, "old"), [""; 0]);
        assert_eq!(names_in(&index, "new"), ["a"]);
    }

    #[test]
    fn relist_replaces_the_contents_only_when_it_completes() {
        let index = Index::new(label_keys, None);
        index.handle_event(&Event::Apply(labelled("deleted", "group")), None);
        index.handle_event(&Event::Init, None);
        index.handle_event(&Event::InitApply(labelled("listed", "group")), None);
        assert_eq!(names_in(&index, "group"), ["deleted"]);
        index.handle_event(&Event::InitDone, None);
        assert_eq!(names_in(&index, "group"), ["listed"]);
    }
}
