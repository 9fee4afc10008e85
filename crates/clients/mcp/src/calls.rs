//! Executes each tool call and builds its result.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use brood_api::{checkpoint::Checkpoint, hibernation::Desire};
use brood_client::{CapturedOutput, NewAgent, NewSet, Session};
use serde_json::{Value, json};

use crate::tools::{Call, Encoding, MAX_FORKS, MAX_OUTPUT_BYTES, MAX_TIMEOUT_SECONDS};

pub async fn execute_call(call: Call, session: &Session) -> Result<Value> {
    Ok(match call {
        Call::Create {
            name,
            image,
            from_checkpoint,
            cpu,
            memory,
            storage,
            idle_timeout,
            ttl,
            snapshot_policy,
        } => {
            let agent = NewAgent {
                image,
                cpu,
                memory,
                storage,
                ..NewAgent::default()
            };
            let from_checkpoint = from_checkpoint.as_deref().map(Into::into);
            let new = NewSet {
                from_checkpoint,
                agent,
                snapshot_policy,
                pool: None,
                idle_timeout,
                ttl,
            };
            let status = session.create_set(&name, &new).await?.status.unwrap_or_default();
            let agents = status.agents.iter().map(|agent| &agent.member);
            let members = agents.chain(status.toolboxes.iter().map(|toolbox| &toolbox.member));
            let vms = members
                .map(|member| &member.pod_name)
                .filter(|pod| !pod.is_empty());
            json!({ "set": *name, "vms": Vec::from_iter(vms) })
        }
        Call::List {} => {
            let listing = session.list(false).await?;
            json!({ "sets": listing.rows, "checkpoints": Vec::from_iter(listing.checkpoints.iter().map(summarize_checkpoint)) })
        }
        Call::Exec {
            vm,
            command,
            directory,
            timeout_seconds,
            max_output_bytes,
        } => {
            let timeout = Duration::from_secs(validate_range(
                "timeout_seconds",
                timeout_seconds,
                MAX_TIMEOUT_SECONDS,
            )?);
            let limit = validate_range("max_output_bytes", max_output_bytes, MAX_OUTPUT_BYTES)?;
            let CapturedOutput {
                exit_code,
                stdout,
                stderr,
            } = session
                .run_shell(&vm, &command, directory.as_deref().unwrap_or("."), timeout, limit)
                .await?;
            json!({
                "exit_code": exit_code, "timed_out": exit_code.is_none(),
                "stdout": stdout.text(), "stdout_bytes": stdout.length(),
                "stderr": stderr.text(), "stderr_bytes": stderr.length(),
                "truncated": stdout.omitted_bytes() + stderr.omitted_bytes() > 0,
            })
        }
        Call::ReadFile {
            vm,
            path,
            offset,
            limit,
            encoding,
        } => {
            let part = session.read_file(&vm, &path, offset, limit).await?;
            let (content, encoding, length) = match part.text().filter(|_| encoding == Encoding::Text) {
                Some(text) => (text.into(), Encoding::Text, text.len()),
                None => (
                    BASE64_STANDARD.encode(&part.data),
                    Encoding::Base64,
                    part.data.len(),
                ),
            };
            let next = part.has_more.then(|| offset.saturating_add(length as u64));
            json!({ "content": content, "encoding": encoding, "size": part.size, "next_offset": next })
        }
        Call::WriteFile {
            vm,
            path,
            content,
            encoding,
        } => {
            let content = match encoding {
                Encoding::Text => content.into_bytes(),
                Encoding::Base64 => {
                    let unwrapped = String::from_iter(content.split_ascii_whitespace());
                    BASE64_STANDARD
                        .decode(unwrapped)
                        .context("the content is not base64")?
                }
            };
            session.write_file(&vm, &path, &content).await?;
            json!({ "path": path, "size": content.len() })
        }
        Call::Fork { set, count } => {
            json!({ "vms": session.fork(&set, validate_range("count", count, MAX_FORKS)?).await?.1 })
        }
        Call::Checkpoint { set, name } => {
            summarize_checkpoint(&session.create_checkpoint(&set, name.as_deref()).await?)
        }
        Call::Rollback { set, checkpoint } => json!(session.roll_back(&set, checkpoint.as_deref()).await?),
        Call::Hibernate { name } => {
            session.set_desire(&name, Desire::Hibernate).await?;
            json!({ "name": *name, "state": "Hibernated" })
        }
        Call::Wake { name } => {
            session.set_desire(&name, Desire::Wake).await?;
            json!({ "name": *name, "state": "Running" })
        }
        Call::Delete { set } => json!({ "deleted": *set, "saved": session.remove(&set).await? }),
        Call::DeleteCheckpoint { name } => {
            session.remove_checkpoint(&name).await?;
            json!({ "deleted": *name })
        }
    })
}

fn validate_range<T: PartialOrd + Display + From<u8>>(name: &str, value: T, maximum: T) -> Result<T> {
    ensure!(
        T::from(1) <= value && value <= maximum,
        "{name} is 1 to {maximum}, not {value}"
    );
    Ok(value)
}

fn summarize_checkpoint(checkpoint: &Checkpoint) -> Value {
    let status = checkpoint.status.clone().unwrap_or_default();
    json!({
        "name": checkpoint.metadata.name, "set": checkpoint.spec.set, "phase": status.phase,
        "parent": status.parent, "vms": status.members.len(), "taken_at": status.taken_at,
    })
}
