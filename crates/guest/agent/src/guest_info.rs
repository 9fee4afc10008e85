//! The `vmware-rpctool` client, which is this binary under another name, and its server in the agent.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{PermissionsExt, symlink},
            net::UnixDatagram,
        },
    },
    path::Path,
    process::ExitCode,
};

use anyhow::Result;
use brood_protocol::{GuestInfo, ToHost};
use nix::sys::socket::{UnixAddr, bind};

pub const TOOL_NAME: &str = "vmware-rpctool";
const SOCKET_PATH: &str = "/dev/.brood/guestinfo";
/// A request that this buffer truncates exceeds the entry limit, and is rejected.
const BUFFER_SIZE: usize = GuestInfo::MAX_ENTRY_SIZE + 64;

/// Sends one request. The response is `1` for success or `0` for failure, followed by text.
pub fn run_client(request: &str) -> ExitCode {
    let exchange = || -> io::Result<String> {
        let socket = UnixDatagram::unbound()?;
        let mut response = vec![0; BUFFER_SIZE];
        // Autobind gives the socket an address for the response.
        bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
        socket.connect(SOCKET_PATH)?;
        socket.send(request.as_bytes())?;
        let length = socket.recv(&mut response)?;
        Ok(String::from_utf8_lossy(&response[..length]).into_owned())
    };
    let response =
        exchange().unwrap_or_else(|error| format!("0Failed sending message to the agent: {error}"));
    match response.strip_prefix('1') {
        Some(text) => println!("{text}"),
        None => eprintln!("{}", response.get(1..).unwrap_or_default()),
    }
    u8::from(!response.starts_with('1')).into()
}

pub struct Server {
    socket: UnixDatagram,
    info: GuestInfo,
}

impl Server {
    /// Starts the server, and symlinks `vmware-rpctool` to `program` in the usual binary directories.
    pub fn start(program: &Path) -> Result<Self> {
        for directory in ["/usr/local/bin", "/usr/bin"] {
            // Errors are ignored, because the image may have its own tool or a read-only root.
            let _ = std::fs::create_dir_all(directory)
                .and_then(|()| symlink(program, Path::new(directory).join(TOOL_NAME)));
        }
        let _ = std::fs::remove_file(SOCKET_PATH);
        let socket = UnixDatagram::bind(SOCKET_PATH)?;
        socket.set_nonblocking(true)?;
        fs_err::set_permissions(SOCKET_PATH, PermissionsExt::from_mode(0o666))?;
        Ok(Self {
            socket,
            info: GuestInfo::default(),
        })
    }

    /// Handles one request, and returns the notification for the host, if any.
    pub fn serve_request(&mut self) -> Option<ToHost> {
        let mut request = vec![0; BUFFER_SIZE];
        let (length, caller) = self.socket.recv_from(&mut request).ok()?;
        let (response, notification) =
            handle_request(&mut self.info, &String::from_utf8_lossy(&request[..length]));
        let _ = self.socket.send_to_addr(response.as_bytes(), &caller);
        notification
    }

    /// Returns a notification for every entry, to synchronize a new host.
    pub fn list_notifications(&self) -> impl Iterator<Item = ToHost> {
        self.info
            .entries()
            .iter()
            .map(|(key, value)| ToHost::Info(key.clone(), value.clone()))
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn handle_request(info: &mut GuestInfo, request: &str) -> (String, Option<ToHost>) {
    match request.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["info-get", key] => (
            info.get(key)
                .map_or("0No value found".into(), |value| format!("1{value}")),
            None,
        ),
        ["info-set", key, value] => match info.set(key, value) {
            Ok(changed) => (
                "1".into(),
                changed.then(|| ToHost::Info(key.into(), value.into())),
            ),
            Err(rejection) => (format!("0{rejection}"), None),
        },
        _ => (
            "0Unknown command; use \"info-get KEY\" or \"info-set KEY VALUE\"".into(),
            None,
        ),
    }
}
