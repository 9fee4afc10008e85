{{- /* Made by `brood chart`. Change the definitions in Rust, and run that again. */}}
{{- include "brood.refuseForeign" (dict "name" "vmsnapshots.brood.dev" "kind" "brood.dev/v1alpha1/VMSnapshot" "fix" "remove it" "served" .Capabilities.APIVersions) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: vmsnapshots.brood.dev
spec:
  group: brood.dev
  names:
    kind: VMSnapshot
    plural: vmsnapshots
    shortNames:
    - vmsnap
    singular: vmsnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vm
      name: VM
      type: string
    - jsonPath: .spec.purpose
      name: Purpose
      type: string
    - jsonPath: .spec.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A complete snapshot in the registry. The snapshot is retained for as long as
          this object exists.
        properties:
          spec:
            description: The name of the resource is the snapshot ID.
            properties:
              digest:
                description: The digest of the snapshot's manifest in the namespace's repository.
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
                x-kubernetes-validations:
                - message: a snapshot's digest cannot change
                  rule: self == oldSelf
              node:
                description: The node on which the snapshot was taken, and on which it restores fastest.
                nullable: true
                type: string
              purpose:
                description: |-
                  Fork: sub-agents on other nodes started from the snapshot. Resume: the slot resumes from it if its pod
                  is replaced. Saved: a set or a pod can use the value of vm as an image. Disks: it contains the data
                  volumes of a VirtualMachine, which are listed in its labels. Checkpoint: it is one member of the
                  Checkpoint that owns it. Restore: the slot is about to start from it or roll back to it. Stray: the
                  pod named in `vm` pushed it but no VMSnapshot was created, so it is deleted immediately.
                enum:
                - Fork
                - Resume
                - Saved
                - Disks
                - Checkpoint
                - Restore
                - Stray
                type: string
              recordedAt:
                description: |-
                  The creation time in microseconds since the Unix epoch. A VM name resolves to its most recent
                  snapshot.
                format: int64
                type: integer
              setUid:
                description: |-
                  The UID of the VM's set, or of its pod if it had no set. For a VirtualMachine, this is the VM's
                  identity.
                type: string
              slot:
                description: The VM's index in its set. The main agent has slot 0.
                format: uint32
                minimum: 0.0
                type: integer
              toolbox:
                description: The toolbox name, which replaces the slot for a toolbox.
                nullable: true
                type: string
              vm:
                description: The name of the source VM.
                type: string
            required:
            - digest
            - purpose
            - recordedAt
            - setUid
            - slot
            - vm
            type: object
        required:
        - spec
        title: VMSnapshot
        type: object
    served: true
    storage: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: brood:view
rules:
- apiGroups:
  - brood.dev
  resources:
  - vmsnapshots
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
  name: brood:edit
rules:
- apiGroups:
  - brood.dev
  resources:
  - vmsnapshots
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
  name: brood:operator
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests
  verbs:
  - list
  - watch
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests/approval
  verbs:
  - patch
- apiGroups:
  - certificates.k8s.io
  resourceNames:
  - kubernetes.io/kubelet-serving
  resources:
  - signers
  verbs:
  - approve
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - brood.dev
  resources:
  - vmsnapshots
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:operator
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
  name: brood:operator
  namespace: brood-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - brood-operator
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:operator
  namespace: brood-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: brood:operator
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: brood:operator
- kind: ServiceAccount
  name: brood-operator
  namespace: brood-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:node
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - brood.dev
  resources:
  - vmsnapshots
  verbs:
  - list
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:node
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:node-ask
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-bootstrapper
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:brood
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:node-join
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:brood
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:node-renew
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
