//! A DHCP server with one infinite lease, for a guest that configures its own network.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Result;
use brood_protocol::{Address, GATEWAY_ADDRESS};
use dhcproto::{
    Decodable, Encodable, Name,
    v4::{CLIENT_PORT, DhcpOption, Message, MessageType, Opcode, OptionCode, SERVER_PORT},
};
use tokio::net::UdpSocket;

use crate::TAP;

/// Limits the CPU time that a guest can consume with DHCP requests.
const MIN_RESPONSE_INTERVAL: Duration = Duration::from_millis(20);

pub struct Lease {
    address: Address,
    servers: Vec<Ipv4Addr>,
    search_domains: Vec<Name>,
}

/// Binds the server socket in the calling thread's network namespace.
pub(crate) fn bind_socket() -> Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, SERVER_PORT))?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    socket.set_broadcast(true)?;
    socket.bind_device(Some(TAP.as_bytes()))?;
    Ok(socket)
}

impl Lease {
    pub fn new(address: Address, resolv_conf: &str) -> Self {
        let list_values = |keyword| {
            resolv_conf
                .lines()
                .filter_map(move |line| line.strip_prefix(keyword))
                .flat_map(str::split_whitespace)
        };
        Self {
            address,
            servers: list_values("nameserver ")
                .filter_map(|field| field.parse().ok())
                .collect(),
            search_domains: list_values("search ")
                .filter_map(|field| field.parse().ok())
                .collect(),
        }
    }

    pub(crate) async fn serve(self, socket: UdpSocket) {
        let mut request = [0; 1500];
        while let Ok(length) = socket.recv(&mut request).await {
            if let Some(response) = self.build_response(&request[..length]) {
                // The client retransmits if the response is lost.
                let _ = socket
                    .send_to(&response, (Ipv4Addr::BROADCAST, CLIENT_PORT))
                    .await;
            }
            tokio::time::sleep(MIN_RESPONSE_INTERVAL).await;
        }
    }

    fn build_response(&self, request: &[u8]) -> Option<Vec<u8>> {
        // Only Ethernet is accepted, because the library does not validate the hardware address length.
        let request = Message::from_bytes(request)
            .ok()
            .filter(|request| request.hlen() == 6)?;
        let requests_other_address = matches!(
            request.opts().get(OptionCode::RequestedIpAddress),
            Some(DhcpOption::RequestedIpAddress(address)) if *address != self.address.ip
        );
        let kind = match request.opts().msg_type()? {
            MessageType::Discover => MessageType::Offer,
            // An image may contain a lease from the machine that built it.
            MessageType::Request if requests_other_address => MessageType::Nak,
            MessageType::Request => MessageType::Ack,
            _ => return None,
        };
        let unspecified = Ipv4Addr::UNSPECIFIED;
        let offered = if kind == MessageType::Nak {
            unspecified
        } else {
            self.address.ip
        };
        let mut response = Message::new_with_id(
            request.xid(),
            request.ciaddr(),
            offered,
            unspecified,
            unspecified,
            request.chaddr(),
        );
        response.set_opcode(Opcode::BootReply).set_flags(request.flags());
        let options = [
            DhcpOption::MessageType(kind),
            DhcpOption::ServerIdentifier(GATEWAY_ADDRESS),
            DhcpOption::AddressLeaseTime(u32::MAX),
            DhcpOption::SubnetMask(self.address.netmask()),
            DhcpOption::Router(vec![self.address.gateway()]),
        ];
        let servers = (!self.servers.is_empty()).then(|| DhcpOption::DomainNameServer(self.servers.clone()));
        let search_domains =
            (!self.search_domains.is_empty()).then(|| DhcpOption::DomainSearch(self.search_domains.clone()));
        response.set_opts(options.into_iter().chain(servers).chain(search_domains).collect());
        response.to_vec().ok()
    }
}

#[cfg(test)]
mod tests {
    use brood_protocol::GUEST_ADDRESS;
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn build_request(address: Ipv4Addr) -> Vec<u8> {
        let mut request = Message::default();
        request.set_chaddr(&brood_protocol::GUEST_MAC);
        let options = [
            DhcpOption::MessageType(MessageType::Request),
            DhcpOption::RequestedIpAddress(address),
        ];
        request.set_opts(options.into_iter().collect()).to_vec().unwrap()
    }

    #[test]
    fn only_the_guest_address_is_leased() {
        let lease = Lease::new(
            Address::FIXED,
            "nameserver 10.96.0.10\nnameserver ::1\nsearch a.local local\n",
        );
        let response =
            |address| Message::from_bytes(&lease.build_response(&build_request(address)).unwrap()).unwrap();
        let granted = response(GUEST_ADDRESS);
        let rejected = response([10, 0, 2, 15].into());
        assert_eq!(
            (granted.opts().msg_type(), granted.yiaddr()),
            (Some(MessageType::Ack), GUEST_ADDRESS)
        );
        let servers = DhcpOption::DomainNameServer(vec![[10, 96, 0, 10].into()]);
        assert_eq!(granted.opts().get(OptionCode::DomainNameServer), Some(&servers));
        assert_eq!(rejected.opts().msg_type(), Some(MessageType::Nak));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn corrupt_request_gets_at_most_one_small_response(
            corruptions in vec(any::<(Index, u8)>(), 1..20),
            tail in vec(any::<u8>(), 0..99),
        ) {
            let mut request = build_request(GUEST_ADDRESS);
            request.splice(request.len() - 1.., tail);
            corruptions.into_iter().for_each(|(offset, byte)| *offset.get_mut(&mut request) = byte);
            prop_assert!(
                Lease::new(Address::FIXED, "").build_response(&request).is_none_or(|response| response.len() < 576)
            );
        }
    }
}
