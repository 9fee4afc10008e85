//! Container nodes for a cluster. Each has its own namespaces, kubelet, containerd and kube-proxy.

use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::{
    Cluster, Kubelet,
    kubelet::{NetworkMode, push_sandbox_image},
    run_with_input,
};

/// The offset that keeps these node numbers above those of the VM nodes.
const NODE_NUMBER_OFFSET: u8 = 100;

/// Starts `worker-1` to `worker-COUNT`, with addresses from 10.87.0.111 and pod CIDRs from 10.244.101.0/24.
/// Their pods, the VMs and the API server can all reach each other. Drop the kubelets before the cluster.
pub fn start_kubelets(cluster: &Cluster, count: u8) -> Result<Vec<Kubelet>> {
    push_sandbox_image(cluster)?;
    let address = |number: u8| format!("10.87.0.{}", number + 10);
    let pod_cidr = |number: u8| format!("10.244.{number}.0/24");
    let route = |number: u8| format!("route add {} via {}\n", pod_cidr(number), address(number));
    let workers = NODE_NUMBER_OFFSET + 1..=NODE_NUMBER_OFFSET + count;

    let supervisor = |number| {
        cluster
            .find_component(&["supervisor run", &format!("/node-{number} ")])
            .ok()
    };
    let vm_nodes =
        Vec::from_iter((1..NODE_NUMBER_OFFSET).map_while(|number| Some((number, supervisor(number)?))));
    for process in vm_nodes
        .iter()
        .map(|(_, process)| *process)
        .chain([cluster.init_process()?])
    {
        let mut ip = Command::new("nsenter");
        ip.args(["--target", &process.0.to_string(), "--net", "ip", "-batch", "-"]);
        run_with_input(&mut ip, String::from_iter(workers.clone().map(route)).as_bytes())?;
    }

    let spawn = |number: u8| {
        let node_numbers = vm_nodes.iter().map(|(number, _)| *number).chain(workers.clone());
        let ip_commands = format!(
            "link set lo up\nlink set eth0 up\naddress add {}/24 dev eth0\nroute add default via 10.87.0.1\n{}",
            address(number),
            String::from_iter(node_numbers.filter(|other| *other != number).map(route))
        );
        let ipam = json!({ "type": "host-local", "ranges": [[{ "subnet": pod_cidr(number) }]], "routes": [{ "dst": "0.0.0.0/0" }] });
        let bridge = json!({ "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true, "ipam": ipam });
        let cni_config = json!({ "cniVersion": "0.4.0", "name": "brood", "plugins": [bridge] }).to_string();
        let name = format!("worker-{}", number - NODE_NUMBER_OFFSET);
        Kubelet::spawn(
            cluster,
            &name,
            &address(number),
            &NetworkMode::Dedicated {
                ip_commands,
                cni_config,
            },
        )
    };
    let mut kubelets = workers.clone().map(spawn).collect::<Result<Vec<_>>>()?;
    for (kubelet, number) in kubelets.iter_mut().zip(workers) {
        kubelet.wait_until_joined(cluster)?;
        kubelet.approve_csr(cluster)?;
        let range = json!({ "spec": { "podCIDR": pod_cidr(number) } }).to_string();
        cluster.kubectl(&["patch", "node", &kubelet.name, "--patch", &range])?;
    }
    Ok(kubelets)
}
