//! The protocol on the supervisor's Unix socket.
//!
//! A connection carries one request in length-prefixed frames: a handshake, the [`Request`], its `Result`, and
//! then the request's streams, if it has any. The client sends the first two frames together, so the
//! handshake costs no round trip. `Stop` has no handshake and its error is a plain string, so that any release
//! can stop any other.

mod client;
mod error;
mod messages;
mod wire;

use std::path::{Path, PathBuf};

pub use client::Client;
pub use error::RpcError;
pub use messages::{ExecRequest, HostInfo, LogEntry, LogQuery, Request, Usage};
use tokio::net::UnixStream;
pub use wire::{Message, Receiver, Sender};

/// Incremented on every incompatible change to a message.
pub const PROTOCOL_VERSION: u32 = 1;

pub fn get_socket_path(run_dir: &Path) -> PathBuf {
    run_dir.join("supervisor.sock")
}

/// A request that has passed the handshake, and the connection on which to respond.
pub struct IncomingRequest {
    pub request: Request,
    pub sender: Sender<Request>,
    pub receiver: Receiver<Request>,
}

/// Performs the server side of the handshake. A client of another version is sent the error too.
pub async fn accept(stream: UnixStream) -> Result<IncomingRequest, RpcError> {
    let (sender, mut receiver) = wire::split::<Request, Request>(stream);
    let client_version = match receiver.next().await?.ok_or(RpcError::ConnectionClosed)? {
        Request::Stop => {
            return Ok(IncomingRequest {
                request: Request::Stop,
                sender,
                receiver,
            });
        }
        Request::Handshake { version } => version,
        _ => 0,
    };
    if client_version != PROTOCOL_VERSION {
        let error = RpcError::VersionMismatch {
            client: client_version,
            server: PROTOCOL_VERSION,
        };
        sender
            .retype::<Result<(), RpcError>>()
            .send(&Err(error.clone()))
            .await?;
        return Err(error);
    }
    let request = receiver.next().await?.ok_or(RpcError::ConnectionClosed)?;
    Ok(IncomingRequest {
        request,
        sender,
        receiver,
    })
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn client_receives_a_typed_error() {
        let directory = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(get_socket_path(directory.path())).unwrap();
        let server = async {
            let incoming = accept(listener.accept().await.unwrap().0).await.unwrap();
            assert!(matches!(incoming.request, Request::IsStalled { id } if id == "vm"));
            incoming
                .sender
                .retype::<Result<(), RpcError>>()
                .send(&Err(RpcError::VmNotFound))
                .await
                .unwrap();
        };
        let client = Client::new(directory.path());
        let (response, ()) = tokio::join!(client.is_stalled("vm"), server);
        assert_eq!(response, Err(RpcError::VmNotFound));
    }

    #[tokio::test]
    async fn other_version_or_missing_handshake_is_rejected() {
        let newer_version = PROTOCOL_VERSION + 1;
        for (first_frame, client) in [
            (
                Request::Handshake {
                    version: newer_version,
                },
                newer_version,
            ),
            (Request::List, 0),
        ] {
            let (client_stream, server_stream) = UnixStream::pair().unwrap();
            let (mut sender, mut receiver) = wire::split::<Request, Result<(), RpcError>>(client_stream);
            sender.send(&first_frame).await.unwrap();
            let expected = RpcError::VersionMismatch {
                client,
                server: PROTOCOL_VERSION,
            };
            assert_eq!(accept(server_stream).await.err(), Some(expected.clone()));
            assert_eq!(receiver.next().await, Ok(Some(Err(expected))));
        }
    }

    #[tokio::test]
    async fn stop_needs_no_handshake() {
        let (client_stream, server_stream) = UnixStream::pair().unwrap();
        let (mut sender, _receiver) = wire::split::<Request, ()>(client_stream);
        sender.send(&Request::Stop).await.unwrap();
        assert!(matches!(
            accept(server_stream).await.unwrap().request,
            Request::Stop
        ));
    }
}
