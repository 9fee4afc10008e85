//! Implements the `brood cni` commands. Progress is written to standard error.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use brood_api::client::{Api, Object};
use futures::{StreamExt, stream};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{ListParams, Patch},
    runtime::WatchStreamExt,
};
use serde_json::{Value, json};

use crate::{
    api::{
        ATTEMPT, CNIMigration, CNIMigrationSpec, CNINodeMigration, KEEP_OLD, NodeNetwork, Options, PAUSED,
        Phase, ROLLBACK, Stage, StepReason,
    },
    hosts::Inventory,
    preflight::{ClusterInfo, PreflightResult, list_paginated, run_preflight},
};

pub struct Commands(pub Client);

/// Displays one line for each node. On a terminal the lines are updated in place, and otherwise each change
/// is printed as a new line.
#[derive(Default)]
struct ProgressDisplay {
    all: MultiProgress,
    lines: BTreeMap<String, ProgressBar>,
}

/// Above this number of lines, a terminal shows only the nodes that are migrating or have failed.
const MAX_ROWS: usize = 20;

impl ProgressDisplay {
    fn set_line(&mut self, subject: &str, text: &str) {
        let is_first = self.lines.is_empty();
        let new = || {
            let line = self
                .all
                .add(ProgressBar::new(0).with_style(ProgressStyle::default_spinner()));
            // indicatif drops redraws that arrive in a burst, and each tick redraws every line.
            if is_first {
                line.enable_steady_tick(Duration::from_millis(200));
            }
            line
        };
        let line = self.lines.entry(subject.into()).or_insert_with(new);
        let text = format!("{subject:24} {text}");
        if self.all.is_hidden() && line.message() != text {
            eprintln!("  {text}");
        }
        line.set_message(text);
    }

    fn show_node(&mut self, node_migration: &CNINodeMigration) {
        let (name, Some(latest)) = (node_migration.name_any(), node_migration.conditions().last()) else {
            return;
        };
        self.set_line(
            &name,
            if latest.status == "True" {
                &latest.type_
            } else {
                &latest.message
            },
        );
        let is_idle = latest.status == "True" || latest.reason == StepReason::Waiting.as_ref();
        if is_idle && self.lines.len() > MAX_ROWS && !self.all.is_hidden() {
            self.lines
                .remove(&name)
                .iter()
                .for_each(|line| self.all.remove(line));
        }
    }
}

impl Commands {
    /// Fails if the NodeNetwork CRD is absent, because any CNIMigration then belongs to another product and
    /// must not be modified.
    pub async fn new(client: Client) -> Result<Self> {
        match Api::<NodeNetwork>::all(client.clone())
            .list_metadata(&ListParams::default().limit(1))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => bail!(
                "this cluster does not have Brood's CNI migration; `brood install` adds it, unless it is disabled or another product has installed CNIMigration"
            ),
            _ => Ok(Self(client)),
        }
    }

    fn api(&self) -> Api<CNIMigration> {
        Api::all(self.0.clone())
    }

    async fn list_all<K>(&self) -> Result<Vec<Arc<K>>>
    where
        K: Object,
    {
        let listed = list_paginated::<K>(&self.0, Default::default()).await;
        Ok(listed
            .with_context(|| format!("listing {}", K::plural(&())))?
            .into_iter()
            .map(Arc::new)
            .collect())
    }

    /// Runs the preflight checks without changing the cluster.
    pub async fn plan(
        &self,
        target: Option<&str>,
        annotations: &BTreeMap<String, String>,
    ) -> Result<PreflightResult> {
        let (nodes, networks, pods, migrations, cluster_info) = tokio::try_join!(
            self.list_all(),
            self.list_all(),
            self.list_all(),
            self.list_all(),
            ClusterInfo::collect(&self.0)
        )?;
        let inventory = Inventory {
            nodes,
            networks,
            pods,
        };
        let mut preflight = run_preflight(
            &inventory,
            &cluster_info,
            target,
            &Options::from_annotations(annotations),
            Timestamp::now(),
        );
        if let Some(unfinished) = crate::plan::find_current(&migrations) {
            let name = unfinished.name_any();
            let phase = unfinished.phase();
            preflight.blockers = vec![format!(
                "one migration runs at a time, and {name} is {phase:?}; wait for it to finish, or roll it back"
            )];
        }
        Ok(preflight)
    }

    pub async fn start(&self, target: &str, annotations: BTreeMap<String, String>) -> Result<CNIMigration> {
        let mut migration = CNIMigration::new(
            "",
            CNIMigrationSpec {
                target_cni: target.into(),
            },
        );
        migration.metadata.name = None;
        migration.metadata.generate_name = Some(format!("to-{target}-"));
        migration.metadata.annotations = Some(annotations);
        Ok(self.api().create(&Default::default(), &migration).await?)
    }

    /// Returns the unfinished migration, or otherwise the most recent one that was not rejected.
    pub async fn find_latest(&self) -> Result<CNIMigration> {
        let all = self.list_all::<CNIMigration>().await?;
        let sort_key = |item: &&CNIMigration| {
            let latest = item.status.as_ref().and_then(|status| {
                status
                    .conditions
                    .iter()
                    .map(|item| item.last_transition_time.0)
                    .max()
            });
            (item.phase() != Phase::Refused, item.creation_timestamp(), latest)
        };
        let latest = crate::plan::find_current(&all).or(all.iter().map(|item| &**item).max_by_key(sort_key));
        latest
            .cloned()
            .context("there is no migration; start one with `brood cni switch --to NAME`")
    }

    async fn find_unfinished(&self) -> Result<CNIMigration> {
        let migration = self.find_latest().await?;
        ensure!(
            !migration.is_finished(),
            "no migration is running; {} is {:?}",
            migration.name_any(),
            migration.phase()
        );
        Ok(migration)
    }

    async fn annotate(&self, migration: &CNIMigration, annotations: Value) -> Result<CNIMigration> {
        let change = json!({ "metadata": { "uid": migration.uid(), "annotations": annotations } });
        Ok(self
            .api()
            .patch(&migration.name_any(), &Default::default(), &Patch::Merge(change))
            .await?)
    }

    pub async fn pause(&self) -> Result<CNIMigration> {
        let migration = self.find_unfinished().await?;
        let is_moving = migration
            .migration_plan()
            .is_none_or(|migration_plan| migration_plan.stage == Stage::Moving);
        ensure!(
            is_moving,
            "{} is {:?}, which cannot be paused",
            migration.name_any(),
            migration.phase()
        );
        self.annotate(&migration, json!({ PAUSED: "true" })).await
    }

    /// Resumes the migration and retries failed steps. It waits until the status reflects that, because a
    /// subsequent `watch` would otherwise exit immediately.
    pub async fn resume(&self) -> Result<CNIMigration> {
        let migration = self.find_unfinished().await?;
        let errors = Options::from_annotations(migration.annotations()).errors;
        ensure!(errors.is_empty(), "{}", errors.join("; "));
        let migration = self
            .annotate(
                &migration,
                json!({ PAUSED: null, ATTEMPT: Timestamp::now().to_string() }),
            )
            .await?;
        self.watch_progress(&migration, |phase| {
            !matches!(phase, Phase::Paused | Phase::Failed)
        })
        .await
    }

    pub async fn roll_back(&self) -> Result<CNIMigration> {
        let is_cleaning_up = |migration: &CNIMigration| {
            migration
                .migration_plan()
                .is_some_and(|migration_plan| migration_plan.stage == Stage::CleaningUp)
        };
        let mut migration = self.find_latest().await?;
        if !is_cleaning_up(&migration) && !migration.is_finished() {
            migration = self.annotate(&migration, json!({ ROLLBACK: "true" })).await?;
        }
        let old = migration
            .migration_plan()
            .map_or("", |migration_plan| &migration_plan.source.name);
        ensure!(
            !is_cleaning_up(&migration),
            "the cleanup has removed {old}; to go back, run `brood cni switch --to {old}`"
        );
        self.watch_progress(&migration, |phase| phase == Phase::Refused)
            .await
    }

    /// Removes a retained old network and then deletes the finished migrations. Returns their names.
    pub async fn clean_up(&self) -> Result<Vec<String>> {
        if let Some(unfinished) = crate::plan::find_current(&self.list_all().await?) {
            let name = unfinished.name_any();
            let phase = unfinished.phase();
            let remedy = match phase {
                Phase::Failed | Phase::Paused => "run `brood cni resume` first",
                _ => "wait for it to progress, as `brood cni watch` shows",
            };
            ensure!(
                matches!(phase, Phase::AwaitingCleanup | Phase::CleaningUp),
                "{name} is {phase:?}: {}; {remedy}",
                unfinished.message()
            );
            let terminated = self
                .watch_progress(
                    &self.annotate(unfinished, json!({ KEEP_OLD: null })).await?,
                    |phase| phase == Phase::Failed,
                )
                .await?;
            ensure!(
                terminated.phase() == Phase::Succeeded,
                "{name} is {:?}: {}",
                terminated.phase(),
                terminated.message()
            );
        }
        let names = Vec::from_iter(
            self.list_all::<CNIMigration>()
                .await?
                .iter()
                .filter(|item| item.is_finished())
                .map(|item| item.name_any()),
        );
        for name in &names {
            self.api().delete(name, &Default::default()).await?;
        }
        Ok(names)
    }

    /// Displays each node's progress until the migration finishes or `should_stop` returns true for its
    /// phase.
    pub async fn watch_progress(
        &self,
        migration: &CNIMigration,
        should_stop: impl Fn(Phase) -> bool,
    ) -> Result<CNIMigration> {
        enum Change {
            Migration(Option<Box<CNIMigration>>),
            NodeMigration(Box<CNINodeMigration>),
        }
        let name = migration.name_any();
        let uid = migration.uid().unwrap_or_default();
        let versions = self.api().watch_object(&name).default_backoff();
        let node_migrations = Api::all(self.0.clone())
            .watch(Default::default())
            .default_backoff()
            .applied_objects();
        let mut changes = stream::select(
            versions
                .map(|version| version.map(|version| Change::Migration(version.map(Box::new))))
                .boxed(),
            node_migrations
                .map(|node_migration| {
                    node_migration.map(|node_migration| Change::NodeMigration(Box::new(node_migration)))
                })
                .boxed(),
        );
        let mut display = ProgressDisplay::default();
        display.set_line(
            &name,
            &format!("{:?}: {}", migration.phase(), migration.message()),
        );
        loop {
            match changes.next().await.context("the watch has ended")? {
                Err(error) => display.set_line(&name, &brood_api::errors::format_error_chain(&error)),
                Ok(Change::NodeMigration(node_migration))
                    if node_migration
                        .owner_references()
                        .iter()
                        .any(|owner| owner.uid == uid) =>
                {
                    display.show_node(&node_migration)
                }
                Ok(Change::NodeMigration(_)) => {}
                Ok(Change::Migration(Some(current))) if current.uid() == migration.uid() => {
                    display.set_line(&name, &format!("{:?}: {}", current.phase(), current.message()));
                    if current.is_finished() || should_stop(current.phase()) {
                        let node_migrations = self.list_all::<CNINodeMigration>().await?;
                        let owned = node_migrations.iter().filter(|node_migration| {
                            node_migration
                                .owner_references()
                                .iter()
                                .any(|owner| owner.uid == uid)
                        });
                        owned.for_each(|node_migration| display.show_node(node_migration));
                        display.lines.values().for_each(ProgressBar::abandon);
                        return Ok(*current);
                    }
                }
                Ok(Change::Migration(_)) => bail!("{name} has been deleted"),
            }
        }
    }
}
