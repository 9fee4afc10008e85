//! A guest process with per-session flow control, so that a slow reader does not block other sessions.

use std::{io, sync::Arc};

use brood_protocol::{
    Control, Event, FLOW_CONTROL_WINDOW, MAIN_SESSION, MAX_DATA_SIZE, Process, SessionId, ToGuest,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Channel, Error, Result, channel::SessionRouter};

pub struct Session {
    input: SessionInput,
    events: mpsc::UnboundedReceiver<(Event, OwnedSemaphorePermit)>,
    unacknowledged_bytes: usize,
}

#[derive(Clone)]
pub struct SessionInput {
    channel: Channel,
    id: SessionId,
    credit: Arc<Semaphore>,
}

impl Channel {
    pub fn spawn(&self, process: Process) -> Result<Session> {
        let id = self.allocate_session_id();
        self.open_session(id, Some(ToGuest::Spawn(id, process)))
    }

    pub fn connect(&self, port: u16) -> Result<Session> {
        let id = self.allocate_session_id();
        self.open_session(id, Some(ToGuest::Connect(id, port)))
    }

    /// Starts the guest's main process or, if `process` is `None`, attaches to the one in the snapshot.
    pub fn open_main_session(&self, process: Option<Process>) -> Result<Session> {
        self.open_session(
            MAIN_SESSION,
            process.map(|process| ToGuest::Spawn(MAIN_SESSION, process)),
        )
    }

    /// Attaches to the host key session. Call this before resuming a full OS that has a new identity.
    pub fn open_host_key_session(&self) -> Result<Session> {
        self.open_session(brood_protocol::HOST_KEY_SESSION, None)
    }

    fn open_session(&self, id: SessionId, open_message: Option<ToGuest>) -> Result<Session> {
        let (sender, events) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(FLOW_CONTROL_WINDOW));
        self.add_session(id, SessionRouter::new(sender, credit.clone()))?;
        let input = SessionInput {
            channel: self.clone(),
            id,
            credit,
        };
        let session = Session {
            input,
            events,
            unacknowledged_bytes: 0,
        };
        open_message.map_or(Ok(()), |message| self.send(&message))?;
        Ok(session)
    }
}

impl Session {
    pub fn input(&self) -> SessionInput {
        self.input.clone()
    }

    /// Returns the next event. The final event is `Exited` or `Failed`.
    pub async fn next(&mut self) -> Event {
        let Some((event, permit)) = self.events.recv().await else {
            return Event::Failed("the VM has stopped or hibernated".into());
        };
        self.unacknowledged_bytes += permit.num_permits();
        drop(permit);
        if self.unacknowledged_bytes >= FLOW_CONTROL_WINDOW / 4 {
            // If the channel is closed, the next call reports it.
            let _ = self
                .input
                .send_control(Control::Credit(std::mem::take(&mut self.unacknowledged_bytes)));
        }
        event
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.input.channel.remove_session(self.input.id) && !self.events.is_closed() {
            let _ = self.input.send_control(Control::Detach);
        }
    }
}

impl SessionInput {
    /// Sends a control message. Input waits for flow control credit.
    pub async fn send(&self, control: Control) -> Result<()> {
        let Control::Input(data) = control else {
            return self.send_control(control);
        };
        for part in data.chunks(MAX_DATA_SIZE) {
            let length = part.len().try_into().map_err(io::Error::other)?;
            self.credit
                .acquire_many(length)
                .await
                .map_err(|_| Error::ChannelClosed)?
                .forget();
            self.send_control(Control::Input(part.to_vec()))?;
        }
        Ok(())
    }

    fn send_control(&self, control: Control) -> Result<()> {
        self.channel.send(&ToGuest::Session(self.id, control))
    }
}
