//! Watches the pods that are bound to this node, and runs one task for each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use brood_api::client::Api;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Node, pod, retry_forever};

#[derive(Default)]
pub struct Pods {
    /// The keys are pod UIDs. Dropping a sender notifies the task that its pod was deleted.
    tasks: Mutex<HashMap<String, watch::Sender<Arc<Pod>>>>,
    /// The token is cancelled when the initial list completes.
    pub synced: CancellationToken,
}

impl Pods {
    pub fn get(&self, uid: &str) -> Option<Arc<Pod>> {
        Some(self.tasks.lock().get(uid)?.borrow().clone())
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<Pod>> {
        let is_match = |pod: &Arc<Pod>| {
            pod.metadata.name.as_deref() == Some(name) && pod.metadata.namespace.as_deref() == Some(namespace)
        };
        self.tasks
            .lock()
            .values()
            .map(|pod| pod.borrow().clone())
            .find(is_match)
    }
}

pub async fn watch_pods(node: &Arc<Node>) {
    let existing = retry_forever("listing VMs", || async { Ok(node.supervisor.list_vms().await?) }).await;
    let mut unclaimed: HashMap<_, _> = existing.into_iter().map(|vm| (vm.pod.uid.clone(), vm)).collect();
    let mut listed = HashSet::new();

    let config = watcher::Config::default().fields(&format!("spec.nodeName={}", node.config.name));
    let mut events = Api::<Pod>::all(node.client.clone())
        .watch(config)
        .backoff(brood_api::connect::reconnect_backoff())
        .boxed();
    while let Some(event) = events.next().await {
        let mut pods = node.pods.tasks.lock();
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                let uid = pod.uid().unwrap_or_default();
                let pod = Arc::new(pod);
                listed.insert(uid.clone());
                match pods.get(&uid) {
                    Some(task) => drop(task.send_replace(pod)),
                    None => {
                        let (sender, receiver) = watch::channel(pod);
                        tokio::spawn(pod::run(node.clone(), receiver, unclaimed.remove(&uid)));
                        pods.insert(uid, sender);
                    }
                }
            }
            Ok(Event::Delete(pod)) => {
                let uid = pod.uid().unwrap_or_default();
                listed.remove(&uid);
                pods.remove(&uid);
            }
            Ok(Event::InitDone) => {
                pods.retain(|uid, _| listed.contains(uid));
                node.pods.synced.cancel();
                for (uid, vm_spec) in unclaimed.drain() {
                    let node = node.clone();
                    tokio::spawn(async move { pod::tear_down_vm(&node, &uid, Some(vm_spec)).await });
                }
            }
            Err(error) => tracing::warn!(%error, "watching pods"),
        }
    }
}
