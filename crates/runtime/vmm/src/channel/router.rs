//! Delivers a session's events from the channel.

use std::{io, sync::Arc};

use brood_protocol::{Event, FLOW_CONTROL_WINDOW};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// Delivers a session's events from the channel, and enforces its flow control window.
pub(crate) struct SessionRouter {
    events: Option<mpsc::UnboundedSender<(Event, OwnedSemaphorePermit)>>,
    output_credit: Arc<Semaphore>,
    input_credit: Arc<Semaphore>,
    is_connected: bool,
}

impl SessionRouter {
    pub fn new(
        events: mpsc::UnboundedSender<(Event, OwnedSemaphorePermit)>,
        input_credit: Arc<Semaphore>,
    ) -> Self {
        let output_credit = Semaphore::new(FLOW_CONTROL_WINDOW).into();
        Self {
            events: Some(events),
            output_credit,
            input_credit,
            is_connected: false,
        }
    }

    pub fn deliver(&mut self, event: Event) -> io::Result<()> {
        let violation = || io::Error::new(io::ErrorKind::InvalidData, "the guest violated flow control");
        let (sender, length) = match &event {
            Event::Credit(bytes) => {
                self.input_credit
                    .add_permits((FLOW_CONTROL_WINDOW - self.input_credit.available_permits()).min(*bytes));
                return Ok(());
            }
            Event::Stdout(data) | Event::Stderr(data) if data.is_empty() => return Err(violation()),
            Event::Stdout(data) | Event::Stderr(data) => (self.events.clone(), data.len()),
            Event::Connected if std::mem::replace(&mut self.is_connected, true) => return Err(violation()),
            Event::Connected => (self.events.clone(), 0),
            Event::Exited(_) | Event::Failed(_) => (self.events.take(), 0),
        };
        let length = length.try_into().map_err(|_| violation())?;
        let permit = self
            .output_credit
            .clone()
            .try_acquire_many_owned(length)
            .map_err(|_| violation())?;
        if let Some(sender) = sender {
            let _ = sender.send((event, permit));
        }
        Ok(())
    }
}

impl Drop for SessionRouter {
    fn drop(&mut self) {
        self.input_credit.close();
    }
}
