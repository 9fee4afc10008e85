//! A VM's network. It persists across hibernation, and is torn down on drop.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use anyhow::Result;
use brood_hardware::NetworkBinding;
use brood_net::{Attachment, Lease, Namespace, NatRules};
use brood_protocol::{Address, GUEST_MAC};
use brood_supervisor_api::{VmSpec, VmStatus};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::task::AbortOnDropHandle;

use crate::host::Host;

pub struct Network {
    host: Arc<Host>,
    pub namespace: Arc<Namespace>,
    attachment: Arc<Mutex<Option<(Attachment, NetworkAddresses)>>>,
    dhcp: OnceCell<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy)]
pub struct NetworkAddresses {
    pub address: Ipv4Addr,
    /// The address that the guest is configured with, if it is not the fixed address.
    pub bridge_address: Option<Address>,
}

impl Network {
    /// Creates a network namespace with a tap device and no CNI attachment.
    pub async fn create(host: &Arc<Host>) -> Result<Self> {
        let namespace = Namespace::create(&host.namespace_dir).await?.into();
        Ok(Self {
            host: host.clone(),
            namespace,
            attachment: Arc::default(),
            dhcp: OnceCell::new(),
        })
    }

    /// Starts a DHCP server for a guest that configures its own network.
    pub async fn serve_dhcp(&self, bridge_address: Option<Address>, resolv_conf: &str) -> Result<()> {
        let serve = || async {
            anyhow::Ok(AbortOnDropHandle::new(tokio::spawn(
                self.namespace
                    .serve_dhcp(Lease::new(bridge_address.unwrap_or(Address::FIXED), resolv_conf))
                    .await?,
            )))
        };
        self.dhcp.get_or_try_init(serve).await.map(drop)
    }

    /// Attaches to the pod network, unless already attached. It requests the address in `previous`, and a
    /// bridged guest keeps its configured address.
    pub async fn connect(&self, spec: &Arc<VmSpec>, previous: &VmStatus) -> Result<NetworkAddresses> {
        let requested_address = previous.address;
        let bridge_address = previous.bridge_address;
        let mut slot = self.attachment.clone().lock_owned().await;
        if let Some((_, link)) = &*slot {
            return Ok(*link);
        }
        let host = self.host.clone();
        let namespace = self.namespace.clone();
        let spec = spec.clone();
        // This runs in a task, because cancelling a CNI plugin midway would leak an address.
        let connect = self.host.background_tasks.spawn(async move {
            let attach = host
                .cni
                .attach(&namespace, spec.network.as_deref(), &spec.pod, requested_address);
            let (attachment, registry) = tokio::join!(attach, host.resolve_registry_addresses());
            let attachment = attachment?;
            tracing::debug!("attached");
            match configure_nat(&namespace, &spec, attachment.address()?, bridge_address, registry).await {
                Ok(link) => Ok(slot.insert((attachment, link)).1),
                Err(error) => host.cni.detach(&attachment).await.and(Err(error)),
            }
        });
        connect.await?
    }

    /// Detaches from the pod network. The tap device remains.
    pub async fn disconnect(&self) -> Result<()> {
        let mut slot = self.attachment.lock().await;
        if let Some((attachment, _)) = &*slot {
            self.host.cni.detach(attachment).await?;
        }
        *slot = None;
        Ok(())
    }
}

async fn configure_nat(
    namespace: &Namespace,
    spec: &VmSpec,
    pod: Address,
    bridge_address: Option<Address>,
    registry: Vec<SocketAddrV4>,
) -> Result<NetworkAddresses> {
    let (bridge_address, ports) = match spec.domain.as_ref().map(|domain| &domain.binding) {
        Some(NetworkBinding::Bridge) => (bridge_address.or(Some(pod)), vec![]),
        Some(NetworkBinding::Masquerade(ports)) => (None, ports.clone()),
        None => (None, vec![]),
    };
    let guest_ip = bridge_address.map(|bridge_address| bridge_address.ip);
    let display_port = spec.startup.vnc.as_ref().map(|vnc| vnc.port);
    if let Some(nic) = spec.domain.as_ref().and_then(|domain| domain.device_config.nic) {
        namespace
            .set_guest_neighbor(nic.mac.unwrap_or(GUEST_MAC), guest_ip)
            .await?;
    }
    namespace
        .install_nat(NatRules {
            pod: pod.ip,
            bridge_address: guest_ip,
            ports,
            display_port,
            registry,
        })
        .await?;
    tracing::debug!("translated");
    Ok(NetworkAddresses {
        address: pod.ip,
        bridge_address,
    })
}

impl Drop for Network {
    fn drop(&mut self) {
        let host = self.host.clone();
        let namespace = self.namespace.clone();
        let attachment = self.attachment.clone();
        self.host.background_tasks.spawn(async move {
            if let Some((attachment, _)) = attachment.lock().await.take()
                && let Err(error) = host.cni.detach(&attachment).await
            {
                tracing::warn!("failed to release a pod address: {error:#}");
            }
            // Unmounting the namespace and closing the tap each block for an RCU grace period.
            let _ = tokio::task::spawn_blocking(move || drop(namespace)).await;
        });
    }
}
