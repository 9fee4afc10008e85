//! Watches the `/etc/hosts` entries of a set, with one shared watch for all of its members on this node.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use brood_api::{client::Api, names};
use brood_controller_runtime::backoff::Backoff;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const WATCH_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(10));

#[derive(Default)]
pub struct Peers(Mutex<HashMap<(String, String), Weak<HostsWatch>>>);

/// The watch is cancelled when this value is dropped.
pub struct HostsWatch {
    /// The entries for `/etc/hosts`, or `None` until they have been received.
    pub hosts: watch::Receiver<Option<String>>,
    _watch: AbortOnDropHandle<()>,
}

impl Peers {
    pub fn subscribe(&self, client: &Client, namespace: String, config_map: String) -> Arc<HostsWatch> {
        let mut watches = self.0.lock();
        watches.retain(|_, hosts_watch| hosts_watch.strong_count() > 0);
        let api = Api::namespaced(client.clone(), &namespace);
        let entry = watches.entry((namespace, config_map.clone())).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let (sender, hosts) = watch::channel(None);
            let hosts_watch = Arc::new(HostsWatch {
                hosts,
                _watch: AbortOnDropHandle::new(tokio::spawn(forward_hosts(api, config_map, sender))),
            });
            *entry = Arc::downgrade(&hosts_watch);
            hosts_watch
        })
    }
}

async fn forward_hosts(api: Api<ConfigMap>, name: String, hosts: watch::Sender<Option<String>>) {
    let mut versions = api.watch_object(&name).boxed();
    let mut delays = WATCH_BACKOFF.start();
    while let Some(version) = versions.next().await {
        match version {
            Ok(map) => {
                hosts.send_replace(map.and_then(|map| map.data?.remove(names::HOSTS_KEY)));
                delays.reset();
            }
            // The watch is briefly forbidden until the node authorizer has observed the pod's binding.
            Err(_) => tokio::time::sleep(delays.next_delay()).await,
        }
    }
}
