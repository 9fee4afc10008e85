//! Resets TCP connections that were established under a previous pod address. A process reading from one
//! would otherwise block forever. The message layouts are documented in sock_diag(7).

use std::{
    fs::File,
    io::{Read, Write},
    net::{Ipv4Addr, Ipv6Addr},
};

use anyhow::{Result, bail};
use brood_protocol::GUEST_ADDRESS;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

/// The legacy request type, which lists both address families in one table walk.
const TCPDIAG_GETSOCK: u16 = 18;
const SOCK_DESTROY: u16 = 21;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_DUMP: u16 = 0x300;
const HEADER_SIZE: usize = 16;
const TCP: u8 = 6;
const INET: u8 = 2;
/// The states ESTABLISHED, SYN_SENT, FIN_WAIT1, FIN_WAIT2, CLOSE_WAIT, LAST_ACK and CLOSING.
const CONNECTED_STATES: u32 = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;

type SocketId = [u8; 48];

pub fn open_sock_diag() -> Result<File> {
    Ok(socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?
    .into())
}

pub fn reset_remote_connections(netlink: &File) -> Result<()> {
    for (family, id) in list_sockets(netlink)? {
        if !is_local(family, &id) {
            let request = [&[family, TCP, 0, 0][..], &CONNECTED_STATES.to_ne_bytes(), &id].concat();
            send_request(netlink, SOCK_DESTROY, NLM_F_REQUEST, &request)?;
        }
    }
    Ok(())
}

fn list_sockets(mut netlink: &File) -> Result<Vec<(u8, SocketId)>> {
    send_request(
        netlink,
        TCPDIAG_GETSOCK,
        NLM_F_REQUEST | NLM_F_DUMP,
        &[&[0; 52][..], &CONNECTED_STATES.to_ne_bytes(), &[0; 4]].concat(),
    )?;
    let mut sockets = Vec::new();
    let mut buffer = [0; 8192];
    loop {
        let received = netlink.read(&mut buffer)?;
        let mut remainder = &buffer[..received];
        while let Some((header, body)) = remainder.split_first_chunk::<HEADER_SIZE>() {
            match u16::from_ne_bytes([header[4], header[5]]) {
                NLMSG_DONE => return Ok(sockets),
                // This is the error from an earlier `SOCK_DESTROY` of a socket that had already closed.
                NLMSG_ERROR if body[8..10] == SOCK_DESTROY.to_ne_bytes() => {}
                NLMSG_ERROR => bail!("the sock_diag request to list TCP sockets failed"),
                _ => sockets.push((body[0], body[4..52].try_into()?)),
            }
            let length = u32::from_ne_bytes(header[..4].try_into()?) as usize;
            remainder = remainder.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn is_local(family: u8, id: &SocketId) -> bool {
    let local_address = &id[4..20];
    let peer = std::array::from_fn::<u8, 16, _>(|index| id[20 + index]);
    let peer_v4 = match family {
        INET => Some(Ipv4Addr::new(peer[0], peer[1], peer[2], peer[3])),
        _ => Ipv6Addr::from(peer).to_ipv4_mapped(),
    };
    // The pod network is IPv4 only, so an IPv6 peer must be inside the guest.
    local_address == peer || peer_v4.is_none_or(|ip| ip.is_loopback() || ip == GUEST_ADDRESS)
}

fn send_request(mut netlink: &File, kind: u16, flags: u16, body: &[u8]) -> Result<()> {
    let length = u32::try_from(HEADER_SIZE + body.len())?.to_ne_bytes();
    Ok(netlink.write_all(
        &[
            &length[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            body,
        ]
        .concat(),
    )?)
}
