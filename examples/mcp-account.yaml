# An account for `brood mcp`, with the RBAC permissions that its tools need in one namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcp
rules:
  - apiGroups: [cocoonset.cocoonstack.io]
    resources: [cocoonsets, cocoonhibernations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [brood.dev]
    resources: [checkpoints]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [brood.dev]
    resources: [vmsnapshots]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcp
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcp}
subjects:
  - {kind: ServiceAccount, name: mcp}
