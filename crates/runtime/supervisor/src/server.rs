//! Serves the supervisor's socket, and relays the streams of each request.

use std::{collections::HashMap, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use anyhow::Result;
use brood_protocol::{Control, Event, MAX_DATA_SIZE};
use brood_supervisor_api::{
    HostInfo, Receiver, RpcError, Sender, VmSpec, VmStatus,
    rpc::{self, IncomingRequest, Request},
};
use brood_vmm::{GuestHealth, HealthMonitor, Session, Throttle};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
};
use tokio_util::sync::CancellationToken;

use crate::{handle::VmHandle, host::run_blocking, manager::VmManager};

/// Health updates are rate-limited, because each may cause a write to the API server.
const HEALTH_UPDATES_PER_SECOND: u32 = 10;

/// Listens on the socket. The returned future completes after a successful `Stop` request.
pub fn serve(run_dir: &Path, manager: Arc<VmManager>) -> Result<impl Future<Output = ()> + use<>> {
    let path = rpc::get_socket_path(run_dir);
    if path.exists() {
        fs_err::remove_file(&path)?;
    }
    let listener = UnixListener::bind(&path)?;
    fs_err::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    let stopped = CancellationToken::new();
    Ok(async move {
        while let Some(accepted) = stopped.run_until_cancelled(listener.accept()).await {
            let Ok((stream, _)) =
                accepted.inspect_err(|error| tracing::warn!(%error, "failed to accept a connection"))
            else {
                // No event signals that file descriptors are available again.
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                continue;
            };
            let manager = manager.clone();
            let stopped = stopped.clone();
            tokio::spawn(async move {
                if let Err(error) = handle_connection(stream, &manager, &stopped).await {
                    tracing::debug!("connection ended with an error: {error:#}");
                }
            });
        }
    })
}

async fn handle_connection(
    stream: UnixStream,
    manager: &VmManager,
    stopped: &CancellationToken,
) -> Result<()> {
    anyhow::ensure!(stream.peer_cred()?.uid() == 0, "the caller is not root");
    let IncomingRequest {
        request,
        sender,
        mut receiver,
    } = rpc::accept(stream).await?;
    let host = &manager.runtime.host;
    let track_activity = |id, is_probe| manager.get(id).ok().map(|vm| vm.track_activity(is_probe));
    let _activity = match &request {
        Request::Exec { id, exec } => track_activity(id, exec.is_probe),
        Request::Connect { id, .. } => track_activity(id, false),
        Request::Dial { id, .. } => track_activity(id, true),
        _ => None,
    };
    match request {
        Request::Handshake { .. } => {
            send_response::<()>(sender, Err(anyhow::anyhow!("duplicate handshake"))).await
        }
        Request::Describe => {
            let fetched_bytes = host
                .list_remotes()
                .iter()
                .map(|remote| remote.fetched_bytes())
                .sum();
            let info = HostInfo {
                platform: host.platform.clone(),
                kvm_error: host.kvm_error.clone(),
                fetched_bytes,
                cgroup_error: host.cgroups.as_ref().err().cloned(),
                disk: host.store.get_disk_space().ok(),
                tenants: manager.list().iter().map(|vm| vm.spec().tenant.clone()).collect(),
            };
            send_response(sender, Ok(info)).await
        }
        Request::List => {
            send_response(
                sender,
                Ok(Vec::from_iter(manager.list().iter().map(|vm| vm.spec()))),
            )
            .await
        }
        Request::Remove { id } => {
            manager.remove(&id).await;
            send_response(sender, Ok(())).await
        }
        Request::Manage(spec) => {
            let (sender, handle) = accept_stream(sender, manager.apply_spec(*spec)).await?;
            manage_vm(manager, &handle, sender, receiver.retype()).await
        }
        Request::Exec { id, exec } => {
            let (sender, session) =
                accept_stream(sender, async { manager.get(&id)?.exec(exec).await }.await).await?;
            relay_session(session, sender, receiver.retype()).await
        }
        Request::Connect { id, port } => {
            match async { manager.get(&id)?.connect(port).await }.await.transpose() {
                Some(session) => {
                    let (sender, session) = accept_stream(sender, session).await?;
                    relay_session(session, sender, receiver.retype()).await
                }
                None => {
                    relay_tcp(
                        async { manager.get(&id)?.dial(None, port).await },
                        sender,
                        receiver.retype(),
                    )
                    .await
                }
            }
        }
        Request::Dial { id, host, port } => {
            relay_tcp(
                async { manager.get(&id)?.dial(host, port).await },
                sender,
                receiver.retype(),
            )
            .await
        }
        Request::WatchHealth { id, enable_heartbeat } => {
            let (sender, monitor) = accept_stream(
                sender,
                async { manager.get(&id)?.open_health_monitor(enable_heartbeat).await }.await,
            )
            .await?;
            let mut receiver = receiver.retype::<Control>();
            tokio::select! { result = stream_health(monitor, sender) => result, _ = receiver.next() => Ok(()) }
        }
        Request::IsStalled { id } => send_response(sender, manager.get(&id).map(|vm| vm.is_stalled())).await,
        Request::Usage => {
            let vms = manager.list();
            let usage = |vm: &Arc<VmHandle>| Some((vm.spec().pod.uid.clone(), vm.read_usage()?));
            send_response(
                sender,
                run_blocking(move || anyhow::Ok(vms.iter().filter_map(usage).collect::<HashMap<_, _>>()))
                    .await,
            )
            .await
        }
        Request::ListOrphanedPushes => send_response(sender, manager.list_orphaned_pushes().await).await,
        Request::WaitForOrphanedPushes => tokio::select! {
            () = host.push_journal.changed.notified() => send_response(sender, Ok(())).await,
            // A disconnected caller must not consume the notification meant for the next caller.
            _ = receiver.next() => Ok(()),
        },
        Request::AcknowledgePush(entry) => send_response(sender, host.push_journal.delete(&entry)).await,
        Request::Metrics => send_response(sender, host.metrics.encode()).await,
        Request::Log { id, query } => {
            let (mut sender, handle) = accept_stream(
                sender,
                manager
                    .get(&id)
                    .and_then(|vm| vm.log.validate_query(query).map(|()| vm)),
            )
            .await?;
            let inbound = forward_controls(receiver.retype(), |control| handle.send_input(control));
            tokio::select! { result = handle.log.read(query, &mut sender) => result, result = inbound => result }
        }
        Request::Stop => {
            let result = manager.stop().await;
            let _stop_after_replying = result.is_ok().then(|| stopped.clone().drop_guard());
            let response = result.map_err(|error| format!("{error:#}"));
            Ok(sender.retype::<Result<(), String>>().send(&response).await?)
        }
    }
}

async fn send_response<T: Serialize + DeserializeOwned>(
    sender: Sender<Request>,
    response: Result<T>,
) -> Result<()> {
    Ok(sender
        .retype::<Result<T, RpcError>>()
        .send(&response.map_err(|error| to_rpc_error(&error)))
        .await?)
}

fn to_rpc_error(error: &anyhow::Error) -> RpcError {
    error
        .downcast_ref()
        .cloned()
        .unwrap_or_else(|| RpcError::Failed(format!("{error:#}")))
}

/// Sends the response that accepts or rejects a streaming request.
async fn accept_stream<T, S>(sender: Sender<Request>, result: Result<T>) -> Result<(Sender<S>, T)> {
    let mut sender = sender.retype::<Result<(), RpcError>>();
    sender
        .send(&result.as_ref().map(drop).map_err(to_rpc_error))
        .await?;
    Ok((sender.retype(), result?))
}

async fn manage_vm(
    manager: &VmManager,
    handle: &VmHandle,
    mut statuses: Sender<VmStatus>,
    mut specs: Receiver<VmSpec>,
) -> Result<()> {
    let report = async {
        let mut view = handle.watch();
        let mut reported = None;
        loop {
            let status = view.borrow_and_update().status.clone();
            if reported.as_ref() != Some(&status) {
                statuses.send(reported.insert(status)).await?;
            }
            view.changed().await?;
        }
    };
    let receive_specs = async {
        while let Some(spec) = specs.next().await? {
            manager.apply_spec(spec)?;
        }
        Ok(())
    };
    tokio::select! { result = report => result, result = receive_specs => result }
}

async fn forward_controls<F: Future<Output = ()>>(
    mut controls: Receiver<Control>,
    handle_control: impl Fn(Control) -> F,
) -> Result<()> {
    while let Some(control) = controls.next().await? {
        handle_control(control).await;
    }
    Ok(())
}

async fn stream_health(mut monitor: HealthMonitor, mut sender: Sender<GuestHealth>) -> Result<()> {
    let mut sent = None;
    let mut throttle = Throttle::new(HEALTH_UPDATES_PER_SECOND);
    loop {
        let (health, degrades_at) = monitor.read();
        if sent.as_ref() != Some(&health) {
            sender.send(sent.insert(health)).await?;
            throttle.consume(1).await;
        }
        if !monitor.wait_for_change(degrades_at).await {
            return Ok(());
        }
    }
}

/// Relays a TCP connection with the same events as an agent session.
async fn relay_tcp(
    dial: impl Future<Output = Result<TcpStream>>,
    sender: Sender<Request>,
    mut controls: Receiver<Control>,
) -> Result<()> {
    // A client sends nothing before the response, so any read result means that it disconnected.
    let connection = tokio::select! { connection = dial => connection, _ = controls.next() => return Ok(()) };
    let (mut events, mut stream) = accept_stream::<_, Event>(sender, connection).await?;
    let (mut reader, mut writer) = stream.split();
    let inbound = async {
        while let Some(control) = controls.next().await? {
            match control {
                Control::Input(data) => writer.write_all(&data).await?,
                _ => writer.shutdown().await?,
            }
        }
        Ok(())
    };
    let outbound = async {
        events.send(&Event::Connected).await?;
        loop {
            let mut data = Vec::with_capacity(MAX_DATA_SIZE);
            if reader.read_buf(&mut data).await? == 0 {
                return Ok(events.send(&Event::Exited(0)).await?);
            }
            events.send(&Event::Stdout(data)).await?;
        }
    };
    tokio::select! { result = inbound => result, result = outbound => result }
}

async fn relay_session(
    mut session: Session,
    mut events: Sender<Event>,
    controls: Receiver<Control>,
) -> Result<()> {
    let input = session.input();
    // If the guest has exited, the final event reports it.
    let inbound = forward_controls(controls, |control| async { drop(input.send(control).await) });
    let outbound = async {
        loop {
            let event = session.next().await;
            events.send(&event).await?;
            if matches!(event, Event::Exited(_) | Event::Failed(_)) {
                return Ok(());
            }
        }
    };
    tokio::select! { result = inbound => result, result = outbound => result }
}
