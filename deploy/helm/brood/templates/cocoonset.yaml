{{- /* Made by `brood chart`. Change the definitions in Rust, and run that again. */}}
{{- if and .Values.cocoonset }}
{{- include "brood.refuseForeign" (dict "name" "cocoonsets.cocoonset.cocoonstack.io" "kind" "cocoonset.cocoonstack.io/v1/CocoonSet" "fix" "set cocoonset=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "cocoonhibernations.cocoonset.cocoonstack.io" "kind" "cocoonset.cocoonstack.io/v1/CocoonHibernation" "fix" "set cocoonset=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "checkpoints.brood.dev" "kind" "brood.dev/v1alpha1/Checkpoint" "fix" "set cocoonset=false" "served" .Capabilities.APIVersions) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: cocoonsets.cocoonset.cocoonstack.io
spec:
  group: cocoonset.cocoonstack.io
  names:
    categories:
    - cocoon
    kind: CocoonSet
    plural: cocoonsets
    shortNames:
    - cs
    singular: cocoonset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.readyAgents
      name: Ready
      type: integer
    - jsonPath: .status.desiredAgents
      name: Desired
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A main agent VM, and sub-agents forked from its live memory.
        properties:
          spec:
            description: A main agent VM, and sub-agents forked from its live memory.
            properties:
              agent:
                description: Configures the main agent and the number of sub-agents that are forked from it.
                properties:
                  backend:
                    description: This field has no effect, because every VM runs on QEMU.
                    enum:
                    - cloud-hypervisor
                    - firecracker
                    - null
                    nullable: true
                    type: string
                  connType:
                    description: |-
                      The connection protocol. The default is vnc if vncPort is set, and otherwise adb for android, rdp for
                      windows, and ssh.
                    enum:
                    - ssh
                    - rdp
                    - vnc
                    - adb
                    - null
                    nullable: true
                    type: string
                  envFrom:
                    description: Sources of environment variables for the processes that start in the VM.
                    items:
                      description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                      properties:
                        configMapRef:
                          description: The ConfigMap to select from
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          description: >-
                            Optional text to prepend to the name of each environment variable. May consist
                            of any printable ASCII characters except '='.
                          type: string
                        secretRef:
                          description: The Secret to select from
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    nullable: true
                    type: array
                  firmware:
                    description: >-
                      The firmware for a bootable disk image. By default it is detected from the
                      partition table.
                    enum:
                    - bios
                    - uefi
                    - null
                    nullable: true
                    type: string
                  forcePull:
                    description: If true, the image is resolved, or its URL is downloaded, at every start.
                    nullable: true
                    type: boolean
                  image:
                    description: A container image, a containerDisk, the URL of a disk image, or a snapshot name.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  imagePullSecrets:
                    description: Secrets that contain the credentials for the image's registry.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  livenessProbe:
                    description: A VM that fails this probe is restarted from its disk.
                    nullable: true
                    properties:
                      exec:
                        description: Succeeds if the command exits with status 0 in the guest.
                        nullable: true
                        properties:
                          command:
                            description: >-
                              Command is the command line to execute inside the container, the working
                              directory for the command  is root ('/') in the container's filesystem. The command is
                              simply exec'd, it is not run inside a shell, so traditional shell instructions
                              ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                              shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                            items:
                              type: string
                            type: array
                        type: object
                      failureThreshold:
                        description: |-
                          The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                          that queries the guest agent.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      guestAgentPing:
                        description: Succeeds while the guest's heartbeat status is green.
                        nullable: true
                        type: object
                      guestHeartbeat:
                        description: Succeeds while the guest's heartbeat status is at or above the threshold.
                        nullable: true
                        properties:
                          thresholdStatus:
                            default: green
                            description: >-
                              Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                              seconds.
                            enum:
                            - yellow
                            - green
                            type: string
                        type: object
                      guestInfo:
                        description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                        items:
                          properties:
                            key:
                              description: The key, which is always prefixed with "guestinfo.".
                              maxLength: 256
                              minLength: 1
                              type: string
                            value:
                              description: >-
                                An RE2 pattern, which may match any part of the value. An empty pattern matches
                                every value.
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - key
                          type: object
                        maxItems: 64
                        type: array
                      httpGet:
                        description: Succeeds if the HTTP status code is from 200 to 399.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          httpHeaders:
                            items:
                              description: HTTPHeader describes a custom header to be used in HTTP probes
                              properties:
                                name:
                                  description: >-
                                    The header field name. This will be canonicalized upon output, so case-variant
                                    names will be understood as the same header.
                                  type: string
                                value:
                                  description: The header field value
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                          scheme:
                            default: HTTP
                            description: The URL scheme. With HTTPS, the certificate is not verified.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        required:
                        - port
                        type: object
                      initialDelaySeconds:
                        description: The delay before the first attempt.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      periodSeconds:
                        default: 10
                        description: The interval between attempts.
                        format: int32
                        minimum: 1.0
                        type: integer
                      successThreshold:
                        description: The number of consecutive successes that are required. The default is 1.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      tcpSocket:
                        description: Succeeds if the port accepts a TCP connection.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                        required:
                        - port
                        type: object
                      terminationGracePeriodSeconds:
                        description: >-
                          The shutdown grace period after a probe failure. The default is the pod's grace
                          period.
                        format: int64
                        minimum: 1.0
                        nullable: true
                        type: integer
                      timeoutSeconds:
                        default: 10
                        description: The timeout of one attempt.
                        format: int32
                        maximum: 60.0
                        minimum: 1.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                        guestHeartbeat and guestInfo
                      rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                  mode:
                    default: clone
                    description: |-
                      With run, the image boots. With clone, VMs start as copies of a snapshot, or of a template that boots
                      once on each node.
                    enum:
                    - clone
                    - run
                    type: string
                  network:
                    description: The name of a CNI network on the node. The default is the node's first network.
                    nullable: true
                    type: string
                  noDirectIO:
                    description: This field has no effect.
                    nullable: true
                    type: boolean
                  os:
                    default: linux
                    description: The guest operating system, which determines the VM's devices.
                    enum:
                    - linux
                    - windows
                    - android
                    - macos
                    type: string
                    x-kubernetes-validations:
                    - message: "os: macos is not supported; use linux, windows or android"
                      rule: self != 'macos'
                  ports:
                    description: Named guest ports, for use by probes and Services.
                    items:
                      properties:
                        name:
                          maxLength: 15
                          nullable: true
                          pattern: ^([0-9]+-?)*[a-z](-?[a-z0-9])*$
                          type: string
                        port:
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        protocol:
                          default: TCP
                          enum:
                          - TCP
                          - UDP
                          type: string
                      required:
                      - port
                      type: object
                    maxItems: 64
                    nullable: true
                    type: array
                  probePort:
                    description: >-
                      If there is no readinessProbe, the VM is ready when this TCP port accepts
                      connections.
                    format: int32
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  readinessProbe:
                    description: The probe that determines whether the VM is ready.
                    nullable: true
                    properties:
                      exec:
                        description: Succeeds if the command exits with status 0 in the guest.
                        nullable: true
                        properties:
                          command:
                            description: >-
                              Command is the command line to execute inside the container, the working
                              directory for the command  is root ('/') in the container's filesystem. The command is
                              simply exec'd, it is not run inside a shell, so traditional shell instructions
                              ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                              shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                            items:
                              type: string
                            type: array
                        type: object
                      failureThreshold:
                        description: |-
                          The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                          that queries the guest agent.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      guestAgentPing:
                        description: Succeeds while the guest's heartbeat status is green.
                        nullable: true
                        type: object
                      guestHeartbeat:
                        description: Succeeds while the guest's heartbeat status is at or above the threshold.
                        nullable: true
                        properties:
                          thresholdStatus:
                            default: green
                            description: >-
                              Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                              seconds.
                            enum:
                            - yellow
                            - green
                            type: string
                        type: object
                      guestInfo:
                        description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                        items:
                          properties:
                            key:
                              description: The key, which is always prefixed with "guestinfo.".
                              maxLength: 256
                              minLength: 1
                              type: string
                            value:
                              description: >-
                                An RE2 pattern, which may match any part of the value. An empty pattern matches
                                every value.
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - key
                          type: object
                        maxItems: 64
                        type: array
                      httpGet:
                        description: Succeeds if the HTTP status code is from 200 to 399.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          httpHeaders:
                            items:
                              description: HTTPHeader describes a custom header to be used in HTTP probes
                              properties:
                                name:
                                  description: >-
                                    The header field name. This will be canonicalized upon output, so case-variant
                                    names will be understood as the same header.
                                  type: string
                                value:
                                  description: The header field value
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                          scheme:
                            default: HTTP
                            description: The URL scheme. With HTTPS, the certificate is not verified.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        required:
                        - port
                        type: object
                      initialDelaySeconds:
                        description: The delay before the first attempt.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      periodSeconds:
                        default: 10
                        description: The interval between attempts.
                        format: int32
                        minimum: 1.0
                        type: integer
                      successThreshold:
                        description: The number of consecutive successes that are required. The default is 1.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      tcpSocket:
                        description: Succeeds if the port accepts a TCP connection.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                        required:
                        - port
                        type: object
                      terminationGracePeriodSeconds:
                        description: >-
                          The shutdown grace period after a probe failure. The default is the pod's grace
                          period.
                        format: int64
                        minimum: 1.0
                        nullable: true
                        type: integer
                      timeoutSeconds:
                        default: 10
                        description: The timeout of one attempt.
                        format: int32
                        maximum: 60.0
                        minimum: 1.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                        guestHeartbeat and guestInfo
                      rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                  replicas:
                    default: 0
                    description: The number of sub-agents to fork, not counting the main agent.
                    format: int32
                    maximum: 9999.0
                    minimum: 0.0
                    type: integer
                  resources:
                    description: >-
                      The guest is sized by the limits, then by the requests, and otherwise has 1
                      vCPU and 512Mi.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This field depends on the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  serviceAccountName:
                    description: >-
                      Each VM receives its own token for this service account. If the field is
                      omitted, no token is mounted.
                    nullable: true
                    type: string
                  startupProbe:
                    description: >-
                      The other probes start after this probe succeeds. A VM that fails it is
                      restarted from its disk.
                    nullable: true
                    properties:
                      exec:
                        description: Succeeds if the command exits with status 0 in the guest.
                        nullable: true
                        properties:
                          command:
                            description: >-
                              Command is the command line to execute inside the container, the working
                              directory for the command  is root ('/') in the container's filesystem. The command is
                              simply exec'd, it is not run inside a shell, so traditional shell instructions
                              ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                              shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                            items:
                              type: string
                            type: array
                        type: object
                      failureThreshold:
                        description: |-
                          The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                          that queries the guest agent.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      guestAgentPing:
                        description: Succeeds while the guest's heartbeat status is green.
                        nullable: true
                        type: object
                      guestHeartbeat:
                        description: Succeeds while the guest's heartbeat status is at or above the threshold.
                        nullable: true
                        properties:
                          thresholdStatus:
                            default: green
                            description: >-
                              Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                              seconds.
                            enum:
                            - yellow
                            - green
                            type: string
                        type: object
                      guestInfo:
                        description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                        items:
                          properties:
                            key:
                              description: The key, which is always prefixed with "guestinfo.".
                              maxLength: 256
                              minLength: 1
                              type: string
                            value:
                              description: >-
                                An RE2 pattern, which may match any part of the value. An empty pattern matches
                                every value.
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - key
                          type: object
                        maxItems: 64
                        type: array
                      httpGet:
                        description: Succeeds if the HTTP status code is from 200 to 399.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          httpHeaders:
                            items:
                              description: HTTPHeader describes a custom header to be used in HTTP probes
                              properties:
                                name:
                                  description: >-
                                    The header field name. This will be canonicalized upon output, so case-variant
                                    names will be understood as the same header.
                                  type: string
                                value:
                                  description: The header field value
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                          scheme:
                            default: HTTP
                            description: The URL scheme. With HTTPS, the certificate is not verified.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        required:
                        - port
                        type: object
                      initialDelaySeconds:
                        description: The delay before the first attempt.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      periodSeconds:
                        default: 10
                        description: The interval between attempts.
                        format: int32
                        minimum: 1.0
                        type: integer
                      successThreshold:
                        description: The number of consecutive successes that are required. The default is 1.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      tcpSocket:
                        description: Succeeds if the port accepts a TCP connection.
                        nullable: true
                        properties:
                          host:
                            description: >-
                              The host to connect to from the pod's network namespace. The default is the VM
                              itself.
                            nullable: true
                            type: string
                          port:
                            description: A port number, or the name of one of the VM's ports.
                            maxLength: 15
                            maximum: 65535.0
                            minimum: 1.0
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            x-kubernetes-int-or-string: true
                        required:
                        - port
                        type: object
                      terminationGracePeriodSeconds:
                        description: >-
                          The shutdown grace period after a probe failure. The default is the pod's grace
                          period.
                        format: int64
                        minimum: 1.0
                        nullable: true
                        type: integer
                      timeoutSeconds:
                        default: 10
                        description: The timeout of one attempt.
                        format: int32
                        maximum: 60.0
                        minimum: 1.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                        guestHeartbeat and guestInfo
                      rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                  storage:
                    description: The size of the thin-provisioned disk. The default is 10Gi.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  vncPort:
                    description: |-
                      Serves the display over VNC on this port of the pod's IP address. The password is in the Secret
                      POD-vnc.
                    format: int32
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - image
                type: object
              fromCheckpoint:
                description: |-
                  The members start as copies of the members of this Checkpoint. The field has no effect after they have
                  started.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              hibernatePolicy:
                default: retain
                description: >-
                  Whether suspended VMs keep their pods, and therefore their IP addresses and
                  resource requests.
                enum:
                - retain
                - release
                type: string
              idleTimeout:
                description: |-
                  A VM with no streams, network traffic or CPU activity for this duration is hibernated until its next
                  use.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: the value must be a duration of at least one second, such as 90s, 1h30m or 7d
                  rule: >-
                    self.matches('^([0-9]{1,5}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$') &&
                    self.matches('[1-9]')
              nodeName:
                description: Migrates every VM to this node, preserving its memory.
                maxLength: 253
                nullable: true
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              nodePool:
                default: default
                description: New VMs are scheduled on nodes whose cocoonstack.io/pool label has this value.
                type: string
              snapshotCompatibilityClass:
                description: >-
                  VMs are scheduled only on nodes whose cocoonstack.io/snapshot-cpu-class label
                  has this value.
                maxLength: 63
                nullable: true
                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                type: string
              snapshotPolicy:
                default: always
                description: Selects the VMs that are saved as snapshots before they are deleted.
                enum:
                - always
                - main-only
                - never
                type: string
              suspend:
                default: false
                description: |-
                  If true, every VM of the set is hibernated. Setting it to false resumes the VMs from their saved
                  state.
                type: boolean
              toolboxes:
                description: Companion VMs, each of which has its own pod.
                items:
                  description: >-
                    As a pod annotation, each probe overrides the container's probe and can change
                    while the VM runs.
                  properties:
                    backend:
                      description: This field has no effect, because every VM runs on QEMU.
                      enum:
                      - cloud-hypervisor
                      - firecracker
                      - null
                      nullable: true
                      type: string
                    connType:
                      description: |-
                        The connection protocol. The default is vnc if vncPort is set, and otherwise adb for android, rdp for
                        windows, and ssh.
                      enum:
                      - ssh
                      - rdp
                      - vnc
                      - adb
                      - null
                      nullable: true
                      type: string
                    envFrom:
                      description: Sources of environment variables for the processes that start in the VM.
                      items:
                        description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                        properties:
                          configMapRef:
                            description: The ConfigMap to select from
                            properties:
                              name:
                                description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                type: string
                              optional:
                                description: Specify whether the ConfigMap must be defined
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            description: >-
                              Optional text to prepend to the name of each environment variable. May consist
                              of any printable ASCII characters except '='.
                            type: string
                          secretRef:
                            description: The Secret to select from
                            properties:
                              name:
                                description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                type: string
                              optional:
                                description: Specify whether the Secret must be defined
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      nullable: true
                      type: array
                    firmware:
                      description: >-
                        The firmware for a bootable disk image. By default it is detected from the
                        partition table.
                      enum:
                      - bios
                      - uefi
                      - null
                      nullable: true
                      type: string
                    forcePull:
                      description: If true, the image is resolved, or its URL is downloaded, at every start.
                      nullable: true
                      type: boolean
                    image:
                      description: The image, in any format that agent.image accepts.
                      maxLength: 4096
                      nullable: true
                      type: string
                    imagePullSecrets:
                      description: Secrets that contain the credentials for the image's registry.
                      items:
                        description: >-
                          LocalObjectReference contains enough information to let you locate the
                          referenced object inside the same namespace.
                        properties:
                          name:
                            description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                            type: string
                        required:
                        - name
                        type: object
                      nullable: true
                      type: array
                    livenessProbe:
                      description: A VM that fails this probe is restarted from its disk.
                      nullable: true
                      properties:
                        exec:
                          description: Succeeds if the command exits with status 0 in the guest.
                          nullable: true
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: |-
                            The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                            that queries the guest agent.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        guestAgentPing:
                          description: Succeeds while the guest's heartbeat status is green.
                          nullable: true
                          type: object
                        guestHeartbeat:
                          description: Succeeds while the guest's heartbeat status is at or above the threshold.
                          nullable: true
                          properties:
                            thresholdStatus:
                              default: green
                              description: >-
                                Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                                seconds.
                              enum:
                              - yellow
                              - green
                              type: string
                          type: object
                        guestInfo:
                          description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                          items:
                            properties:
                              key:
                                description: The key, which is always prefixed with "guestinfo.".
                                maxLength: 256
                                minLength: 1
                                type: string
                              value:
                                description: >-
                                  An RE2 pattern, which may match any part of the value. An empty pattern matches
                                  every value.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - key
                            type: object
                          maxItems: 64
                          type: array
                        httpGet:
                          description: Succeeds if the HTTP status code is from 200 to 399.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            httpHeaders:
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                            scheme:
                              default: HTTP
                              description: The URL scheme. With HTTPS, the certificate is not verified.
                              enum:
                              - HTTP
                              - HTTPS
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: The delay before the first attempt.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        periodSeconds:
                          default: 10
                          description: The interval between attempts.
                          format: int32
                          minimum: 1.0
                          type: integer
                        successThreshold:
                          description: The number of consecutive successes that are required. The default is 1.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        tcpSocket:
                          description: Succeeds if the port accepts a TCP connection.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            The shutdown grace period after a probe failure. The default is the pod's grace
                            period.
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        timeoutSeconds:
                          default: 10
                          description: The timeout of one attempt.
                          format: int32
                          maximum: 60.0
                          minimum: 1.0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                          guestHeartbeat and guestInfo
                        rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                    mode:
                      default: run
                      description: A static toolbox is an external machine and has no pod.
                      enum:
                      - run
                      - clone
                      - static
                      type: string
                    name:
                      description: >-
                        The toolbox's pod is named SET-NAME. Other members can resolve both NAME and
                        SET-NAME.
                      maxLength: 61
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    network:
                      description: The name of a CNI network on the node. The default is the node's first network.
                      nullable: true
                      type: string
                    noDirectIO:
                      description: This field has no effect.
                      nullable: true
                      type: boolean
                    os:
                      default: linux
                      description: The guest operating system, which determines the VM's devices.
                      enum:
                      - linux
                      - windows
                      - android
                      - macos
                      type: string
                      x-kubernetes-validations:
                      - message: "os: macos is not supported; use linux, windows or android"
                        rule: self != 'macos'
                    ports:
                      description: Named guest ports, for use by probes and Services.
                      items:
                        properties:
                          name:
                            maxLength: 15
                            nullable: true
                            pattern: ^([0-9]+-?)*[a-z](-?[a-z0-9])*$
                            type: string
                          port:
                            format: int32
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          protocol:
                            default: TCP
                            enum:
                            - TCP
                            - UDP
                            type: string
                        required:
                        - port
                        type: object
                      maxItems: 64
                      nullable: true
                      type: array
                    probePort:
                      description: >-
                        If there is no readinessProbe, the VM is ready when this TCP port accepts
                        connections.
                      format: int32
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    readinessProbe:
                      description: The probe that determines whether the VM is ready.
                      nullable: true
                      properties:
                        exec:
                          description: Succeeds if the command exits with status 0 in the guest.
                          nullable: true
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: |-
                            The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                            that queries the guest agent.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        guestAgentPing:
                          description: Succeeds while the guest's heartbeat status is green.
                          nullable: true
                          type: object
                        guestHeartbeat:
                          description: Succeeds while the guest's heartbeat status is at or above the threshold.
                          nullable: true
                          properties:
                            thresholdStatus:
                              default: green
                              description: >-
                                Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                                seconds.
                              enum:
                              - yellow
                              - green
                              type: string
                          type: object
                        guestInfo:
                          description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                          items:
                            properties:
                              key:
                                description: The key, which is always prefixed with "guestinfo.".
                                maxLength: 256
                                minLength: 1
                                type: string
                              value:
                                description: >-
                                  An RE2 pattern, which may match any part of the value. An empty pattern matches
                                  every value.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - key
                            type: object
                          maxItems: 64
                          type: array
                        httpGet:
                          description: Succeeds if the HTTP status code is from 200 to 399.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            httpHeaders:
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                            scheme:
                              default: HTTP
                              description: The URL scheme. With HTTPS, the certificate is not verified.
                              enum:
                              - HTTP
                              - HTTPS
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: The delay before the first attempt.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        periodSeconds:
                          default: 10
                          description: The interval between attempts.
                          format: int32
                          minimum: 1.0
                          type: integer
                        successThreshold:
                          description: The number of consecutive successes that are required. The default is 1.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        tcpSocket:
                          description: Succeeds if the port accepts a TCP connection.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            The shutdown grace period after a probe failure. The default is the pod's grace
                            period.
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        timeoutSeconds:
                          default: 10
                          description: The timeout of one attempt.
                          format: int32
                          maximum: 60.0
                          minimum: 1.0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                          guestHeartbeat and guestInfo
                        rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                    resources:
                      description: >-
                        The guest is sized by the limits, then by the requests, and otherwise has 1
                        vCPU and 512Mi.
                      nullable: true
                      properties:
                        claims:
                          description: |-
                            Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                            This field depends on the DynamicResourceAllocation feature gate.

                            This field is immutable. It can only be set for containers.
                          items:
                            description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                            properties:
                              name:
                                description: >-
                                  Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                  where this field is used. It makes that resource available inside a container.
                                type: string
                              request:
                                description: >-
                                  Request is the name chosen for a request in the referenced claim. If empty,
                                  everything from the claim is made available, otherwise only the result of this
                                  request.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        limits:
                          additionalProperties:
                            description: |-
                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                              The serialization format is:

                              ``` <quantity>        ::= <signedNumber><suffix>

                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                              The sign will be omitted unless the number is negative.

                              Examples:

                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                            x-kubernetes-int-or-string: true
                          description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                          type: object
                        requests:
                          additionalProperties:
                            description: |-
                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                              The serialization format is:

                              ``` <quantity>        ::= <signedNumber><suffix>

                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                              The sign will be omitted unless the number is negative.

                              Examples:

                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                            x-kubernetes-int-or-string: true
                          description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                          type: object
                      type: object
                    serviceAccountName:
                      description: >-
                        Each VM receives its own token for this service account. If the field is
                        omitted, no token is mounted.
                      nullable: true
                      type: string
                    startupProbe:
                      description: >-
                        The other probes start after this probe succeeds. A VM that fails it is
                        restarted from its disk.
                      nullable: true
                      properties:
                        exec:
                          description: Succeeds if the command exits with status 0 in the guest.
                          nullable: true
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: |-
                            The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
                            that queries the guest agent.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        guestAgentPing:
                          description: Succeeds while the guest's heartbeat status is green.
                          nullable: true
                          type: object
                        guestHeartbeat:
                          description: Succeeds while the guest's heartbeat status is at or above the threshold.
                          nullable: true
                          properties:
                            thresholdStatus:
                              default: green
                              description: >-
                                Green requires a heartbeat in the last 3 seconds, and yellow in the last 10
                                seconds.
                              enum:
                              - yellow
                              - green
                              type: string
                          type: object
                        guestInfo:
                          description: Checks keys that the guest sets with vmware-rpctool. Every entry must match.
                          items:
                            properties:
                              key:
                                description: The key, which is always prefixed with "guestinfo.".
                                maxLength: 256
                                minLength: 1
                                type: string
                              value:
                                description: >-
                                  An RE2 pattern, which may match any part of the value. An empty pattern matches
                                  every value.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - key
                            type: object
                          maxItems: 64
                          type: array
                        httpGet:
                          description: Succeeds if the HTTP status code is from 200 to 399.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            httpHeaders:
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                            scheme:
                              default: HTTP
                              description: The URL scheme. With HTTPS, the certificate is not verified.
                              enum:
                              - HTTP
                              - HTTPS
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: The delay before the first attempt.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        periodSeconds:
                          default: 10
                          description: The interval between attempts.
                          format: int32
                          minimum: 1.0
                          type: integer
                        successThreshold:
                          description: The number of consecutive successes that are required. The default is 1.
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        tcpSocket:
                          description: Succeeds if the port accepts a TCP connection.
                          nullable: true
                          properties:
                            host:
                              description: >-
                                The host to connect to from the pod's network namespace. The default is the VM
                                itself.
                              nullable: true
                              type: string
                            port:
                              description: A port number, or the name of one of the VM's ports.
                              maxLength: 15
                              maximum: 65535.0
                              minimum: 1.0
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            The shutdown grace period after a probe failure. The default is the pod's grace
                            period.
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        timeoutSeconds:
                          default: 10
                          description: The timeout of one attempt.
                          format: int32
                          maximum: 60.0
                          minimum: 1.0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing,
                          guestHeartbeat and guestInfo
                        rule: "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
                    staticIP:
                      description: The IP address of a static toolbox.
                      maxLength: 45
                      nullable: true
                      type: string
                    staticVMID:
                      description: The value that the status reports as the vmID of a static toolbox.
                      maxLength: 256
                      nullable: true
                      type: string
                    storage:
                      description: The size of the thin-provisioned disk. The default is 10Gi.
                      nullable: true
                      x-kubernetes-int-or-string: true
                    vncPort:
                      description: |-
                        Serves the display over VNC on this port of the pod's IP address. The password is in the Secret
                        POD-vnc.
                      format: int32
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a toolbox's name cannot be only digits, because its pod name would collide with
                      an agent's
                    rule: "!self.name.matches('^[0-9]+$')"
                  - message: a static toolbox needs staticIP, an IP address
                    rule: self.mode != 'static' || has(self.staticIP) && isIP(self.staticIP)
                  - message: a static toolbox needs staticVMID
                    rule: self.mode != 'static' || has(self.staticVMID) && self.staticVMID != ''
                  - message: a toolbox needs an image, unless its mode is static
                    rule: self.mode == 'static' || has(self.image) && self.image != ''
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              ttl:
                description: >-
                  The set is deleted this long after its creation, according to its
                  snapshotPolicy.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: the value must be a duration of at least one second, such as 90s, 1h30m or 7d
                  rule: >-
                    self.matches('^([0-9]{1,5}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$') &&
                    self.matches('[1-9]')
            required:
            - agent
            type: object
            x-kubernetes-validations:
            - message: snapshotCompatibilityClass cannot change once it is set
              rule: "!has(oldSelf.snapshotCompatibilityClass) || oldSelf.snapshotCompatibilityClass == '' || has(self.snapshotCompatibilityClass) && self.snapshotCompatibilityClass == oldSelf.snapshotCompatibilityClass"
          status:
            nullable: true
            properties:
              agents:
                description: The status of the main agent, followed by that of each sub-agent.
                items:
                  properties:
                    connType:
                      enum:
                      - ssh
                      - rdp
                      - vnc
                      - adb
                      - null
                      nullable: true
                      type: string
                    forkedFrom:
                      description: The name of the VM that this one was forked from.
                      nullable: true
                      type: string
                    imageID:
                      description: The digest of the image that the VM was created from.
                      nullable: true
                      type: string
                    ip:
                      description: The IP address at which the VM is reachable.
                      nullable: true
                      type: string
                    phase:
                      description: >-
                        The pod's phase, Hibernated, or Idle for a VM that is hibernated until its next
                        use.
                      type: string
                    podName:
                      type: string
                    role:
                      description: Either main or sub-agent.
                      type: string
                    slot:
                      description: The agent's index. The main agent has slot 0.
                      format: int32
                      type: integer
                    vmID:
                      description: >-
                        The guest's /etc/machine-id, which is preserved across hibernation and
                        migration.
                      nullable: true
                      type: string
                    vmName:
                      description: The name under which the VM's snapshots are saved.
                      type: string
                    vncPort:
                      format: int32
                      nullable: true
                      type: integer
                  required:
                  - role
                  - slot
                  type: object
                type: array
              conditions:
                description: The Ready and Progressing conditions. Both report the reason for a failure.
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
              desiredAgents:
                description: The desired number of agents, including the main agent.
                format: int32
                type: integer
              desiredToolboxes:
                format: int32
                type: integer
              observedGeneration:
                description: The generation of the spec that this status reflects.
                format: int64
                type: integer
              phase:
                description: The current phase. Failed is not terminal, because the failed step is retried.
                enum:
                - Pending
                - Scaling
                - Running
                - Suspending
                - Suspended
                - Waking
                - Migrating
                - Failed
                type: string
              readyAgents:
                description: The number of agents that are running and pass their readiness probe.
                format: int32
                type: integer
              readyToolboxes:
                description: The number of ready toolboxes. A static toolbox always counts as ready.
                format: int32
                type: integer
              rebuilds:
                description: The members whose pods have failed since they were last ready.
                items:
                  properties:
                    failures:
                      description: >-
                        The number of consecutive failures. Each failure doubles the delay before the
                        next pod is created.
                      format: int32
                      type: integer
                    lastPod:
                      description: The UID of the last pod whose failure was counted.
                      type: string
                    podName:
                      type: string
                  required:
                  - failures
                  - lastPod
                  - podName
                  type: object
                type: array
              replicas:
                description: The number of sub-agents that have a pod.
                format: int32
                type: integer
              toolboxes:
                items:
                  properties:
                    connType:
                      enum:
                      - ssh
                      - rdp
                      - vnc
                      - adb
                      - null
                      nullable: true
                      type: string
                    imageID:
                      description: The digest of the image that the VM was created from.
                      nullable: true
                      type: string
                    ip:
                      description: The IP address at which the VM is reachable.
                      nullable: true
                      type: string
                    name:
                      type: string
                    phase:
                      description: >-
                        The pod's phase, Hibernated, or Idle for a VM that is hibernated until its next
                        use.
                      type: string
                    podName:
                      type: string
                    vmID:
                      description: >-
                        The guest's /etc/machine-id, which is preserved across hibernation and
                        migration.
                      nullable: true
                      type: string
                    vmName:
                      description: The name under which the VM's snapshots are saved.
                      type: string
                    vncPort:
                      format: int32
                      nullable: true
                      type: integer
                  required:
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        title: CocoonSet
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name is at most 58 characters, so that each pod's name fits in a
            hostname
          rule: size(self.metadata.name) <= 58
        - message: >-
            metadata.name and a toolbox's name are at most 62 characters together, so that
            its pod's name fits in a hostname
          rule: "!has(self.spec.toolboxes) || self.spec.toolboxes.all(t, size(self.metadata.name) + size(t.name) < 63)"
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.agent.replicas
        statusReplicasPath: .status.replicas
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
  name: cocoonhibernations.cocoonset.cocoonstack.io
spec:
  group: cocoonset.cocoonstack.io
  names:
    categories:
    - cocoon
    kind: CocoonHibernation
    plural: cocoonhibernations
    shortNames:
    - ch
    singular: cocoonhibernation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.podRef.name
      name: Pod
      type: string
    - jsonPath: .spec.desire
      name: Desire
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Hibernates the VM of one pod, or wakes it.
        properties:
          spec:
            properties:
              desire:
                description: The desired state. A VM runs only while no resource requests its hibernation.
                enum:
                - Hibernate
                - Wake
                type: string
              podRef:
                description: The target pod, in the same namespace. The field is immutable.
                properties:
                  name:
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: podRef cannot change; create another CocoonHibernation
                  rule: self == oldSelf
            required:
            - desire
            - podRef
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: The Ready condition reports the pending step or the reason for a failure.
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
              observedGeneration:
                description: The generation of the spec that this status reflects.
                format: int64
                type: integer
              phase:
                description: |-
                  The current phase. Hibernated means that the snapshot is in the registry. A Failed operation is
                  retried.
                enum:
                - Pending
                - Hibernating
                - Hibernated
                - Waking
                - Active
                - Failed
                type: string
              vmName:
                description: The name of the pod's VM.
                type: string
            type: object
        required:
        - spec
        title: CocoonHibernation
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
  name: checkpoints.brood.dev
spec:
  group: brood.dev
  names:
    categories:
    - cocoon
    kind: Checkpoint
    plural: checkpoints
    shortNames:
    - ckpt
    singular: checkpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.set
      name: Set
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.parent
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A consistent snapshot of every VM in a CocoonSet. It is retained after the set
          is deleted.
        properties:
          spec:
            properties:
              rollBackTo:
                description: |-
                  If set, the current state is saved in this checkpoint, and the set is then rolled back to the named
                  earlier checkpoint of the same set.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              set:
                description: The name of the CocoonSet.
                maxLength: 58
                minLength: 1
                type: string
              timeoutSeconds:
                default: 600
                description: >-
                  The checkpoint fails if every member has not been pushed to the registry within
                  this timeout.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                type: integer
            required:
            - set
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: The Ready condition reports the pending step or the reason for a failure.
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
              members:
                description: The VMs that the checkpoint contains.
                items:
                  properties:
                    podUid:
                      description: >-
                        The UID of the member's pod. It is absent for a VM that was hibernated without
                        a pod.
                      nullable: true
                      type: string
                    seat:
                      description: The member's slot number or toolbox name.
                      type: string
                  required:
                  - seat
                  type: object
                type: array
              parent:
                description: >-
                  The checkpoint that the set most recently created, rolled back to, or started
                  from.
                nullable: true
                type: string
              phase:
                description: The current phase. Ready and Failed are terminal.
                enum:
                - Pending
                - Pausing
                - Saving
                - RollingBack
                - Ready
                - Failed
                type: string
              setSpec:
                description: The spec of the CocoonSet when the checkpoint was taken.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              setUid:
                description: The UID of the CocoonSet when the checkpoint was taken.
                type: string
              takenAt:
                description: The time at which the members were requested to pause.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Checkpoint
        type: object
        x-kubernetes-validations:
        - message: a Checkpoint's spec is immutable; create another Checkpoint
          rule: self.spec == oldSelf.spec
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
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: brood:cocoonset-view
rules:
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonsets
  - cocoonsets/scale
  - cocoonhibernations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - brood.dev
  resources:
  - checkpoints
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: brood:cocoonset-edit
rules:
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonsets
  - cocoonsets/scale
  - cocoonhibernations
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - brood.dev
  resources:
  - checkpoints
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:cocoonset-operator
rules:
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonsets
  verbs:
  - get
  - list
  - watch
  - update
  - patch
  - delete
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonhibernations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonsets/status
  - cocoonhibernations/status
  verbs:
  - patch
- apiGroups:
  - cocoonset.cocoonstack.io
  resources:
  - cocoonsets/finalizers
  verbs:
  - update
- apiGroups:
  - brood.dev
  resources:
  - checkpoints
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - brood.dev
  resources:
  - checkpoints/status
  - checkpoints/finalizers
  verbs:
  - update
  - patch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - list
  - watch
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:cocoonset-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:cocoonset-operator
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
  name: cocoonsets.brood.dev
spec:
  matchConditions:
  - expression: >-
      oldObject == null || object.spec != oldObject.spec ||
      object.metadata.?annotations[?'brood.dev/start'].orValue('') !=
      oldObject.metadata.?annotations[?'brood.dev/start'].orValue('')
    name: new-spec
  matchConstraints:
    resourceRules:
    - apiGroups:
      - cocoonset.cocoonstack.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - cocoonsets
  validations:
  - expression: >-
      variables.vms.all(vm, ['readinessProbe', 'livenessProbe',
      'startupProbe'].all(probe, !(probe in vm) || !has(vm[probe].guestInfo) ||
      vm[probe].guestInfo.all(entry, !has(entry.value) || type(''.matches(string(entry.value))) == bool)))
  - expression: >-
      oldObject == null ||
      object.metadata.?annotations[?'brood.dev/head.v1'].orValue('') != oldObject.metadata.?annotations[?'brood.dev/head.v1'].orValue('') ||
      variables.vms.all(vm, variables.before.all(old, vm.?name != old.?name ||
      vm.?image.orValue('').replace(':latest', '') != old.?image.orValue('').replace(':latest', '')
      ||
      !quantity(string(vm.?storage.orValue('10Gi'))).isLessThan(quantity(string(old.?storage.orValue('10Gi'))))))
    message: >-
      storage cannot shrink, as the VM keeps its disk; change the image too for a new
      one
  variables:
  - expression: "[object.spec.agent] + object.spec.?toolboxes.orValue([])"
    name: vms
  - expression: "[oldObject.spec.agent] + oldObject.spec.?toolboxes.orValue([])"
    name: before
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: cocoonsets.brood.dev
spec:
  policyName: cocoonsets.brood.dev
  validationActions:
  - Deny
{{- end }}
