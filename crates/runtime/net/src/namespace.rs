//! A pod's network namespace and the tap device of its guest.

use std::{
    net::Ipv4Addr,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use brood_protocol::{GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, GUEST_MAC, PREFIX_LENGTH};
use fs_err::File;
use nix::{
    ifaddrs::getifaddrs,
    mount::{MntFlags, MsFlags, mount, umount2},
    net::if_::if_nametoindex,
    sched::{CloneFlags, setns, unshare},
};
use rtnetlink::LinkUnspec;
use tokio::{
    runtime::Handle,
    sync::{Mutex, oneshot},
};

use crate::{Lease, NatRules, TAP, dhcp};

const LOOPBACK_INDEX: u32 = 1;
const SYSCTLS: [(&str, &str); 5] = [
    // QEMU is unprivileged, and may have to serve VNC on any port.
    ("ipv4/ip_unprivileged_port_start", "0"),
    ("ipv4/conf/all/forwarding", "1"),
    // Traffic from a guest to its own pod address is hairpinned through the tap.
    ("ipv4/conf/all/send_redirects", "0"),
    ("ipv4/conf/default/send_redirects", "0"),
    // Only IPv4 is translated.
    ("ipv6/conf/default/autoconf", "0"),
];

/// Enables proxy ARP for all of a bridged guest's neighbours, except the address that it shares with the pod.
const BRIDGE_SYSCTLS: [(&str, &str); 6] = [
    ("conf/all/rp_filter", "0"),
    ("conf/tap0/rp_filter", "0"),
    ("conf/tap0/accept_local", "1"),
    ("conf/tap0/arp_ignore", "1"),
    ("conf/tap0/proxy_arp", "1"),
    ("neigh/tap0/proxy_delay", "0"),
];

nix::ioctl_readwrite_bad!(attach_tap, libc::TUNSETIFF, libc::ifreq);

/// A network namespace, which is destroyed once this value is dropped and the VMM has exited.
pub struct Namespace {
    path: PathBuf,
    handle: OwnedFd,
    tap: OwnedFd,
    has_local_egress: Mutex<bool>,
}

impl Namespace {
    /// Creates a namespace, and bind-mounts it in `directory` for CNI plugins.
    pub async fn create(directory: &Path) -> Result<Self> {
        let path = directory.join(hex::encode(rand::random::<[u8; 16]>()));
        let (namespace, (netlink, index)) = run_on_new_thread(move || {
            unshare(CloneFlags::CLONE_NEWNET)?;
            for (name, value) in SYSCTLS {
                fs_err::write(format!("/proc/sys/net/{name}"), value)?;
            }
            let namespace = Self {
                handle: File::open("/proc/thread-self/ns/net")?.into(),
                tap: open_tap()?,
                path,
                has_local_egress: Mutex::default(),
            };
            fs_err::write(format!("/proc/sys/net/ipv6/conf/{TAP}/disable_ipv6"), "1")?;
            File::create(&namespace.path)?;
            mount(
                Some("/proc/thread-self/ns/net"),
                &namespace.path,
                None::<&str>,
                MsFlags::MS_BIND,
                None::<&str>,
            )?;
            Ok((namespace, open_netlink()?))
        })
        .await
        .context("creating a network namespace")?;

        netlink
            .link()
            .change(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build())
            .execute()
            .await?;
        netlink
            .link()
            .change(
                LinkUnspec::new_with_index(index)
                    .address(GATEWAY_MAC.into())
                    .up()
                    .build(),
            )
            .execute()
            .await?;
        netlink
            .address()
            .add(index, GATEWAY_ADDRESS.into(), PREFIX_LENGTH)
            .execute()
            .await?;
        netlink
            .neighbours()
            .add(index, GUEST_ADDRESS.into())
            .link_layer_address(&GUEST_MAC)
            .execute()
            .await?;
        Ok(namespace)
    }

    /// Removes the namespaces that an earlier process left in `directory`.
    pub fn remove_all(directory: &Path) -> Result<()> {
        fs_err::read_dir(directory)?.try_for_each(|entry| Ok(remove_mount(&entry?.path())?))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn handle(&self) -> std::io::Result<OwnedFd> {
        self.handle.try_clone()
    }

    /// Returns a descriptor for the tap. Only one VMM may use it at a time.
    pub fn tap(&self) -> std::io::Result<OwnedFd> {
        self.tap.try_clone()
    }

    /// Installs NAT between the guest and the pod address. Call this after CNI ADD, which may add an address
    /// to the node.
    pub async fn install_nat(&self, rules: NatRules) -> Result<()> {
        let addresses = getifaddrs()?.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
        let mut node = Vec::from_iter(addresses.filter(|address| !address.is_loopback()));
        node.sort_unstable();
        node.dedup();
        let mut has_local_egress = self.has_local_egress.lock().await;
        *has_local_egress = false;
        self.enter(move || rules.install(&node))
            .await
            .context("installing NAT rules")
    }

    /// Configures neighbour entries for a guest whose MAC or IP address is not the fixed one.
    pub async fn set_guest_neighbor(&self, mac: [u8; 6], bridge_address: Option<Ipv4Addr>) -> Result<()> {
        let prepare = move || {
            for (name, value) in BRIDGE_SYSCTLS.iter().filter(|_| bridge_address.is_some()) {
                fs_err::write(format!("/proc/sys/net/ipv4/{name}"), value)?;
            }
            open_netlink()
        };
        let (netlink, tap) = self.enter(prepare).await?;
        for address in bridge_address.into_iter().chain([GUEST_ADDRESS]) {
            netlink
                .neighbours()
                .add(tap, address.into())
                .link_layer_address(&mac)
                .replace()
                .execute()
                .await?;
        }
        Ok(())
    }

    /// Returns a future that serves DHCP until it is dropped.
    pub async fn serve_dhcp(&self, lease: Lease) -> Result<impl Future<Output = ()> + use<>> {
        Ok(lease.serve(
            self.enter(dhcp::bind_socket)
                .await
                .context("listening for DHCP")?,
        ))
    }

    /// Allows connections from the namespace itself to destinations other than the guest.
    pub async fn allow_local_egress(&self) -> Result<()> {
        let mut has_local_egress = self.has_local_egress.lock().await;
        if !*has_local_egress {
            self.enter(crate::nat::allow_local_connections).await?;
        }
        *has_local_egress = true;
        Ok(())
    }

    /// Runs a future on a thread in the namespace, so that its connections originate there.
    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.allow_local_egress().await?;
        let (_caller, cancelled) = oneshot::channel::<()>();
        self.enter(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! { result = operation => result, _ = cancelled => bail!("the operation was cancelled") }
            })
        })
        .await
    }

    /// Runs a blocking `operation` in the namespace. Its sockets and child processes remain there.
    pub async fn enter<T: Send + 'static>(
        &self,
        operation: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let handle = self.handle()?;
        run_on_new_thread(move || {
            setns(handle, CloneFlags::CLONE_NEWNET)
                .map_err(Into::into)
                .and_then(|()| operation())
        })
        .await
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Err(error) = remove_mount(&self.path) {
            tracing::warn!(%error, "removing a network namespace");
        }
    }
}

fn remove_mount(path: &Path) -> std::io::Result<()> {
    // After a host reboot the file exists but is no longer a mount point.
    let _ = umount2(path, MntFlags::MNT_DETACH);
    fs_err::remove_file(path)
}

/// Opens netlink in the calling thread's namespace, and also returns the tap's interface index.
fn open_netlink() -> Result<(rtnetlink::Handle, u32)> {
    let (connection, netlink, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok((netlink, if_nametoindex(TAP)?))
}

fn open_tap() -> Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name
        .iter_mut()
        .zip(TAP.bytes())
        .for_each(|(slot, byte)| *slot = byte.cast_signed());
    let ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR).try_into()?;
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags },
    };
    // SAFETY: The ioctl reads and writes one `ifreq`.
    unsafe { attach_tap(device.as_raw_fd(), &mut request) }?;
    Ok(device.into())
}

/// Uses a dedicated thread, because a thread that changed namespace must not return to a pool.
async fn run_on_new_thread<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (result_sender, result) = oneshot::channel();
    let runtime = Handle::current();
    std::thread::Builder::new().spawn(move || {
        let _runtime = runtime.enter();
        drop(result_sender.send(operation()));
    })?;
    result.await?
}
