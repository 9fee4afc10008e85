//! The server side of the kubelet's streaming protocols: exec, attach and port-forward.
//!
//! ```text
//! spdy ──────┐                ┌─ process       serve_process
//!            ├─ connection ───┤
//! websocket ─┘    (Frame)     └─ port_forward  serve_port_forward
//! ```
//!
//! A transport turns an upgraded request into frames on numbered streams, and a session gives those
//! streams their meaning. Every queue between the two is bounded, so a slow reader slows its writer.
//!
//! The caller authenticates and authorizes the request first. It should serve with upgrades enabled and
//! with `TCP_NODELAY`, since writes are batched here.

mod connection;
mod frame;
mod limits;
mod port_forward;
mod process;
mod spdy;
#[cfg(test)]
mod tests;
mod websocket;

pub use port_forward::serve_port_forward;
pub use process::{ExitStatus, Input, Output, ProcessIo, ProcessOptions, TerminalSize, serve_process};
