//! A fake Tekton controller. It runs each task of a PipelineRun as a plain pod with sequential steps, and
//! writes the TaskRuns and statuses that Tekton would.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, Process, run_with_input};

/// Reconciles the PipelineRuns in `namespace` while `operation` runs. Their CRD need not exist yet.
pub fn with_fake_tekton<T>(cluster: &Cluster, namespace: &str, operation: impl FnOnce() -> T) -> Result<T> {
    let script = r#""$0" wait --for=create crd/pipelineruns.tekton.dev --timeout=1h >/dev/null &&
        until "$0" get pipelineruns.v1.tekton.dev >/dev/null 2>&1; do sleep 0.5; done &&
        exec "$0" get pipelineruns.v1.tekton.dev --namespace "$1" --watch -o name"#;
    let mut watch = std::process::Command::new("sh");
    let mut watch = watch
        .args(["-c", script])
        .arg(cluster.path().join("bin/kubectl"))
        .arg(namespace)
        .stdout(Stdio::piped())
        .spawn()?;
    let names = BufReader::new(watch.stdout.take().context("kubectl has no stdout pipe")?)
        .lines()
        .map_while(Result::ok);
    /// Stops the watch even if `operation` panics.
    struct KillOnDrop(std::process::Child);
    impl Drop for KillOnDrop {
        fn drop(&mut self) {
            Process(self.0.id().cast_signed())
                .children()
                .into_iter()
                .for_each(|child| drop(child.kill()));
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
    let controller = FakeTektonController { cluster, namespace };
    Ok(std::thread::scope(|scope| {
        scope.spawn(|| {
            names.for_each(|name| {
                controller
                    .reconcile(&name)
                    .unwrap_or_else(|error| eprintln!("{name}: {error:#}"))
            })
        });
        let _guard = KillOnDrop(watch);
        operation()
    }))
}

struct FakeTektonController<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
}

fn json_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn json_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn substitute(value: &Value, variables: &[(String, String)]) -> Result<Value> {
    let replace = |json: String, (name, value): &(String, String)| {
        json.replace(&format!("$({name})"), json!(value).to_string().trim_matches('"'))
    };
    Ok(serde_json::from_str(
        &variables.iter().fold(value.to_string(), replace),
    )?)
}

fn collect_params(list: &Value, key: &str) -> Vec<(String, String)> {
    let provided = json_array(list).iter().filter(|param| param[key].is_string());
    provided
        .map(|param| {
            (
                format!("params.{}", json_str(&param["name"])),
                json_str(&param[key]).into(),
            )
        })
        .collect()
}

fn build_conditions(has_succeeded: bool, message: &str) -> Value {
    let (status, reason) = if has_succeeded {
        ("True", "Succeeded")
    } else {
        ("False", "Failed")
    };
    json!([{ "type": "Succeeded", "status": status, "reason": reason, "message": message }])
}

impl FakeTektonController<'_> {
    fn kubectl(&self, arguments: &[&str], input: &Value) -> Result<Value> {
        let mut kubectl = self.cluster.kubectl_command(arguments);
        let response = run_with_input(
            kubectl.args(["--namespace", self.namespace, "-o", "json"]),
            input.to_string().as_bytes(),
        )?;
        Ok(serde_json::from_str(&response)?)
    }

    fn set_status(&self, object: &str, status: &Value) -> Result<()> {
        let patch = json!({ "status": status }).to_string();
        self.kubectl(
            &[
                "patch",
                object,
                "--subresource=status",
                "--type=merge",
                "--patch",
                &patch,
            ],
            &Value::Null,
        )
        .map(drop)
    }

    fn reconcile(&self, name: &str) -> Result<()> {
        let run = self.kubectl(&["get", name], &Value::Null)?;
        if !run["status"].is_null() {
            return Ok(());
        }
        let pipeline = self.kubectl(
            &[
                "get",
                "pipelines.v1.tekton.dev",
                json_str(&run["spec"]["pipelineRef"]["name"]),
            ],
            &Value::Null,
        )?;
        let mut variables = [
            collect_params(&run["spec"]["params"], "value"),
            collect_params(&pipeline["spec"]["params"], "default"),
        ]
        .concat();
        let mut status = json!({ "startTime": run["metadata"]["creationTimestamp"], "conditions": build_conditions(true, "All tasks have completed") });
        for task in json_array(&pipeline["spec"]["tasks"]) {
            let terminated = self.run_task(&run, task, &variables)?;
            let task_name = json_str(&task["name"]);
            status["completionTime"] = terminated["finishedAt"].clone();
            if terminated["exitCode"] != 0 {
                status["conditions"] = build_conditions(false, &format!("The task {task_name} has failed"));
                break;
            }
            variables.push((
                format!("tasks.{task_name}.results.out"),
                json_str(&terminated["message"]).into(),
            ));
        }
        self.set_status(name, &status)
    }

    /// Runs a task and returns the termination state of its last step, whose message is the task's result.
    fn run_task(&self, run: &Value, task: &Value, variables: &[(String, String)]) -> Result<Value> {
        let run_name = json_str(&run["metadata"]["name"]);
        let template = &run["spec"]["taskRunTemplate"];
        let name = format!("{run_name}-{}", json_str(&task["name"]));
        let mut task_variables = collect_params(&substitute(&task["params"], variables)?, "value");
        task_variables.push(("results.out.path".into(), "/dev/termination-log".into()));
        let spec = substitute(&task["taskSpec"], &task_variables)?;
        let mut steps = json_array(&spec["steps"]).to_vec();
        for step in &mut steps {
            let script = step
                .as_object_mut()
                .and_then(|step| step.remove("script"))
                .context("a step has no script")?;
            step["command"] = json!(["sh", "-c", json_str(&script).replace('$', "$$")]);
        }
        let mut pod = template["podTemplate"].clone();
        pod["containers"] = json!([steps.pop()]);
        pod["initContainers"] = steps.into();
        pod["volumes"] = spec["volumes"].clone();
        pod["restartPolicy"] = "Never".into();
        pod["serviceAccountName"] = template["serviceAccountName"].clone();
        // Host aliases replace cluster DNS, which the test cluster lacks.
        let alias = |service: &Value| {
            let name = format!(
                "{}.{}.svc",
                json_str(&service["metadata"]["name"]),
                json_str(&service["metadata"]["namespace"])
            );
            json!({ "ip": service["spec"]["clusterIP"], "hostnames": [name] })
        };
        pod["hostAliases"] =
            json_array(&self.kubectl(&["get", "services", "--all-namespaces"], &Value::Null)?["items"])
                .iter()
                .map(alias)
                .collect();
        let metadata = json!({ "name": name, "labels": { "tekton.dev/pipelineRun": run_name, "tekton.dev/pipelineTask": task["name"] } });
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": metadata, "spec": { "taskSpec": spec } },
            { "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod },
        ] });
        run_with_input(
            &mut self
                .cluster
                .kubectl_command(&["create", "--namespace", self.namespace, "-f", "-"]),
            list.to_string().as_bytes(),
        )?;

        let mut watch = self.cluster.watch_command(&format!("pod/{name}"), "json", 200);
        let mut watch = watch
            .args(["--namespace", self.namespace])
            .stdout(Stdio::piped())
            .spawn()?;
        let updates = serde_json::Deserializer::from_reader(BufReader::new(
            watch.stdout.take().context("kubectl has no stdout pipe")?,
        ))
        .into_iter();
        let terminated_steps = |pod: &Value| {
            let statuses = ["initContainerStatuses", "containerStatuses"]
                .iter()
                .flat_map(|key| json_array(&pod["status"][key]));
            let terminated = statuses.filter(|step| step["state"]["terminated"].is_object());
            Vec::from_iter(
                terminated
                    .map(|step| json!({ "name": step["name"], "terminated": step["state"]["terminated"] })),
            )
        };
        let is_finished = |pod: &Value| {
            terminated_steps(pod).len() == json_array(&spec["steps"]).len()
                || pod["status"]["phase"] == "Failed"
        };
        let pod = updates.map_while(Result::ok).find(is_finished);
        watch.kill().and_then(|()| watch.wait())?;
        let pod = pod.context("the pod did not terminate")?;
        let steps = terminated_steps(&pod);
        let terminated = steps.last().context("no step has run")?["terminated"].clone();
        let status = json!({
            "podName": name,
            "startTime": pod["metadata"]["creationTimestamp"],
            "completionTime": terminated["finishedAt"],
            "steps": steps,
            "conditions": build_conditions(terminated["exitCode"] == 0, ""),
        });
        self.set_status(&format!("taskruns.v1.tekton.dev/{name}"), &status)
            .map(|()| terminated)
    }
}
