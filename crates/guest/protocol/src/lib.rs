//! The messages between the host and `brood-guest`.
//!
//! ```text
//!           Hello          Initialize          Resume
//! booting ─────────► frozen ──────────► frozen ────────► running
//! restored ────────────┘                  ▲                 │
//!                                         └──── Freeze ─────┘
//! ```
//!
//! The guest responds with `Done` to every request except `StartHeartbeat` and session messages. A frozen
//! guest sends nothing else, and snapshots are taken only then, so no snapshot contains a partial message.
//!
//! A restored guest runs the agent from its snapshot, so the encoding is a stored format: variants may only
//! be appended, and each addition increments [`VERSION`].

mod address;
mod frame;
mod guest_info;

use std::{net::Ipv4Addr, time::Duration};

pub use address::Address;
pub use frame::{Decoder, encode};
pub use guest_info::GuestInfo;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 2;
/// The name of the virtio-serial port.
pub const CHANNEL_NAME: &str = "dev.brood.agent";
/// A kernel parameter that makes the agent wait for [`ToGuest::EnterRoot`] before it mounts the root disk.
pub const DEFER_ROOT_OPTION: &str = "brood_blank";
pub const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);

/// The fixed address of every guest. RFC 7335 reserves the range for NAT within one host, so it cannot
/// collide with a pod, Service or user network.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
pub const PREFIX_LENGTH: u8 = 30;
pub const GUEST_MAC: [u8; 6] = [0x02, 0xb0, 0x0d, 0, 0, 2];
pub const GATEWAY_MAC: [u8; 6] = [0x02, 0xb0, 0x0d, 0, 0, 1];

/// The maximum payload of one `Input`, `Stdout` or `Stderr` message.
pub const MAX_DATA_SIZE: usize = 64 << 10;
/// The number of bytes that a session may send in each direction before it must wait for `Credit`.
pub const FLOW_CONTROL_WINDOW: usize = 512 << 10;
/// The limit is large enough for all of a pod's volumes, each of whose sources may hold 1 MiB.
pub const MAX_FRAME_TO_GUEST: usize = 16 << 20;
pub const MAX_FRAME_TO_HOST: usize = MAX_DATA_SIZE + 64;

/// Identifies one process and its standard streams.
pub type SessionId = u32;
/// The session of the image's or pod's command. It is the only session that stays attached across a restore.
pub const MAIN_SESSION: SessionId = 0;
/// The session that a full OS runs after it gets a new identity. It exits once the guest has regenerated its
/// SSH host keys.
pub const HOST_KEY_SESSION: SessionId = SessionId::MAX;
/// The SMBIOS UUID of a template guest. Each clone replaces it with its machine ID.
pub const TEMPLATE_UUID: &str = "b00d0000-0000-4000-8000-000000000000";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToGuest {
    /// Sets the clock, then thaws user processes.
    Resume {
        unix_nanos: u64,
    },
    Freeze,
    /// Initializes a frozen guest after a boot or a restore. It precedes `Resume`.
    Initialize(GuestInit),
    Spawn(SessionId, Process),
    Session(SessionId, Control),
    /// Makes a frozen guest open a loopback TCP connection, so that the kernel's TCP code is paged in before
    /// the first real connection.
    Prewarm,
    /// Sets the complete list of mounts. The guest may be frozen or running.
    Mount(Vec<Mount>),
    /// Opens a session whose streams are a TCP connection to this guest port.
    Connect(SessionId, u16),

    // The following variants were added in version 2.
    /// Replaces the content of `/etc/hosts`.
    SetHosts(String),
    /// Syncs the guest's page cache to disk.
    Flush,
    /// Requests a `Heartbeat` every [`HEARTBEAT_PERIOD`] until the next `Initialize`. It has no response.
    StartHeartbeat,
    /// Tells a guest that booted with [`DEFER_ROOT_OPTION`] that its root disk can now be mounted.
    EnterRoot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    CloseInput,
    Resize {
        width: u16,
        height: u16,
    },
    Signal(i32),
    /// Acknowledges this many bytes of output.
    Credit(usize),
    /// Reports that the client has disconnected.
    Detach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    Hello {
        version: u32,
    },
    Done,
    Session(SessionId, Event),
    /// Replaces `Done` when a request fails, and carries the error message.
    Rejected(String),

    // The following variants were added in version 2.
    Heartbeat,
    /// Reports a [`GuestInfo`] key and its value. All entries are resent after `Initialize`.
    Info(String, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Acknowledges this many bytes of input.
    Credit(usize),
    /// The final event of a process. As in a shell, death by signal is reported as 128 plus the signal
    /// number.
    Exited(i32),
    /// The final event of a process that failed to start, or whose VM stopped.
    Failed(String),
    /// The first event of an established connection.
    Connected,
}

/// Per-instance state for a guest that has booted or been restored. Receiving it also detaches the guest's
/// sessions, whose clients are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestInit {
    pub entropy: [u8; 32],
    /// This is `None` on a wake, which preserves the identity.
    pub identity: Option<Identity>,
    pub resolv_conf: String,
    /// This is set when the pod address has changed, which invalidates existing TCP connections.
    pub reset_connections: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub hostname: String,
    pub hosts: String,
    pub machine_id: String,
    pub boot_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub argv: Vec<String>,
    /// If a name occurs twice, the later entry takes precedence.
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    /// The format is `USER[:GROUP]`, by name or number, as in an OCI image configuration.
    pub user: Option<String>,
    pub privileges: Privileges,
    pub stdin: bool,
    pub tty: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Privileges {
    /// Overrides the user's primary group.
    pub group: Option<u32>,
    pub extra_groups: Vec<u32>,
    #[serde(rename = "refuse_root")]
    pub require_non_root: bool,
    #[serde(rename = "forbid_escalation")]
    pub no_new_privileges: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub volume: Volume,
    /// The path within the volume to mount. An empty path mounts the whole volume.
    pub sub_path: String,
    pub read_only: bool,
    /// The group that is granted read access to the volume's files.
    pub group: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Volume {
    Files(Vec<File>),
    Memory { name: String, size: Option<u64> },
    Disk { name: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
}
