apiVersion: brood.dev/v1alpha1
kind: CNIProvider
metadata:
  name: cilium
spec:
  recognise:
    plugin: cilium-cni
  daemonSet:
    name: cilium
  range:
    object: &config /api/v1/namespaces/${namespace}/configmaps/cilium-config
    field: [data, cluster-pool-ipv4-cidr]
  tunnelPort:
    object: *config
    field: [data, tunnel-port]
    value: "8472"
  requires:
    - setting: { object: *config, field: [data, cni-exclusive], value: "false" }
      oneOf: ["false"]
      fix: set the Helm value cni.exclusive=false, or Cilium renames every other CNI configuration
    - setting: { object: *config, field: [data, enable-host-legacy-routing], value: "false" }
      oneOf: ["true"]
      fix: set the Helm value bpf.hostLegacyRouting=true, or Cilium does not route to the other network
    - setting: { object: *config, field: [data, unmanaged-pod-watcher-interval], value: "15" }
      oneOf: ["0", "0s"]
      fix: set the Helm value operator.unmanagedPodWatcher.restart=false, or Cilium restarts the other network's pods
    - setting: { object: *config, field: [data, enable-policy], value: default }
      oneOf: [never]
      fix: set the Helm value policyEnforcementMode=never until the migration is over, or Cilium drops the other network's traffic
    - setting: { object: *config, field: [data, kube-proxy-replacement], value: "false" }
      oneOf: ["false", disabled]
      fix: run kube-proxy and set the Helm value kubeProxyReplacement=false, as both networks need Services
    - setting: { object: *config, field: [data, ipam], value: cluster-pool }
      oneOf: [cluster-pool]
      fix: set the Helm value ipam.mode=cluster-pool, with a range of its own
      onlyAsTarget: true
    - setting: { object: *config, field: [data, custom-cni-conf], value: "false" }
      oneOf: ["false"]
      fix: set the Helm value cni.customConf=false, as Brood switches to the configuration that Cilium writes
      onlyAsTarget: true
  enforcesNetworkPolicy: true
  leaves:
    links: ["cilium_*", lxc_health]
    routeTables: [200, 202, 2004, 2005]
    iptablesChains: ["CILIUM_*", "OLD_CILIUM_*"]
    files: [/run/cilium, /var/lib/cilium, /sys/fs/bpf/cilium, "/sys/fs/bpf/tc/globals/cilium_*"]
    nodeConditions: [CiliumIsUp]
    nodeAnnotations: ["network.cilium.io/*", "io.cilium.network.*"]
    nodeTaints: [node.cilium.io/agent-not-ready]
