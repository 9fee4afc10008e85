//! Detects traffic on a pod's network. Probes originate in the namespace, so they are not counted.

use std::{
    io::{BufRead, BufReader},
    net::UdpSocket,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use brood_protocol::{GATEWAY_ADDRESS, GUEST_ADDRESS};
use nix::{
    net::if_::if_nametoindex,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{AddressFamily, LinkAddr, SockFlag, SockProtocol, SockType, recvfrom, socket},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{Namespace, TAP};

/// A packet socket that receives a copy of each inbound packet. The originals stay queued in the tap.
pub struct PacketListener {
    socket: Option<AsyncFd<OwnedFd>>,
    /// The interface indices of the loopback device and the tap.
    internal_interfaces: [usize; 2],
}

impl Namespace {
    /// Returns the number of packets forwarded between the guest and the pod network.
    pub async fn count_forwarded_packets(&self) -> Result<u64> {
        self.enter(|| {
            let mut lines = BufReader::new(fs_err::File::open("/proc/thread-self/net/snmp")?).lines();
            let (names, counts) = lines
                .next()
                .zip(lines.next())
                .context("/proc/net/snmp has no IP counters")?;
            let column = names?.split(' ').position(|name| name == "ForwDatagrams");
            Ok(counts?
                .split(' ')
                .nth(column.context("/proc/net/snmp has no ForwDatagrams column")?)
                .unwrap_or_default()
                .parse()?)
        })
        .await
    }

    pub async fn listen_for_packets(&self) -> Result<PacketListener> {
        self.enter(|| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(
                AddressFamily::Packet,
                SockType::Datagram,
                flags,
                SockProtocol::EthIp,
            )?;
            let internal_interfaces = [if_nametoindex("lo")? as usize, if_nametoindex(TAP)? as usize];
            // SAFETY: The `AsyncFd` owns the descriptor, which stays open and unchanged until it is dropped.
            let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
            Ok(PacketListener {
                socket: Some(socket),
                internal_interfaces,
            })
        })
        .await
    }

    /// Enables or disables forwarding from the guest to the pod network.
    pub async fn set_guest_forwarding(&self, is_enabled: bool) -> Result<()> {
        self.enter(move || {
            Ok(fs_err::write(
                format!("/proc/sys/net/ipv4/conf/{TAP}/forwarding"),
                if is_enabled { "1" } else { "0" },
            )?)
        })
        .await
    }

    /// Queues a dummy packet. A restoring QEMU reads and loses one packet before it knows the virtio-net
    /// header size, and that must not be a client's first packet.
    pub async fn queue_padding_packet(&self) -> Result<()> {
        const DISCARD: u16 = 9;
        self.enter(|| {
            Ok(UdpSocket::bind((GATEWAY_ADDRESS, 0))?
                .send_to(&[], (GUEST_ADDRESS, DISCARD))
                .map(drop)?)
        })
        .await
    }

    /// Drops the packets queued in the tap. No VMM may be using the tap.
    pub fn discard_queued_packets(&self) -> Result<()> {
        let tap = self.tap()?;
        while poll(
            &mut [PollFd::new(tap.as_fd(), PollFlags::POLLIN)],
            PollTimeout::ZERO,
        )? > 0
        {
            nix::unistd::read(&tap, &mut [0; 64])?;
        }
        Ok(())
    }
}

impl PacketListener {
    /// Waits for a unicast packet addressed to this pod. This method is cancel-safe.
    pub async fn wait_for_packet(&self) -> Result<()> {
        let socket = self.socket.as_ref().context("the packet socket is closed")?;
        loop {
            let receive = |socket: &OwnedFd| Ok(recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut [0; 1])?.1);
            let sender = socket.async_io(Interest::READABLE, receive).await?;
            if sender.is_some_and(|sender| {
                sender.pkttype() == libc::PACKET_HOST && !self.internal_interfaces.contains(&sender.ifindex())
            }) {
                return Ok(());
            }
        }
    }
}

impl Drop for PacketListener {
    /// Closes the socket on another thread, because closing blocks for an RCU grace period and would delay
    /// the wake.
    fn drop(&mut self) {
        let socket = self.socket.take();
        tokio::task::spawn_blocking(move || drop(socket));
    }
}
