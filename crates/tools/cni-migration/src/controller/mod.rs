//! The CNIMigration controller, which runs the planner on the watch caches and executes the plan.

mod execute;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use brood_controller_runtime::{
    backoff::Backoff,
    executor::execute_all,
    index::{Index, watch_into},
    queue::{Key, WorkQueue},
};
use futures::future::LocalBoxFuture;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{Client, CustomResourceExt, Resource, ResourceExt, runtime::watcher};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    api::{CNIMigration, CNINodeMigration, CNIProvider, NodeNetwork, Options},
    hosts::Inventory,
    plan::{self, PlanInput},
    preflight::{self, ClusterInfo},
};

/// The status of a PodDisruptionBudget lags behind its pods and is not watched.
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The result is cached because every pod change triggers a reconcile and collecting it takes many requests.
const CLUSTER_INFO_TTL: Duration = Duration::from_secs(2);

pub(crate) struct Controller {
    pub client: Client,
    /// This client does not retry, because retrying a rejected eviction would block all other writes.
    pub no_retry_client: Client,
    pub migrations: Index<CNIMigration>,
    pub node_migrations: Index<CNINodeMigration>,
    pub networks: Index<NodeNetwork>,
    pub nodes: Index<Node>,
    /// The pod cache exists only during a migration, after the initial list.
    pub pods: RefCell<Option<Rc<Index<Pod>>>>,
    needs_pods: watch::Sender<bool>,
    cluster_info: RefCell<Option<(Instant, ClusterInfo)>>,
    available_since: Cell<Timestamp>,
    rejection: Cell<Option<String>>,
}

/// Creates an index with a single key, because the whole cluster is planned at once.
fn single_key_index<K: Resource + 'static>(queue: &WorkQueue) -> Index<K> {
    Index::new(|_| Some(Key::default()), Some(queue))
}

pub fn run(config: kube::Config) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(serve(config))
}

async fn serve(mut config: kube::Config) -> Result<()> {
    let client = brood_api::connect::create_client(config.clone())?;
    let queue = WorkQueue::default();
    for definition in [CNIMigration::crd_name(), CNIProvider::crd_name()] {
        brood_controller_runtime::manifests::wait_for_crd(&client, definition).await;
    }
    Backoff::RECONCILE
        .retry_forever("applying the built-in CNIProviders", || {
            crate::install::apply_builtin_providers(&client)
        })
        .await;
    config.default_retry = false;
    let controller = &Controller {
        client: client.clone(),
        no_retry_client: config.try_into()?,
        migrations: single_key_index(&queue),
        node_migrations: single_key_index(&queue),
        networks: single_key_index(&queue),
        nodes: single_key_index(&queue),
        pods: RefCell::default(),
        needs_pods: watch::Sender::default(),
        cluster_info: RefCell::default(),
        available_since: Timestamp::now().into(),
        rejection: Cell::default(),
    };
    let all = watcher::Config::default;
    let trigger = queue.sender();
    let reconcile = async {
        tokio::join!(
            controller.migrations.wait_until_synced(),
            controller.node_migrations.wait_until_synced(),
            controller.networks.wait_until_synced(),
            controller.nodes.wait_until_synced()
        );
        queue
            .serve_with_metrics("migrations", |_| controller.reconcile())
            .await;
    };
    tokio::join!(
        watch_into(&client, all(), vec![&controller.migrations]),
        watch_into(&client, all(), vec![&controller.node_migrations]),
        watch_into(&client, all(), vec![&controller.networks]),
        watch_into(&client, all(), vec![&controller.nodes]),
        controller.watch_pods_on_demand(&trigger),
        reconcile,
    );
    Ok(())
}

impl Controller {
    async fn reconcile(&self) -> Result<Option<Duration>> {
        let all = Key::default();
        let migrations = self.migrations.get(&all);
        let node_migrations = self.node_migrations.get(&all);
        let current = plan::find_current(&migrations);
        self.needs_pods.send_if_modified(|is_needed| {
            std::mem::replace(is_needed, current.is_some()) != current.is_some()
        });
        let unstarted = current.filter(|current| current.migration_plan().is_none());
        let cluster_info = match unstarted {
            Some(_) => Some(self.get_cluster_info().await),
            None => self.cluster_info.take().and(None),
        };
        let pods = self.pods.borrow().as_ref().map(|pods| pods.get(&all));
        if current.is_some() && pods.is_none() {
            return Ok(None);
        }
        let inventory = Inventory {
            nodes: self.nodes.get(&all),
            networks: self.networks.get(&all),
            pods: pods.unwrap_or_default(),
        };
        let now = Timestamp::now();
        let preflight = unstarted
            .zip(cluster_info)
            .map(|(migration, cluster_info)| match cluster_info {
                Ok(cluster_info) => preflight::run_preflight(
                    &inventory,
                    &cluster_info,
                    Some(&migration.spec.target_cni),
                    &Options::from_annotations(migration.annotations()),
                    now,
                ),
                Err(error) => preflight::PreflightResult {
                    blockers: vec![brood_api::errors::format_error_chain(&*error)],
                    ..Default::default()
                },
            });
        let migrations = &migrations;
        let node_migrations = &node_migrations;
        let available_since = self.available_since.get();
        let plan = plan::plan(&PlanInput {
            inventory: &inventory,
            migrations,
            node_migrations,
            preflight: preflight.as_ref(),
            now,
            available_since,
            rejection: self.rejection.take().as_deref(),
        });
        let mut requeue_after = plan.requeue_after;
        for error in execute_all(plan.actions, |action| self.execute_action(action))
            .await
            .0
        {
            match &error {
                // The conflicting write triggers another reconcile through the watch.
                kube::Error::Api(status) if status.code == 404 || status.code == 409 => continue,
                kube::Error::Api(status) if status.code == 429 => {}
                kube::Error::Api(status) if status.code <= 500 => {
                    tracing::warn!("migrating: {}", status.message);
                    self.rejection.set(Some(status.message.clone()));
                }
                _ => {
                    tracing::warn!("migrating: {}", brood_api::errors::format_error_chain(&error));
                    self.available_since.set(Timestamp::now());
                }
            }
            requeue_after = Some(EVICTION_RETRY_INTERVAL);
        }
        Ok(requeue_after)
    }

    async fn get_cluster_info(&self) -> Result<ClusterInfo> {
        if let Some((_, cluster_info)) = self
            .cluster_info
            .borrow()
            .as_ref()
            .filter(|(collected_at, _)| collected_at.elapsed() < CLUSTER_INFO_TTL)
        {
            return Ok(cluster_info.clone());
        }
        let cluster_info = ClusterInfo::collect(&self.client).await?;
        self.cluster_info
            .replace(Some((Instant::now(), cluster_info.clone())));
        Ok(cluster_info)
    }

    /// Watches pods only during a migration, because caching every pod in the cluster is expensive. It never
    /// returns.
    async fn watch_pods_on_demand(&self, trigger: &mpsc::UnboundedSender<Key>) {
        let mut is_needed = self.needs_pods.subscribe();
        while is_needed.wait_for(|is_needed| *is_needed).await.is_ok() {
            let changes = WorkQueue::default();
            let pods = Rc::new(single_key_index::<Pod>(&changes));
            let forward = |key| std::future::ready(trigger.send(key).map(|()| None).map_err(Into::into));
            let publish = async {
                pods.wait_until_synced().await;
                self.pods.replace(Some(pods.clone()));
                drop(trigger.send(Key::default()));
                drop(is_needed.wait_for(|is_needed| !is_needed).await);
            };
            tokio::select! {
                () = watch_into(&self.client, watcher::Config::default(), vec![&*pods]) => {}
                () = changes.serve(forward) => {}
                () = publish => {}
            }
            self.pods.take();
        }
    }
}
