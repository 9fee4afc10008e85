//! A simulated user who operates one set and verifies its durability guarantees.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use brood_e2e::run_with_input;
use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};

use super::{
    NODES,
    model::{DataLoss, ExpectedCounter},
};
use crate::support::{TestCluster, build_set};

const SET: &str = "work";
const SAVED_SNAPSHOT: &str = "vk-default-work-0";
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub enum Action {
    /// Scaling up forks the main agent.
    Scale(usize),
    Suspend(bool),
    Checkpoint(String),
    /// The fields are the name of the undo checkpoint and the checkpoint to restore.
    RollBack(String, String),
    Drain(&'static str),
    Delete,
}

pub struct SimulatedUser<'a> {
    cluster: &'a TestCluster,
    /// The expected state of each member, indexed by slot.
    members: Vec<ExpectedCounter>,
    checkpoints: VecDeque<(String, Vec<ExpectedCounter>)>,
    is_suspended: bool,
    /// A logical clock that provides checkpoint names and counter values.
    clock: u64,
}

impl<'a> SimulatedUser<'a> {
    pub fn new(cluster: &'a TestCluster) -> Self {
        let mut user = Self {
            cluster,
            members: vec![ExpectedCounter::default()],
            checkpoints: [].into(),
            is_suspended: false,
            clock: 0,
        };
        user.create_set("brood.local/counter");
        user.finish_action(&Action::Scale(0), DataLoss::None);
        user.cluster.run(&format!("scale cs/{SET} --replicas=1"));
        user.finish_action(&Action::Scale(1), DataLoss::None);
        user
    }

    fn create_set(&self, image: &str) {
        self.cluster.apply(&build_set(
            SET,
            &json!({ "image": image, "resources": { "limits": { "memory": "128Mi" } } }),
        ));
    }

    /// Requests a random action without waiting for it.
    pub fn start_action(&mut self, rng: &mut StdRng) -> Action {
        let cluster = self.cluster;
        let name = format!("at-{}", self.clock);
        let choice = rng.random_range(0..12);
        let number = rng.random_range(0..12usize);
        let action = match choice {
            0..=4 if self.is_suspended => Action::Suspend(false),
            0..=2 => Action::Scale((self.members.len() + number % 3) % 4),
            3..=4 => Action::Suspend(true),
            5..=6 if !self.checkpoints.is_empty() => {
                Action::RollBack(name, self.checkpoints[number % self.checkpoints.len()].0.clone())
            }
            5..=8 => Action::Checkpoint(name),
            9..=10 => Action::Drain(NODES[number % 2]),
            _ => Action::Delete,
        };
        match &action {
            Action::Scale(replicas) => drop(cluster.run(&format!("scale cs/{SET} --replicas={replicas}"))),
            Action::Suspend(suspend) => {
                cluster.patch_set(SET, &json!({ "suspend": suspend, "hibernatePolicy": if number < 4 { "release" } else { "retain" } }))
            }
            Action::Checkpoint(name) => cluster.create_checkpoint(name, &json!({ "set": SET })),
            Action::RollBack(name, target) => cluster.create_checkpoint(name, &json!({ "set": SET, "rollBackTo": target })),
            Action::Drain(node) => {
                cluster.run(&format!("cordon {node}"));
                for pod in cluster.run(&format!("get pods --field-selector spec.nodeName={node} -o jsonpath={{.items[*].metadata.name}}")).split_whitespace() {
                    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod } });
                    let path = format!("/api/v1/namespaces/default/pods/{pod}/eviction");
                    run_with_input(&mut cluster.kubectl_command(&["create", "--raw", &path, "-f", "-"]), eviction.to_string().as_bytes()).unwrap();
                }
            }
            Action::Delete => drop(cluster.run(&format!("delete cs/{SET} --wait=false"))),
        }
        action
    }

    /// Waits for the action to complete, and then verifies and updates every counter.
    pub fn finish_action(&mut self, action: &Action, loss: DataLoss) {
        let cluster = self.cluster;
        self.clock += 1;
        self.members.iter_mut().for_each(|member| member.apply_loss(loss));
        match action {
            Action::Scale(replicas) => {
                let mut fork = self.members[0].after_fork();
                fork.apply_loss(loss);
                self.members.resize(replicas + 1, fork);
            }
            Action::Suspend(suspend) => self.is_suspended = *suspend,
            Action::Checkpoint(name) | Action::RollBack(name, _) => {
                self.finish_checkpoint(name, action, loss)
            }
            Action::Drain(node) => drop(cluster.run(&format!("uncordon {node}"))),
            Action::Delete => {
                self.wait_until("the set is deleted", || {
                    cluster.run("get cs,pods -o name").is_empty().then_some(())
                });
                let has_save = cluster
                    .run("get vmsnapshots --no-headers")
                    .lines()
                    .any(|row| row.contains(SAVED_SNAPSHOT) && row.contains("Saved"));
                assert!(has_save || self.members[0].is_unwritten(), "main was not saved");
                cluster.run("delete ckpt --all");
                self.members = vec![self.members[0].after_save()];
                self.checkpoints = [].into();
                self.is_suspended = false;
                self.create_set(if has_save {
                    SAVED_SNAPSHOT
                } else {
                    "brood.local/counter"
                });
            }
        }
        let counters = self.wait_until("the set has converged", || self.read_counters());
        if self.is_suspended {
            return self
                .members
                .iter_mut()
                .for_each(|member| *member = member.after_save());
        }
        for (slot, (address, process_id, count)) in counters.into_iter().enumerate() {
            assert!(
                self.members[slot].allows(&process_id, count),
                "slot {slot} has counter {count} in process {process_id}, expected {:?}",
                self.members[slot]
            );
            let updated = cluster
                .query_worker(&address, &format!("count {}", self.clock))
                .unwrap();
            assert!(
                updated.ends_with(&format!(" {process_id} {}", self.clock)),
                "{updated}"
            );
            self.members[slot].set_observed(&process_id, self.clock);
        }
    }

    /// Waits for a checkpoint. It may fail under a fault, but must then report a message.
    fn finish_checkpoint(&mut self, name: &str, action: &Action, loss: DataLoss) {
        let status = self.wait_until("the checkpoint has finished", || {
            Some(self.cluster.get(&format!("ckpt/{name}"))["status"].take())
                .filter(|status| status["phase"] == "Ready" || status["phase"] == "Failed")
        });
        if status["phase"] == "Failed" {
            let message = status["conditions"][0]["message"].as_str().unwrap();
            assert!(!message.is_empty());
            return eprintln!("  the checkpoint failed: {message}");
        }
        let current = Vec::from_iter(self.members.iter().map(ExpectedCounter::after_save));
        if let Action::RollBack(_, target) = action {
            self.members = self
                .checkpoints
                .iter()
                .find(|(name, _)| name == target)
                .unwrap()
                .1
                .clone();
            self.members.iter_mut().for_each(|member| member.apply_loss(loss));
        }
        self.checkpoints.push_back((name.into(), current));
        if self.checkpoints.len() > 3 {
            self.cluster.run(&format!(
                "delete ckpt/{}",
                self.checkpoints.pop_front().unwrap().0
            ));
        }
    }

    /// Returns each member's address, process ID and counter once the set has converged. The guests are
    /// queried because the status may predate a fault.
    fn read_counters(&self) -> Option<Vec<(String, String, u64)>> {
        let objects = self.cluster.get("cs,pods")["items"].take();
        let (set, pods) = objects.as_array()?.split_first()?;
        let is_current = set["status"]["observedGeneration"] == set["metadata"]["generation"];
        let is_terminating = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
        if !is_current
            || set["status"]["phase"] != if self.is_suspended { "Suspended" } else { "Running" }
            || pods.iter().any(is_terminating)
        {
            return None;
        }
        let read = |pod: &Value| {
            let address = pod["status"]["podIP"].as_str()?;
            let response = self
                .cluster
                .run_in_network(|| {
                    let timeout = Duration::from_secs(2);
                    let mut response = String::new();
                    let mut stream =
                        TcpStream::connect_timeout(&format!("{address}:7000").parse()?, timeout)?;
                    stream.set_read_timeout(Some(timeout))?;
                    stream.write_all(b"count\n")?;
                    stream.read_to_string(&mut response).map(|_| Ok(response))?
                })
                .ok()?;
            assert!(
                !response.starts_with("error"),
                "{}: {response}",
                pod["metadata"]["name"]
            );
            let [name, process_id, count] = Vec::from_iter(response.split(' ')).try_into().ok()?;
            (pod["metadata"]["name"] == name)
                .then(|| (address.into(), process_id.into(), count.parse().unwrap()))
        };
        let counters: Vec<_> = pods
            .iter()
            .filter(|_| !self.is_suspended)
            .map(read)
            .collect::<Option<_>>()?;
        assert!(self.is_suspended || counters.len() == self.members.len(), "{set}");
        Some(counters)
    }

    fn wait_until<T>(&self, description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(poll) = poll() {
                return poll;
            }
            let state = || self.cluster.run("get cs,ckpt,pods,vmsnapshots,nodes -o json");
            assert!(
                start.elapsed() < CONVERGENCE_TIMEOUT,
                "timed out waiting until {description}: {}",
                state()
            );
            std::thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_millis(150), Duration::from_secs(1)),
            );
        }
    }
}
