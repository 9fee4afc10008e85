//! Configures the guest's address and default route.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    time::Duration,
};

use anyhow::Result;
use brood_protocol::Address;
use nix::sys::socket::{SockaddrIn, SockaddrLike};

nix::ioctl_write_ptr_bad!(set_address, libc::SIOCSIFADDR, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_netmask, libc::SIOCSIFNETMASK, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_flags, libc::SIOCSIFFLAGS, libc::ifreq);
nix::ioctl_write_ptr_bad!(add_route, libc::SIOCADDRT, libc::rtentry);

const SYSCTLS: [(&str, &str); 4] = [
    ("ipv6/conf/eth0/disable_ipv6", "1"),
    // NAT does not rewrite the packet quoted in an ICMP error, so path MTU discovery cannot rely on ICMP.
    ("ipv4/tcp_mtu_probing", "1"),
    // These values match the defaults of container runtimes.
    ("ipv4/ip_unprivileged_port_start", "0"),
    ("ipv4/ping_group_range", "0 2147483647"),
];

pub fn configure() -> Result<()> {
    for (name, value) in SYSCTLS {
        fs_err::write(format!("/proc/sys/net/{name}"), value)?;
    }
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let fd = socket.as_raw_fd();
    let up = libc::__c_anonymous_ifr_ifru {
        ifru_flags: (libc::IFF_UP | libc::IFF_MULTICAST).try_into()?,
    };
    let address = |ip| libc::__c_anonymous_ifr_ifru {
        ifru_addr: to_sockaddr(ip),
    };
    let guest_address =
        Address::from_kernel_options(&fs_err::read_to_string("/proc/cmdline")?).unwrap_or(Address::FIXED);
    let any_address = to_sockaddr(Ipv4Addr::UNSPECIFIED);
    // SAFETY: Each ioctl gets the structure that it is declared with, and zero is valid for every field of
    // `rtentry`.
    unsafe {
        set_flags(fd, &build_ifreq("lo", up))?;
        set_address(fd, &build_ifreq("eth0", address(guest_address.ip)))?;
        set_netmask(fd, &build_ifreq("eth0", address(guest_address.netmask())))?;
        set_flags(fd, &build_ifreq("eth0", up))?;
        let mut route: libc::rtentry = std::mem::zeroed();
        route.rt_dst = any_address;
        route.rt_genmask = any_address;
        route.rt_gateway = to_sockaddr(guest_address.gateway());
        route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
        add_route(fd, &route)?;
    }
    Ok(())
}

pub fn prewarm_tcp_stack() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_secs(1))?;
    client.write_all(b"ping")?;
    listener.accept()?.0.read_exact(&mut [0; 4])?;
    Ok(client.read(&mut [0]).map(drop)?)
}

fn build_ifreq(interface: &str, ifr_ifru: libc::__c_anonymous_ifr_ifru) -> libc::ifreq {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name
        .iter_mut()
        .zip(interface.bytes())
        .for_each(|(slot, byte)| *slot = byte.cast_signed());
    libc::ifreq { ifr_name, ifr_ifru }
}

fn to_sockaddr(ip: Ipv4Addr) -> libc::sockaddr {
    let address = SockaddrIn::from(std::net::SocketAddrV4::new(ip, 0));
    // SAFETY: `sockaddr_in` is as large as `sockaddr`, and `address` outlives the read.
    unsafe { *address.as_ptr() }
}
