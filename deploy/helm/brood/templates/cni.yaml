{{- /* Made by `brood chart`. Change the definitions in Rust, and run that again. */}}
{{- if and .Values.cni }}
{{- include "brood.refuseForeign" (dict "name" "cnimigrations.network.deckhouse.io" "kind" "network.deckhouse.io/v1alpha1/CNIMigration" "fix" "set cni=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "cninodemigrations.network.deckhouse.io" "kind" "network.deckhouse.io/v1alpha1/CNINodeMigration" "fix" "set cni=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "cniproviders.brood.dev" "kind" "brood.dev/v1alpha1/CNIProvider" "fix" "set cni=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "nodenetworks.brood.dev" "kind" "brood.dev/v1alpha1/NodeNetwork" "fix" "set cni=false" "served" .Capabilities.APIVersions) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: cnimigrations.network.deckhouse.io
spec:
  group: network.deckhouse.io
  names:
    kind: CNIMigration
    plural: cnimigrations
    shortNames:
    - cnim
    singular: cnimigration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.currentCNI
      name: From
      type: string
    - jsonPath: .spec.targetCNI
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nodesTotal
      name: Nodes
      type: integer
    - jsonPath: .status.nodesSucceeded
      name: Succeeded
      type: integer
    - jsonPath: .status.nodesFailed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Switches the cluster's pod network, node by node. Deleting it midway rolls back.
        properties:
          spec:
            properties:
              targetCNI:
                description: The name of the CNIProvider to switch to.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: targetCNI cannot change; roll back, and create another CNIMigration
                  rule: self == oldSelf
            required:
            - targetCNI
            type: object
          status:
            nullable: true
            properties:
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              course:
                description: >-
                  The plan that the preflight checks produced. Later changes to a provider do not
                  affect it.
                nullable: true
                properties:
                  source:
                    description: A provider with its settings resolved for this cluster.
                    properties:
                      gate:
                        description: A DaemonSet and the node label that allows it to run.
                        nullable: true
                        properties:
                          label:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                        required:
                        - label
                        - name
                        - namespace
                        type: object
                      isManaged:
                        description: Whether Brood enables the network on each node, including nodes that join later.
                        type: boolean
                      leaves:
                        default: {}
                        description: |-
                          The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
                          the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
                          `*` is a wildcard.
                        properties:
                          files:
                            description: |-
                              Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
                              component can contain `*`.
                            items:
                              pattern: ^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$
                              type: string
                            type: array
                          iptablesChains:
                            description: >-
                              Chains in iptables and ip6tables, which are removed with the rules that jump to
                              them.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          iptablesComments:
                            description: The comments that identify the network's rules in other chains.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          links:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nftTables:
                            description: The names of nftables tables in any address family.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeAnnotations:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeConditions:
                            description: The reasons of the Node conditions that the network sets.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeTaints:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          routeTables:
                            description: Routing tables, which are removed with the policy rules that reference them.
                            items:
                              format: uint32
                              minimum: 0.0
                              type: integer
                            type: array
                        type: object
                      name:
                        type: string
                      ranges:
                        items:
                          type: string
                        type: array
                      recognise:
                        description: Selects the CNI configurations that belong to this network.
                        properties:
                          network:
                            description: The `name` of the configuration. By default any name matches.
                            nullable: true
                            type: string
                          plugin:
                            description: The `type` of the first plugin.
                            type: string
                        required:
                        - plugin
                        type: object
                      template:
                        description: The configuration template of a network that Brood provides.
                        nullable: true
                        properties:
                          conflist:
                            type: string
                          mtu:
                            format: uint32
                            minimum: 0.0
                            type: integer
                          nodePrefixLength:
                            format: uint8
                            maximum: 255.0
                            minimum: 0.0
                            type: integer
                        required:
                        - conflist
                        - mtu
                        - nodePrefixLength
                        type: object
                    required:
                    - isManaged
                    - name
                    - ranges
                    - recognise
                    type: object
                  stage:
                    description: >-
                      The stage changes from `Moving` exactly once, and is persisted before the
                      controller acts on it.
                    enum:
                    - Moving
                    - CleaningUp
                    - RollingBack
                    type: string
                  target:
                    description: A provider with its settings resolved for this cluster.
                    properties:
                      gate:
                        description: A DaemonSet and the node label that allows it to run.
                        nullable: true
                        properties:
                          label:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                        required:
                        - label
                        - name
                        - namespace
                        type: object
                      isManaged:
                        description: Whether Brood enables the network on each node, including nodes that join later.
                        type: boolean
                      leaves:
                        default: {}
                        description: |-
                          The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
                          the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
                          `*` is a wildcard.
                        properties:
                          files:
                            description: |-
                              Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
                              component can contain `*`.
                            items:
                              pattern: ^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$
                              type: string
                            type: array
                          iptablesChains:
                            description: >-
                              Chains in iptables and ip6tables, which are removed with the rules that jump to
                              them.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          iptablesComments:
                            description: The comments that identify the network's rules in other chains.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          links:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nftTables:
                            description: The names of nftables tables in any address family.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeAnnotations:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeConditions:
                            description: The reasons of the Node conditions that the network sets.
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          nodeTaints:
                            items:
                              pattern: ^[^*]{2}
                              type: string
                            type: array
                          routeTables:
                            description: Routing tables, which are removed with the policy rules that reference them.
                            items:
                              format: uint32
                              minimum: 0.0
                              type: integer
                            type: array
                        type: object
                      name:
                        type: string
                      ranges:
                        items:
                          type: string
                        type: array
                      recognise:
                        description: Selects the CNI configurations that belong to this network.
                        properties:
                          network:
                            description: The `name` of the configuration. By default any name matches.
                            nullable: true
                            type: string
                          plugin:
                            description: The `type` of the first plugin.
                            type: string
                        required:
                        - plugin
                        type: object
                      template:
                        description: The configuration template of a network that Brood provides.
                        nullable: true
                        properties:
                          conflist:
                            type: string
                          mtu:
                            format: uint32
                            minimum: 0.0
                            type: integer
                          nodePrefixLength:
                            format: uint8
                            maximum: 255.0
                            minimum: 0.0
                            type: integer
                        required:
                        - conflist
                        - mtu
                        - nodePrefixLength
                        type: object
                    required:
                    - isManaged
                    - name
                    - ranges
                    - recognise
                    type: object
                required:
                - source
                - stage
                - target
                type: object
              currentCNI:
                description: The CNI that the nodes used when the migration started.
                type: string
              failedSummary:
                items:
                  properties:
                    node:
                      type: string
                    reason:
                      type: string
                  required:
                  - node
                  - reason
                  type: object
                type: array
              nodesFailed:
                format: uint32
                minimum: 0.0
                type: integer
              nodesSucceeded:
                description: The number of nodes whose pods are on the target network.
                format: uint32
                minimum: 0.0
                type: integer
              nodesTotal:
                format: uint32
                minimum: 0.0
                type: integer
              phase:
                enum:
                - Pending
                - Blocked
                - Refused
                - Preparing
                - Migrating
                - Paused
                - Failed
                - AwaitingCleanup
                - CleaningUp
                - Succeeded
                - RollingBack
                - RolledBack
                type: string
            type: object
        required:
        - spec
        title: CNIMigration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: cninodemigrations.network.deckhouse.io
spec:
  group: network.deckhouse.io
  names:
    kind: CNINodeMigration
    plural: cninodemigrations
    shortNames:
    - cninm
    singular: cninodemigration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[-1:].type
      name: Step
      type: string
    - jsonPath: .status.conditions[-1:].reason
      name: State
      type: string
    - jsonPath: .status.conditions[-1:].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The progress of one node in a CNIMigration.
        properties:
          spec:
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: One condition for each step that the node has reached, in order.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - spec
        title: CNINodeMigration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: cniproviders.brood.dev
spec:
  group: brood.dev
  names:
    kind: CNIProvider
    plural: cniproviders
    shortNames:
    - cnip
    singular: cniprovider
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.recognise.plugin
      name: Plugin
      type: string
    - jsonPath: .spec.daemonSet.name
      name: DaemonSet
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A pod network that a CNIMigration can switch from or to.
        properties:
          spec:
            properties:
              bridge:
                description: The bridge to which pods are attached.
                nullable: true
                properties:
                  field:
                    default: []
                    description: >-
                      The path to the value within the object. The path can descend into embedded
                      JSON strings.
                    items:
                      type: string
                    type: array
                  object:
                    description: The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
                    nullable: true
                    pattern: ^/apis?/[A-Za-z0-9${}./:-]+$
                    type: string
                  value:
                    description: The value that is used if the object does not provide one.
                    nullable: true
                    type: string
                type: object
              conflist:
                description: |-
                  A CNI configuration that Brood writes on each node, together with routes to the other nodes.
                  `${subnet}`, `${mtu}` and `${ipamDir}` are substituted.
                maxLength: 16384
                nullable: true
                type: string
              daemonSet:
                description: >-
                  The DaemonSet that runs the network and writes its CNI configuration on each
                  node.
                nullable: true
                properties:
                  label:
                    description: |-
                      The node label that the DaemonSet's nodeSelector requires to be `enabled`. The default is
                      `cni.brood.dev/PROVIDER`.
                    nullable: true
                    type: string
                  name:
                    type: string
                  namespace:
                    description: The DaemonSet's namespace. By default all namespaces are searched.
                    nullable: true
                    type: string
                required:
                - name
                type: object
              enforcesNetworkPolicy:
                default: false
                type: boolean
              leaves:
                default: {}
                description: |-
                  The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
                  the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
                  `*` is a wildcard.
                properties:
                  files:
                    description: |-
                      Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
                      component can contain `*`.
                    items:
                      pattern: ^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$
                      type: string
                    type: array
                  iptablesChains:
                    description: >-
                      Chains in iptables and ip6tables, which are removed with the rules that jump to
                      them.
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  iptablesComments:
                    description: The comments that identify the network's rules in other chains.
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  links:
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  nftTables:
                    description: The names of nftables tables in any address family.
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  nodeAnnotations:
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  nodeConditions:
                    description: The reasons of the Node conditions that the network sets.
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  nodeTaints:
                    items:
                      pattern: ^[^*]{2}
                      type: string
                    type: array
                  routeTables:
                    description: Routing tables, which are removed with the policy rules that reference them.
                    items:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    type: array
                type: object
              mtu:
                description: The pod MTU, if it is fixed.
                nullable: true
                properties:
                  field:
                    default: []
                    description: >-
                      The path to the value within the object. The path can descend into embedded
                      JSON strings.
                    items:
                      type: string
                    type: array
                  object:
                    description: The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
                    nullable: true
                    pattern: ^/apis?/[A-Za-z0-9${}./:-]+$
                    type: string
                  value:
                    description: The value that is used if the object does not provide one.
                    nullable: true
                    type: string
                type: object
              nodePrefixLength:
                description: The prefix length of each node's `${subnet}`. The default is 24.
                format: uint8
                maximum: 29.0
                minimum: 8.0
                nullable: true
                type: integer
              range:
                description: |-
                  The pod CIDRs, as IPv4 ranges separated by spaces or commas. With a conflist, the default is an unused
                  range.
                nullable: true
                properties:
                  field:
                    default: []
                    description: >-
                      The path to the value within the object. The path can descend into embedded
                      JSON strings.
                    items:
                      type: string
                    type: array
                  object:
                    description: The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
                    nullable: true
                    pattern: ^/apis?/[A-Za-z0-9${}./:-]+$
                    type: string
                  value:
                    description: The value that is used if the object does not provide one.
                    nullable: true
                    type: string
                type: object
              recognise:
                description: |-
                  Identifies the network's CNI configurations. The default is the first plugin and the name of
                  `conflist`.
                nullable: true
                properties:
                  network:
                    description: The `name` of the configuration. By default any name matches.
                    nullable: true
                    type: string
                  plugin:
                    description: The `type` of the first plugin.
                    type: string
                required:
                - plugin
                type: object
              requires:
                default: []
                description: >-
                  The settings that the network requires in order to run alongside another
                  network.
                items:
                  properties:
                    fix:
                      description: The remediation message that is shown if the requirement is not met.
                      type: string
                    oneOf:
                      items:
                        type: string
                      type: array
                    onlyAsTarget:
                      default: false
                      description: If true, the requirement does not apply when this network is the source.
                      type: boolean
                    setting:
                      description: A value that is either a literal or read from a cluster object.
                      properties:
                        field:
                          default: []
                          description: >-
                            The path to the value within the object. The path can descend into embedded
                            JSON strings.
                          items:
                            type: string
                          type: array
                        object:
                          description: The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
                          nullable: true
                          pattern: ^/apis?/[A-Za-z0-9${}./:-]+$
                          type: string
                        value:
                          description: The value that is used if the object does not provide one.
                          nullable: true
                          type: string
                      type: object
                  required:
                  - fix
                  - oneOf
                  - setting
                  type: object
                type: array
              tunnelOverhead:
                default: 0
                description: The encapsulation overhead of the tunnel, in bytes.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                type: integer
              tunnelPort:
                description: The UDP port of the network's tunnel.
                nullable: true
                properties:
                  field:
                    default: []
                    description: >-
                      The path to the value within the object. The path can descend into embedded
                      JSON strings.
                    items:
                      type: string
                    type: array
                  object:
                    description: The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
                    nullable: true
                    pattern: ^/apis?/[A-Za-z0-9${}./:-]+$
                    type: string
                  value:
                    description: The value that is used if the object does not provide one.
                    nullable: true
                    type: string
                type: object
              usesNodePodCIDR:
                default: false
                description: >-
                  Whether the network allocates each node's pod addresses from the Node's
                  `podCIDR`.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: give daemonSet or conflist, not both
              rule: "!(has(self.daemonSet) && has(self.conflist))"
            - message: give recognise, or a conflist from which it is derived
              rule: has(self.recognise) || has(self.conflist)
        required:
        - spec
        title: CNIProvider
        type: object
        x-kubernetes-validations:
        - message: the name is part of a label, so it is limited to 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: nodenetworks.brood.dev
spec:
  group: brood.dev
  names:
    kind: NodeNetwork
    plural: nodenetworks
    singular: nodenetwork
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.configs[0].name
      name: Network
      type: string
    - jsonPath: .status.configs[0].plugins[0]
      name: Plugin
      type: string
    - jsonPath: .status.problem
      name: Problem
      type: string
    - jsonPath: .status.seenAt
      name: Seen
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The pod networks of one node. The operator writes the spec, and the node's
          agent writes the status.
        properties:
          spec:
            properties:
              active:
                description: The name of the network that new pods use.
                nullable: true
                type: string
              address:
                description: The node's IP address.
                format: ipv4
                nullable: true
                type: string
              inUse:
                description: >-
                  The addresses in use. All other leases of a network are freed before it becomes
                  active.
                items:
                  format: ipv4
                  type: string
                nullable: true
                type: array
              isPinned:
                default: false
                description: Whether the active network is enforced regardless of other configuration files.
                type: boolean
              networks:
                default: []
                description: The networks to configure. If the list is empty, the agent changes nothing.
                items:
                  properties:
                    network:
                      description: A provider with its settings resolved for this cluster.
                      properties:
                        gate:
                          description: A DaemonSet and the node label that allows it to run.
                          nullable: true
                          properties:
                            label:
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - label
                          - name
                          - namespace
                          type: object
                        isManaged:
                          description: Whether Brood enables the network on each node, including nodes that join later.
                          type: boolean
                        leaves:
                          default: {}
                          description: |-
                            The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
                            the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
                            `*` is a wildcard.
                          properties:
                            files:
                              description: |-
                                Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
                                component can contain `*`.
                              items:
                                pattern: ^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$
                                type: string
                              type: array
                            iptablesChains:
                              description: >-
                                Chains in iptables and ip6tables, which are removed with the rules that jump to
                                them.
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            iptablesComments:
                              description: The comments that identify the network's rules in other chains.
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            links:
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            nftTables:
                              description: The names of nftables tables in any address family.
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            nodeAnnotations:
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            nodeConditions:
                              description: The reasons of the Node conditions that the network sets.
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            nodeTaints:
                              items:
                                pattern: ^[^*]{2}
                                type: string
                              type: array
                            routeTables:
                              description: Routing tables, which are removed with the policy rules that reference them.
                              items:
                                format: uint32
                                minimum: 0.0
                                type: integer
                              type: array
                          type: object
                        name:
                          type: string
                        ranges:
                          items:
                            type: string
                          type: array
                        recognise:
                          description: Selects the CNI configurations that belong to this network.
                          properties:
                            network:
                              description: The `name` of the configuration. By default any name matches.
                              nullable: true
                              type: string
                            plugin:
                              description: The `type` of the first plugin.
                              type: string
                          required:
                          - plugin
                          type: object
                        template:
                          description: The configuration template of a network that Brood provides.
                          nullable: true
                          properties:
                            conflist:
                              type: string
                            mtu:
                              format: uint32
                              minimum: 0.0
                              type: integer
                            nodePrefixLength:
                              format: uint8
                              maximum: 255.0
                              minimum: 0.0
                              type: integer
                          required:
                          - conflist
                          - mtu
                          - nodePrefixLength
                          type: object
                      required:
                      - isManaged
                      - name
                      - ranges
                      - recognise
                      type: object
                    routes:
                      additionalProperties:
                        type: string
                      default: {}
                      description: Maps the subnet of each other node to that node's IP address.
                      type: object
                    subnet:
                      description: This node's subnet, if Brood provides the network.
                      nullable: true
                      type: string
                  required:
                  - network
                  type: object
                type: array
              peers:
                default: []
                description: |-
                  The IP addresses of all nodes, set during a purge. A route through any other gateway does not belong
                  to the network.
                items:
                  format: ipv4
                  type: string
                type: array
              progress:
                description: |-
                  The migration progress, which is stored here so that a step and its desired state are written
                  atomically.
                nullable: true
                properties:
                  attempt:
                    type: string
                  failure:
                    nullable: true
                    type: string
                  isBackward:
                    type: boolean
                  migration:
                    description: The UID of the CNIMigration.
                    type: string
                  since:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  step:
                    description: The step that is in progress.
                    enum:
                    - Prepare
                    - Queue
                    - Cordon
                    - Drain
                    - Switch
                    - Recreate
                    - Probe
                    - Rewire
                    - Uncordon
                    - Moved
                    - Stop
                    - Purge
                    - Done
                    type: string
                required:
                - attempt
                - isBackward
                - migration
                - since
                - step
                type: object
              purge:
                description: The network whose artifacts are removed from the node.
                nullable: true
                properties:
                  gate:
                    description: A DaemonSet and the node label that allows it to run.
                    nullable: true
                    properties:
                      label:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - label
                    - name
                    - namespace
                    type: object
                  isManaged:
                    description: Whether Brood enables the network on each node, including nodes that join later.
                    type: boolean
                  leaves:
                    default: {}
                    description: |-
                      The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
                      the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
                      `*` is a wildcard.
                    properties:
                      files:
                        description: |-
                          Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
                          component can contain `*`.
                        items:
                          pattern: ^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$
                          type: string
                        type: array
                      iptablesChains:
                        description: >-
                          Chains in iptables and ip6tables, which are removed with the rules that jump to
                          them.
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      iptablesComments:
                        description: The comments that identify the network's rules in other chains.
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      links:
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      nftTables:
                        description: The names of nftables tables in any address family.
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      nodeAnnotations:
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      nodeConditions:
                        description: The reasons of the Node conditions that the network sets.
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      nodeTaints:
                        items:
                          pattern: ^[^*]{2}
                          type: string
                        type: array
                      routeTables:
                        description: Routing tables, which are removed with the policy rules that reference them.
                        items:
                          format: uint32
                          minimum: 0.0
                          type: integer
                        type: array
                    type: object
                  name:
                    type: string
                  ranges:
                    items:
                      type: string
                    type: array
                  recognise:
                    description: Selects the CNI configurations that belong to this network.
                    properties:
                      network:
                        description: The `name` of the configuration. By default any name matches.
                        nullable: true
                        type: string
                      plugin:
                        description: The `type` of the first plugin.
                        type: string
                    required:
                    - plugin
                    type: object
                  template:
                    description: The configuration template of a network that Brood provides.
                    nullable: true
                    properties:
                      conflist:
                        type: string
                      mtu:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      nodePrefixLength:
                        format: uint8
                        maximum: 255.0
                        minimum: 0.0
                        type: integer
                    required:
                    - conflist
                    - mtu
                    - nodePrefixLength
                    type: object
                required:
                - isManaged
                - name
                - ranges
                - recognise
                type: object
              stragglers:
                default: []
                description: |-
                  The addresses of the node's pods that are not on the active network. Host ports that forward to any
                  other address of an inactive network are removed.
                items:
                  format: ipv4
                  type: string
                type: array
            type: object
          status:
            nullable: true
            properties:
              configs:
                description: The CNI configurations, sorted by file name. Pods use the first.
                items:
                  description: >-
                    A summary of a CNI configuration. The other fields are omitted because they can
                    contain credentials.
                  properties:
                    bridge:
                      nullable: true
                      type: string
                    file:
                      type: string
                    name:
                      type: string
                    plugins:
                      description: The plugin chain, followed by the IPAM plugin.
                      items:
                        type: string
                      type: array
                    subnets:
                      items:
                        type: string
                      type: array
                  required:
                  - file
                  - name
                  - plugins
                  - subnets
                  type: object
                type: array
              hasStrictRpFilter:
                type: boolean
              leftovers:
                description: The artifacts of the purged network that still exist.
                items:
                  type: string
                type: array
              observedGeneration:
                format: int64
                type: integer
              plugins:
                description: The installed CNI plugins.
                items:
                  type: string
                type: array
              probeImage:
                description: The image for probe pods on this node.
                type: string
              problem:
                description: The reason why the spec could not be applied.
                nullable: true
                type: string
              seenAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              subnets:
                description: The subnets of the node's other links.
                items:
                  type: string
                type: array
              tunnels:
                additionalProperties:
                  format: uint16
                  maximum: 65535.0
                  minimum: 0.0
                  type: integer
                description: The UDP port of each tunnel device.
                type: object
              uplink:
                description: The link that has the node's IP address.
                nullable: true
                properties:
                  mtu:
                    format: uint32
                    minimum: 0.0
                    type: integer
                  name:
                    type: string
                  subnet:
                    type: string
                required:
                - mtu
                - name
                - subnet
                type: object
            type: object
        required:
        - spec
        title: NodeNetwork
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:cni-agent
rules:
- apiGroups:
  - brood.dev
  resources:
  - nodenetworks
  verbs:
  - list
  - watch
- apiGroups:
  - brood.dev
  resources:
  - nodenetworks/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:cni-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:cni-agent
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: brood:cni-agents
- kind: ServiceAccount
  name: brood-cni-agent
  namespace: brood-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator-cni
rules:
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - cnimigrations.network.deckhouse.io
  - cniproviders.brood.dev
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - brood.dev
  resourceNames:
  - simple-bridge
  - flannel
  - cilium
  - calico
  resources:
  - cniproviders
  verbs:
  - create
  - patch
- apiGroups:
  - network.deckhouse.io
  resources:
  - cnimigrations
  - cnimigrations/status
  - cnimigrations/finalizers
  - cninodemigrations
  - cninodemigrations/status
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
- apiGroups:
  - brood.dev
  resources:
  - nodenetworks
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
- apiGroups:
  - brood.dev
  resources:
  - cniproviders
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - nodes
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - list
  - patch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - kubernetes
  resources:
  - services
  verbs:
  - get
- apiGroups:
  - crd.projectcalico.org
  resources:
  - ippools
  - felixconfigurations
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - networking.k8s.io
  resources:
  - servicecidrs
  - networkpolicies
  verbs:
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator-cni
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:operator-cni
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: brood:operator
- kind: ServiceAccount
  name: brood-operator
  namespace: brood-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator-cni
  namespace: brood-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - cni-witness
  resources:
  - services
  verbs:
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator-cni
  namespace: brood-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: brood:operator-cni
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: brood:operator
- kind: ServiceAccount
  name: brood-operator
  namespace: brood-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: cni-agents.brood.dev
spec:
  matchConditions:
  - expression: >-
      request.userInfo.username ==
      'system:serviceaccount:brood-system:brood-cni-agent' || 'brood:cni-agents' in request.userInfo.groups
    name: agent
  matchConstraints:
    resourceRules:
    - apiGroups:
      - brood.dev
      apiVersions:
      - "*"
      operations:
      - UPDATE
      resources:
      - nodenetworks/status
  validations:
  - expression: >-
      request.userInfo.username == 'brood:cni-agent:' + request.name || request.name
      in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent reports only on its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: cni-agents.brood.dev
spec:
  policyName: cni-agents.brood.dev
  validationActions:
  - Deny
{{- end }}
