//! The host side of the channel to `brood-guest`. The guest is untrusted: a message that violates the
//! protocol or its limits closes the channel.

mod router;

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use brood_protocol::{
    Decoder, GuestInfo, GuestInit, MAIN_SESSION, MAX_DATA_SIZE, MAX_FRAME_TO_GUEST, MAX_FRAME_TO_HOST, Mount,
    SessionId, ToGuest, ToHost,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::OwnedReadHalf},
    sync::{mpsc, watch},
    time::Instant,
};

pub(crate) use self::router::SessionRouter;
use crate::{Error, Result, Throttle};

const MAX_SESSIONS: usize = 1024;
const BYTES_PER_SECOND: u32 = 1 << 30;
/// The fixed cost that each message adds to the byte rate, which limits a guest to 65,536 messages a second.
const MESSAGE_COST: usize = 16 << 10;
const MAX_CLOCK_LAG: Duration = Duration::from_secs(1);
const CLOCK_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Channel {
    state: Arc<Mutex<State>>,
    status: watch::Receiver<ChannelStatus>,
}

struct State {
    frame_sender: mpsc::UnboundedSender<Vec<u8>>,
    /// Session messages are buffered here while the guest is frozen.
    pending_frames: Option<Vec<u8>>,
    /// The number of requests sent. The guest responds to them in order.
    request_count: u64,
    /// This is `None` once the channel has closed.
    connection: Option<Connection>,
    last_session: SessionId,
}

struct Connection {
    sessions: HashMap<SessionId, SessionRouter>,
    decoder: Decoder,
    status_sender: watch::Sender<ChannelStatus>,
}

/// One execution of the guest agent. Under an image's own init system, the agent can exit and restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AgentInstance {
    pub version: u32,
    generation: u64,
}

#[derive(Default)]
pub(crate) struct ChannelStatus {
    pub agent: Option<AgentInstance>,
    /// The number of agent instances that have exited.
    generation: u64,
    response_count: u64,
    /// The error message, if the last response was `Rejected`.
    rejection: Option<String>,
    /// The time of the last heartbeat or resume. It is `None` while the guest is frozen.
    pub last_heartbeat_at: Option<Instant>,
    pub has_heartbeat: bool,
    pub info: Arc<GuestInfo>,
}

impl Channel {
    /// Creates a channel to a frozen guest, which is the state after both a boot and a restore. `version` is
    /// the agent's protocol version if the guest is being restored.
    pub fn new(stream: std::os::unix::net::UnixStream, version: Option<u32>) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let (reader, mut writer) = UnixStream::from_std(stream)?.into_split();
        let (frame_sender, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let agent = version.map(|version| AgentInstance {
            version,
            generation: 0,
        });
        let (status_sender, status) = watch::channel(ChannelStatus {
            agent,
            ..ChannelStatus::default()
        });
        let connection = Some(Connection {
            sessions: HashMap::new(),
            decoder: Decoder::new(MAX_FRAME_TO_HOST),
            status_sender,
        });
        let state = Arc::new(Mutex::new(State {
            frame_sender,
            pending_frames: Some(vec![]),
            request_count: 0,
            connection,
            last_session: MAIN_SESSION,
        }));
        let shared = state.clone();
        tokio::spawn(async move {
            let send = async {
                while let Some(frame) = frames.recv().await {
                    writer.write_all(&frame).await?;
                }
                Ok(())
            };
            let result = tokio::select! { sent = send => sent, received = receive_messages(reader, &shared) => received };
            if let Err(error) = result
                && error.kind() == io::ErrorKind::InvalidData
            {
                tracing::warn!(%error, "closing the guest channel after a protocol violation");
            }
            shared.lock().connection = None;
        });
        Ok(Self { state, status })
    }

    pub fn agent(&self) -> Option<AgentInstance> {
        self.status.borrow().agent
    }

    /// Waits until the current agent instance differs from `known`, and returns it.
    pub async fn wait_for_agent_change(&self, known: Option<AgentInstance>) -> Result<Option<AgentInstance>> {
        let mut status = self.status.clone();
        Ok(status
            .wait_for(|status| status.agent != known)
            .await
            .map_err(|_| Error::ChannelClosed)?
            .agent)
    }

    /// Resets the protocol state after the guest closes the port, so that a restarted agent starts cleanly.
    pub fn reset_agent(&self) {
        let state = &mut *self.state.lock();
        if let Some(connection) = state.connection.as_mut().filter(|_| self.agent().is_some()) {
            state.pending_frames = Some(vec![]);
            state.request_count = 0;
            connection.sessions = HashMap::new();
            connection.decoder = Decoder::new(MAX_FRAME_TO_HOST);
            connection.status_sender.send_modify(|status| {
                *status = ChannelStatus {
                    generation: status.generation + 1,
                    ..ChannelStatus::default()
                }
            });
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<ChannelStatus> {
        self.status.clone()
    }

    fn update_status(&self, change: impl FnOnce(&mut ChannelStatus)) {
        if let Some(connection) = &self.state.lock().connection {
            connection.status_sender.send_modify(change);
        }
    }

    pub async fn wait_closed(&self) {
        let _ = self.status.clone().wait_for(|_| false).await;
    }

    pub async fn set_hosts(&self, hosts: String) -> Result<()> {
        self.request(ToGuest::SetHosts(hosts)).await
    }

    pub async fn flush(&self) -> Result<()> {
        self.request(ToGuest::Flush).await
    }

    pub async fn enter_root(&self) -> Result<()> {
        self.request(ToGuest::EnterRoot).await
    }

    pub async fn freeze(&self) -> Result<()> {
        self.request(ToGuest::Freeze).await?;
        self.update_status(|status| status.last_heartbeat_at = None);
        Ok(())
    }

    pub async fn initialize(&self, init: GuestInit) -> Result<()> {
        self.request(ToGuest::Initialize(init)).await
    }

    pub async fn mount(&self, mounts: Vec<Mount>) -> Result<()> {
        self.request(ToGuest::Mount(mounts)).await
    }

    pub async fn prewarm(&self) -> Result<()> {
        self.request(ToGuest::Prewarm).await
    }

    /// Sets the guest's clock and thaws it. The request is repeated if the timestamp became stale, which
    /// happens when the guest blocks on a registry fetch.
    pub async fn resume(&self) -> Result<()> {
        for _ in 0..CLOCK_ATTEMPTS {
            let sent_at = Instant::now();
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let unix_nanos = now.as_nanos().try_into().map_err(io::Error::other)?;
            self.request(ToGuest::Resume { unix_nanos }).await?;
            if sent_at.elapsed() < MAX_CLOCK_LAG {
                break;
            }
        }
        self.update_status(|status| status.last_heartbeat_at = Some(Instant::now()));
        Ok(())
    }

    async fn request(&self, message: ToGuest) -> Result<()> {
        let mut frames = encode(&message)?;
        let (generation, sequence_number) = {
            let mut state = self.state.lock();
            match message {
                ToGuest::Resume { .. } => frames.extend(state.pending_frames.take().unwrap_or_default()),
                ToGuest::Freeze => drop(state.pending_frames.get_or_insert_default()),
                _ => {}
            }
            state
                .frame_sender
                .send(frames)
                .map_err(|_| Error::ChannelClosed)?;
            state.request_count += 1;
            (self.status.borrow().generation, state.request_count)
        };
        let mut status = self.status.clone();
        let status = status
            .wait_for(|status| status.response_count >= sequence_number || status.generation != generation)
            .await
            .map_err(|_| Error::ChannelClosed)?;
        if status.generation != generation {
            return Err(Error::AgentExited);
        }
        status
            .rejection
            .clone()
            .map_or(Ok(()), |message| Err(Error::Rejected(message)))
    }

    pub(crate) fn add_session(&self, id: SessionId, router: SessionRouter) -> Result<()> {
        let mut state = self.state.lock();
        let sessions = &mut state.connection.as_mut().ok_or(Error::ChannelClosed)?.sessions;
        if sessions.len() >= MAX_SESSIONS {
            let message = format!("the VM has reached the limit of {MAX_SESSIONS} open streams; close some");
            return Err(io::Error::other(message).into());
        }
        sessions.insert(id, router);
        Ok(())
    }

    pub(crate) fn allocate_session_id(&self) -> SessionId {
        let mut state = self.state.lock();
        state.last_session = state.last_session.wrapping_add(1).max(MAIN_SESSION + 1);
        state.last_session
    }

    /// Removes a session, and returns whether it was still registered.
    pub(crate) fn remove_session(&self, id: SessionId) -> bool {
        self.state
            .lock()
            .connection
            .as_mut()
            .and_then(|connection| connection.sessions.remove(&id))
            .is_some()
    }

    pub(crate) fn send(&self, message: &ToGuest) -> Result<()> {
        let frame = encode(message)?;
        let mut state = self.state.lock();
        match &mut state.pending_frames {
            Some(pending_frames) => pending_frames.extend(frame),
            None => state.frame_sender.send(frame).map_err(|_| Error::ChannelClosed)?,
        }
        Ok(())
    }
}

fn encode(message: &ToGuest) -> io::Result<Vec<u8>> {
    let frame = Some(brood_protocol::encode(message)?).filter(|frame| frame.len() <= MAX_FRAME_TO_GUEST);
    frame.ok_or_else(|| {
        io::Error::other(format!(
            "a command, or the total of a pod's volumes, must not exceed {} MiB",
            MAX_FRAME_TO_GUEST >> 20
        ))
    })
}

async fn receive_messages(mut reader: OwnedReadHalf, state: &Mutex<State>) -> io::Result<()> {
    let mut buffer = vec![0; MAX_DATA_SIZE];
    let mut throttle = Throttle::new(BYTES_PER_SECOND);
    loop {
        let length = reader.read(&mut buffer).await?;
        let messages = match &mut state.lock().connection {
            Some(connection) if length > 0 => connection.decode_messages(&buffer[..length])?,
            _ => return Ok(()),
        };
        throttle.consume(length + messages.max(1) * MESSAGE_COST).await;
    }
}

impl Connection {
    /// Handles every complete message in `bytes`, and returns their count.
    fn decode_messages(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.decoder.buffer().extend_from_slice(bytes);
        let mut count = 0;
        while let Some(message) = self.decoder.next_message()? {
            count += 1;
            match message {
                ToHost::Session(id, event) => self
                    .sessions
                    .get_mut(&id)
                    .map_or(Ok(()), |router| router.deliver(event))?,
                other => {
                    let mut result = Ok(());
                    self.status_sender
                        .send_modify(|status| result = status.apply_message(other));
                    result.map_err(|violation| io::Error::new(io::ErrorKind::InvalidData, violation))?;
                }
            }
        }
        Ok(count)
    }
}

impl ChannelStatus {
    fn apply_message(&mut self, message: ToHost) -> Result<(), &'static str> {
        match message {
            // The agent repeats `Hello` until the host responds.
            ToHost::Hello { version } => {
                self.agent = self.agent.or(Some(AgentInstance {
                    version: version.max(1),
                    generation: self.generation,
                }))
            }
            ToHost::Done => {
                self.response_count += 1;
                self.rejection = None;
            }
            ToHost::Rejected(message) => {
                self.response_count += 1;
                self.rejection = Some(message);
            }
            ToHost::Heartbeat => {
                self.has_heartbeat = true;
                self.last_heartbeat_at = Some(Instant::now());
            }
            ToHost::Info(key, value) => drop(Arc::make_mut(&mut self.info).set(&key, &value)?),
            ToHost::Session(..) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
