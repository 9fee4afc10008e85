//! Defines the limits on the memory and time that a client can consume.

use std::time::Duration;

/// The maximum payload of one queued frame. Longer frames and messages are split into chunks.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The capacity of every queue, which therefore holds at most 1 MiB.
pub const QUEUE_FRAMES: usize = 16;

/// The maximum size of a SPDY control frame, and of an inflated header block.
pub const MAX_CONTROL_BYTES: usize = 16 << 10;

/// The maximum size of a WebSocket message. Some clients send a whole file in one message, and the kubelet
/// accepts this size.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The maximum size of a terminal resize message.
pub const MAX_RESIZE_BYTES: usize = 1 << 10;

/// The maximum number of concurrent connections in one SPDY port-forward.
pub const MAX_TUNNELS: usize = 256;

/// The maximum number of ports in one WebSocket port-forward. Each port uses two of the 256 channels.
pub const MAX_WEBSOCKET_PORTS: usize = 128;

/// The timeout for an exec or attach client to open its streams.
pub const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// The maximum time for which a stalled forwarded connection can block the others.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The maximum interval between writes. Under backpressure only a write detects a client disconnect, and only
/// a write makes TCP detect an unreachable host.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// The timeout for a client to read the remaining output of a finished session and close the connection.
pub const LINGER_TIMEOUT: Duration = Duration::from_secs(300);
