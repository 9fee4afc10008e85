# A bridge on each node, and a route to each other node. The nodes must share a subnet.
apiVersion: brood.dev/v1alpha1
kind: CNIProvider
metadata:
  name: simple-bridge
spec:
  recognise:
    plugin: bridge
  # Not cni0, which the network that it replaces may have.
  conflist: |
    {
      "cniVersion": "0.4.0",
      "name": "simple-bridge",
      "plugins": [
        {
          "type": "bridge",
          "bridge": "brood0",
          "isGateway": true,
          "hairpinMode": true,
          "mtu": ${mtu},
          "ipam": {
            "type": "host-local",
            "ranges": [[{ "subnet": "${subnet}" }]],
            "routes": [{ "dst": "0.0.0.0/0" }],
            "dataDir": "${ipamDir}"
          }
        },
        { "type": "portmap", "capabilities": { "portMappings": true } }
      ]
    }
