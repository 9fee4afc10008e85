//! Two workers exchange a counter over one TCP connection.
//!
//! Each message carries a timestamp and a digest of all previous messages. Two workers that were restored
//! from inconsistent snapshots therefore report a mismatch or stall, as does a worker that receives a packet
//! from before a rollback.

use std::{
    io::{Error, Read, Result, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use crate::mix;

const PORT: u16 = 7001;

/// The number of messages exchanged so far, and the error that ended the exchange.
type ExchangeState = (u64, Option<String>);

#[derive(Clone, Default)]
pub struct Exchange(Arc<(Mutex<ExchangeState>, Condvar)>);

impl Exchange {
    pub fn serve(&self, peer: Option<Ipv4Addr>) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))?;
        let exchange = self.clone();
        std::thread::spawn(move || {
            let stream = peer.map_or_else(
                || Ok(listener.accept()?.0),
                |peer| TcpStream::connect((peer, PORT)),
            );
            let error = stream
                .and_then(|stream| exchange.run(stream, peer.is_some()))
                .err();
            exchange.update(|state| state.1 = error.map(|error| error.to_string()));
        });
        Ok(())
    }

    fn update(&self, change: impl FnOnce(&mut ExchangeState)) {
        if let Ok(mut state) = self.0.0.lock() {
            change(&mut state);
        }
        self.0.1.notify_all();
    }

    fn run(&self, mut stream: TcpStream, is_initiator: bool) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut digest = 0;
        for count in 0u64.. {
            let time = if count.is_multiple_of(2) == is_initiator {
                std::thread::sleep(Duration::from_millis(2));
                let time = UNIX_EPOCH.elapsed().map_err(Error::other)?.subsec_nanos().into();
                stream.write_all([count, digest, time].map(u64::to_le_bytes).as_flattened())?;
                time
            } else {
                let mut message = [[0; 8]; 3];
                stream.read_exact(message.as_flattened_mut())?;
                let [peer_count, peer_digest, time] = message.map(u64::from_le_bytes);
                if (peer_count, peer_digest) != (count, digest) {
                    return Err(Error::other(format!(
                        "the local counter {count} or its digest does not match the peer's {peer_count}"
                    )));
                }
                time
            };
            digest = mix(digest ^ time);
            self.update(|state| state.0 = count);
        }
        Ok(())
    }

    pub fn wait_for_progress(&self) -> Result<u64> {
        let poisoned = || Error::other("the exchange thread panicked");
        let state = self.0.0.lock().map_err(|_| poisoned())?;
        let target_count = state.0 + 6;
        let waited = self
            .0
            .1
            .wait_timeout_while(state, Duration::from_secs(30), |state| {
                state.0 < target_count && state.1.is_none()
            });
        match &*waited.map_err(|_| poisoned())?.0 {
            (count, None) if *count >= target_count => Ok(*count),
            (count, error) => Err(Error::other(
                error
                    .clone()
                    .unwrap_or(format!("the exchange stalled at {count}")),
            )),
        }
    }
}
