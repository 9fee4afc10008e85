//! The client side of the supervisor's socket.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use brood_protocol::{Control, Event};
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::UnixStream;

use super::{
    ExecRequest, HostInfo, LogEntry, LogQuery, PROTOCOL_VERSION, Receiver, Request, RpcError, Sender, Usage,
    wire,
};
use crate::{GuestHealth, PushJournalEntry, VmSpec, VmStatus};

type Result<T, E = RpcError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
}

impl Client {
    pub fn new(run_dir: &Path) -> Self {
        Self {
            socket: super::get_socket_path(run_dir),
        }
    }

    pub async fn get_host_info(&self) -> Result<HostInfo> {
        self.call(Request::Describe).await
    }

    pub async fn list_vms(&self) -> Result<Vec<VmSpec>> {
        self.call(Request::List).await
    }

    /// Creates or updates a VM, and streams further specs and its statuses. Closing the streams does not
    /// affect the VM.
    pub async fn manage_vm(&self, spec: VmSpec) -> Result<(Sender<VmSpec>, Receiver<VmStatus>)> {
        self.open_stream(Request::Manage(spec.into())).await
    }

    pub async fn remove_vm(&self, id: &str) -> Result<()> {
        self.call(Request::Remove { id: id.into() }).await
    }

    /// Starts a process in the guest, and streams its input and output.
    pub async fn exec(&self, id: &str, exec: ExecRequest) -> Result<(Sender<Control>, Receiver<Event>)> {
        self.open_stream(Request::Exec { id: id.into(), exec }).await
    }

    /// Opens a TCP connection to a guest port, including one that listens only on loopback.
    pub async fn connect(&self, id: &str, port: u16) -> Result<(Sender<Control>, Receiver<Event>)> {
        self.open_stream(Request::Connect { id: id.into(), port }).await
    }

    /// Opens a probe connection from the pod's network namespace to `host`, or by default to the guest.
    pub async fn dial(
        &self,
        id: &str,
        host: Option<&str>,
        port: u16,
    ) -> Result<(Sender<Control>, Receiver<Event>)> {
        self.open_stream(Request::Dial {
            id: id.into(),
            host: host.map(Into::into),
            port,
        })
        .await
    }

    /// Streams the guest's health until the sender is dropped. The heartbeat stays gray unless it is enabled.
    pub async fn watch_health(
        &self,
        id: &str,
        enable_heartbeat: bool,
    ) -> Result<(Sender<Control>, Receiver<GuestHealth>)> {
        self.open_stream(Request::WatchHealth {
            id: id.into(),
            enable_heartbeat,
        })
        .await
    }

    /// Returns whether the supervisor is delaying the guest, by a pause or by pending I/O.
    pub async fn is_stalled(&self, id: &str) -> Result<bool> {
        self.call(Request::IsStalled { id: id.into() }).await
    }

    /// Returns the resource usage of each running VM, keyed by ID.
    pub async fn get_usage(&self) -> Result<HashMap<String, Usage>> {
        self.call(Request::Usage).await
    }

    /// Lists the pushed manifests that no VM status reports or will report.
    pub async fn list_orphaned_pushes(&self) -> Result<Vec<PushJournalEntry>> {
        self.call(Request::ListOrphanedPushes).await
    }

    /// Waits until [`Self::list_orphaned_pushes`] may have new entries.
    pub async fn wait_for_orphaned_pushes(&self) -> Result<()> {
        self.call(Request::WaitForOrphanedPushes).await
    }

    /// Deletes a journal entry whose manifest has a VMSnapshot.
    pub async fn acknowledge_push(&self, entry: PushJournalEntry) -> Result<()> {
        self.call(Request::AcknowledgePush(entry)).await
    }

    /// Returns the metrics as OpenMetrics text.
    pub async fn get_metrics(&self) -> Result<String> {
        self.call(Request::Metrics).await
    }

    /// Streams the command's log, and sends input to the command, until the sender is dropped.
    pub async fn read_log(&self, id: &str, query: LogQuery) -> Result<(Sender<Control>, Receiver<LogEntry>)> {
        self.open_stream(Request::Log { id: id.into(), query }).await
    }

    /// Hibernates every VM to the local disk and stops the supervisor. On failure all VMs keep running.
    pub async fn stop(&self) -> Result<()> {
        let (mut sender, mut receiver) =
            wire::split::<Request, Result<(), String>>(self.open_socket().await?);
        sender.send(&Request::Stop).await?;
        receiver
            .next()
            .await?
            .ok_or(RpcError::ConnectionClosed)?
            .map_err(RpcError::Failed)
    }

    async fn open_socket(&self) -> Result<UnixStream> {
        UnixStream::connect(&self.socket)
            .await
            .map_err(|error| RpcError::Unreachable {
                socket: self.socket.clone(),
                message: error.to_string(),
            })
    }

    async fn open_stream<S, R>(&self, request: Request) -> Result<(Sender<S>, Receiver<R>)> {
        self.send_request(request)
            .await
            .map(|((), sender, receiver)| (sender, receiver))
    }

    async fn call<T: Serialize + DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.send_request::<T, (), ()>(request).await?.0)
    }

    async fn send_request<T: Serialize + DeserializeOwned, S, R>(
        &self,
        request: Request,
    ) -> Result<(T, Sender<S>, Receiver<R>)> {
        let (mut sender, mut receiver) = wire::split::<Request, Result<T>>(self.open_socket().await?);
        sender
            .feed(&Request::Handshake {
                version: PROTOCOL_VERSION,
            })
            .await?;
        sender.send(&request).await?;
        let response = receiver.next().await?.ok_or(RpcError::ConnectionClosed)??;
        Ok((response, sender.retype(), receiver.retype()))
    }
}
