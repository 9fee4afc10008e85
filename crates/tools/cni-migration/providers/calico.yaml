apiVersion: brood.dev/v1alpha1
kind: CNIProvider
metadata:
  name: calico
spec:
  recognise:
    plugin: calico
  daemonSet:
    name: calico-node
  range:
    object: /apis/crd.projectcalico.org/v1/ippools/default-ipv4-ippool
    field: [spec, cidr]
  tunnelPort:
    object: /apis/crd.projectcalico.org/v1/felixconfigurations/default
    field: [spec, vxlanPort]
    value: "4789"
  # That of IP in IP, its default. VXLAN adds 50.
  tunnelOverhead: 20
  mtu:
    object: /api/v1/namespaces/${namespace}/configmaps/calico-config
    field: [data, veth_mtu]
  enforcesNetworkPolicy: true
  leaves:
    links: [vxlan.calico, vxlan-v6.calico, wireguard.cali, wg-v6.cali]
    iptablesChains: ["cali-*"]
    iptablesComments: ["cali:*"]
    nftTables: [calico]
    files: [/run/calico, /var/lib/calico, /etc/cni/net.d/calico-kubeconfig]
    nodeConditions: [CalicoIsUp, CalicoIsDown]
    nodeAnnotations: ["projectcalico.org/*"]
