apiVersion: brood.dev/v1alpha1
kind: CNIProvider
metadata:
  name: flannel
spec:
  recognise:
    plugin: flannel
  daemonSet:
    name: kube-flannel-ds
  usesNodePodCIDR: true
  range:
    object: &config /api/v1/namespaces/${namespace}/configmaps/kube-flannel-cfg
    field: [data, net-conf.json, Network]
  tunnelPort:
    object: *config
    field: [data, net-conf.json, Backend, Port]
    value: "8472"
  tunnelOverhead: 50
  bridge:
    object: *config
    field: [data, cni-conf.json, plugins, "0", delegate, bridge]
    value: cni0
  leaves:
    links: ["flannel.*", "flannel-*", flannel0]
    iptablesChains: ["FLANNEL-*"]
    iptablesComments: ["flanneld *"]
    nftTables: [flannel-ipv4, flannel-ipv6]
    files: [/run/flannel, /var/lib/cni/flannel]
    nodeConditions: [FlannelIsUp]
    nodeAnnotations: ["flannel.alpha.coreos.com/*"]
