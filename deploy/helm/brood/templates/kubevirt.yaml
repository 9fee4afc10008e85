{{- /* Made by `brood chart`. Change the definitions in Rust, and run that again. */}}
{{- if and .Values.kubevirt }}
{{- include "brood.refuseForeign" (dict "name" "virtualmachineinstances.kubevirt.io" "kind" "kubevirt.io/v1/VirtualMachineInstance" "fix" "set kubevirt=false" "served" .Capabilities.APIVersions) }}
{{- include "brood.refuseForeign" (dict "name" "virtualmachines.kubevirt.io" "kind" "kubevirt.io/v1/VirtualMachine" "fix" "set kubevirt=false" "served" .Capabilities.APIVersions) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: brood
  name: virtualmachineinstances.kubevirt.io
spec:
  group: kubevirt.io
  names:
    categories:
    - all
    kind: VirtualMachineInstance
    plural: virtualmachineinstances
    shortNames:
    - vmi
    - vmis
    singular: virtualmachineinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.interfaces[0].ipAddress
      name: IP
      type: string
    - jsonPath: .status.nodeName
      name: NodeName
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One run of a VM. Its spec is immutable.
        properties:
          spec:
            properties:
              accessCredentials:
                description: accessCredentials is not supported by Brood; remove it
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-validations:
                - message: accessCredentials is not supported by Brood; remove it
                  rule: size(self) == 0
              affinity:
                description: Same as affinity in a pod spec.
                nullable: true
                properties:
                  nodeAffinity:
                    description: Describes node affinity scheduling rules for the pod.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                          expressions specified by this field, but it may choose a node that violates one or
                          more of the expressions. The node that is most preferred is the one with the
                          greatest sum of weights, i.e. for each node that meets all of the scheduling
                          requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                          compute a sum by iterating through the elements of this field and adding "weight"
                          to the sum if the node matches the corresponding matchExpressions; the node(s)
                          with the highest sum are the most preferred.
                        items:
                          description: >-
                            An empty preferred scheduling term matches all objects with implicit weight 0
                            (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                            also a no-op).
                          properties:
                            preference:
                              description: A node selector term, associated with the corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: >-
                                      A node selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          Represents a key's relationship to a set of values. Valid operators are In,
                                          NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: >-
                                          An array of string values. If the operator is In or NotIn, the values array
                                          must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                          be empty. If the operator is Gt or Lt, the values array must have a single
                                          element, which will be interpreted as an integer. This array is replaced during a
                                          strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: >-
                                      A node selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          Represents a key's relationship to a set of values. Valid operators are In,
                                          NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: >-
                                          An array of string values. If the operator is In or NotIn, the values array
                                          must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                          be empty. If the operator is Gt or Lt, the values array must have a single
                                          element, which will be interpreted as an integer. This array is replaced during a
                                          strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              description: >-
                                Weight associated with matching the corresponding nodeSelectorTerm, in the
                                range 1-100.
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          If the affinity requirements specified by this field are not met at scheduling
                          time, the pod will not be scheduled onto the node. If the affinity requirements
                          specified by this field cease to be met at some point during pod execution (e.g.
                          due to an update), the system may or may not try to eventually evict the pod from
                          its node.
                        properties:
                          nodeSelectorTerms:
                            description: Required. A list of node selector terms. The terms are ORed.
                            items:
                              description: >-
                                A null or empty node selector term matches no objects. The requirements of them
                                are ANDed. The TopologySelectorTerm type implements a subset of the
                                NodeSelectorTerm.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: >-
                                      A node selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          Represents a key's relationship to a set of values. Valid operators are In,
                                          NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: >-
                                          An array of string values. If the operator is In or NotIn, the values array
                                          must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                          be empty. If the operator is Gt or Lt, the values array must have a single
                                          element, which will be interpreted as an integer. This array is replaced during a
                                          strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: >-
                                      A node selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          Represents a key's relationship to a set of values. Valid operators are In,
                                          NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: >-
                                          An array of string values. If the operator is In or NotIn, the values array
                                          must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                          be empty. If the operator is Gt or Lt, the values array must have a single
                                          element, which will be interpreted as an integer. This array is replaced during a
                                          strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    description: >-
                      Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                      node, zone, etc. as some other pod(s)).
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                          expressions specified by this field, but it may choose a node that violates one or
                          more of the expressions. The node that is most preferred is the one with the
                          greatest sum of weights, i.e. for each node that meets all of the scheduling
                          requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                          compute a sum by iterating through the elements of this field and adding "weight"
                          to the sum if the node has pods which matches the corresponding podAffinityTerm;
                          the node(s) with the highest sum are the most preferred.
                        items:
                          description: >-
                            The weights of all of the matched WeightedPodAffinityTerm fields are added
                            per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required. A pod affinity term, associated with the corresponding weight.
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: >-
                                weight associated with matching the corresponding podAffinityTerm, in the range
                                1-100.
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          If the affinity requirements specified by this field are not met at scheduling
                          time, the pod will not be scheduled onto the node. If the affinity requirements
                          specified by this field cease to be met at some point during pod execution (e.g.
                          due to a pod label update), the system may or may not try to eventually evict the
                          pod from its node. When there are multiple elements, the lists of nodes
                          corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                        items:
                          description: >-
                            Defines a set of pods (namely those matching the labelSelector relative to the
                            given namespace(s)) that this pod should be co-located (affinity) or not
                            co-located (anti-affinity) with, where co-located is defined as running on a node whose
                            value of the label with key <topologyKey> matches that of any node on which a pod
                            of the set of pods is running
                          properties:
                            labelSelector:
                              description: >-
                                A label query over a set of resources, in this case pods. If it's null, this
                                PodAffinityTerm matches with no Pods.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: >-
                                MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                into consideration. The keys are used to lookup values from the incoming pod
                                labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                select the group of existing pods which pods will be taken into consideration for
                                the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                labels will be ignored. The default value is empty. The same key is forbidden to
                                exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                set when labelSelector isn't set.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: >-
                                MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                into consideration. The keys are used to lookup values from the incoming pod
                                labels, those key-value labels are merged with `labelSelector` as `key notin
                                (value)` to select the group of existing pods which pods will be taken into
                                consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                incoming pod labels will be ignored. The default value is empty. The same key is
                                forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                cannot be set when labelSelector isn't set.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: >-
                                A label query over the set of namespaces that the term applies to. The term is
                                applied to the union of the namespaces selected by this field and the ones listed
                                in the namespaces field. null selector and null or empty namespaces list means
                                "this pod's namespace". An empty selector ({}) matches all namespaces.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            namespaces:
                              description: >-
                                namespaces specifies a static list of namespace names that the term applies to.
                                The term is applied to the union of the namespaces listed in this field and the
                                ones selected by namespaceSelector. null or empty namespaces list and null
                                namespaceSelector means "this pod's namespace".
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: >-
                                This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                the pods matching the labelSelector in the specified namespaces, where
                                co-located is defined as running on a node whose value of the label with key topologyKey
                                matches that of any node on which any of the selected pods is running. Empty
                                topologyKey is not allowed.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    description: >-
                      Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                      the same node, zone, etc. as some other pod(s)).
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          The scheduler will prefer to schedule pods to nodes that satisfy the
                          anti-affinity expressions specified by this field, but it may choose a node that violates
                          one or more of the expressions. The node that is most preferred is the one with
                          the greatest sum of weights, i.e. for each node that meets all of the scheduling
                          requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                          etc.), compute a sum by iterating through the elements of this field and
                          subtracting "weight" from the sum if the node has pods which matches the corresponding
                          podAffinityTerm; the node(s) with the highest sum are the most preferred.
                        items:
                          description: >-
                            The weights of all of the matched WeightedPodAffinityTerm fields are added
                            per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required. A pod affinity term, associated with the corresponding weight.
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: >-
                                weight associated with matching the corresponding podAffinityTerm, in the range
                                1-100.
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          If the anti-affinity requirements specified by this field are not met at
                          scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                          requirements specified by this field cease to be met at some point during pod
                          execution (e.g. due to a pod label update), the system may or may not try to eventually
                          evict the pod from its node. When there are multiple elements, the lists of nodes
                          corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                          satisfied.
                        items:
                          description: >-
                            Defines a set of pods (namely those matching the labelSelector relative to the
                            given namespace(s)) that this pod should be co-located (affinity) or not
                            co-located (anti-affinity) with, where co-located is defined as running on a node whose
                            value of the label with key <topologyKey> matches that of any node on which a pod
                            of the set of pods is running
                          properties:
                            labelSelector:
                              description: >-
                                A label query over a set of resources, in this case pods. If it's null, this
                                PodAffinityTerm matches with no Pods.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: >-
                                MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                into consideration. The keys are used to lookup values from the incoming pod
                                labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                select the group of existing pods which pods will be taken into consideration for
                                the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                labels will be ignored. The default value is empty. The same key is forbidden to
                                exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                set when labelSelector isn't set.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: >-
                                MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                into consideration. The keys are used to lookup values from the incoming pod
                                labels, those key-value labels are merged with `labelSelector` as `key notin
                                (value)` to select the group of existing pods which pods will be taken into
                                consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                incoming pod labels will be ignored. The default value is empty. The same key is
                                forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                cannot be set when labelSelector isn't set.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: >-
                                A label query over the set of namespaces that the term applies to. The term is
                                applied to the union of the namespaces selected by this field and the ones listed
                                in the namespaces field. null selector and null or empty namespaces list means
                                "this pod's namespace". An empty selector ({}) matches all namespaces.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            namespaces:
                              description: >-
                                namespaces specifies a static list of namespace names that the term applies to.
                                The term is applied to the union of the namespaces listed in this field and the
                                ones selected by namespaceSelector. null or empty namespaces list and null
                                namespaceSelector means "this pod's namespace".
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: >-
                                This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                the pods matching the labelSelector in the specified namespaces, where
                                co-located is defined as running on a node whose value of the label with key topologyKey
                                matches that of any node on which any of the selected pods is running. Empty
                                topologyKey is not allowed.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              architecture:
                enum:
                - amd64
                - ""
                type: string
              dnsConfig:
                description: Same as dnsConfig in a pod spec.
                nullable: true
                properties:
                  nameservers:
                    description: >-
                      A list of DNS name server IP addresses. This will be appended to the base
                      nameservers generated from DNSPolicy. Duplicated nameservers will be removed.
                    items:
                      type: string
                    type: array
                  options:
                    description: >-
                      A list of DNS resolver options. This will be merged with the base options
                      generated from DNSPolicy. Duplicated entries will be removed. Resolution options given
                      in Options will override those that appear in the base DNSPolicy.
                    items:
                      description: PodDNSConfigOption defines DNS resolver options of a pod.
                      properties:
                        name:
                          description: Name is this DNS resolver option's name. Required.
                          type: string
                        value:
                          description: Value is this DNS resolver option's value.
                          type: string
                      type: object
                    type: array
                  searches:
                    description: >-
                      A list of DNS search domains for host-name lookup. This will be appended to the
                      base search paths generated from DNSPolicy. Duplicated search paths will be
                      removed.
                    items:
                      type: string
                    type: array
                type: object
              dnsPolicy:
                description: Same as dnsPolicy in a pod spec.
                nullable: true
                type: string
              domain:
                description: The guest's virtual hardware.
                properties:
                  chassis:
                    description: chassis is not supported by Brood; remove it
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: chassis is not supported by Brood; remove it
                      rule: "false"
                  clock:
                    description: The guest clock, which is always UTC.
                    nullable: true
                    properties:
                      timer:
                        description: timer is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: timer is not supported by Brood; remove it
                          rule: "false"
                      timezone:
                        enum:
                        - UTC
                        - ""
                        type: string
                      utc:
                        nullable: true
                        properties:
                          offsetSeconds:
                            description: offsetSeconds is not supported by Brood; remove it
                            nullable: true
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: offsetSeconds is not supported by Brood; remove it
                              rule: "false"
                        type: object
                    type: object
                  cpu:
                    description: >-
                      The vCPU topology. If it is omitted, the vCPU count is derived from the CPU
                      resources.
                    nullable: true
                    properties:
                      cores:
                        description: The number of cores in each socket.
                        format: uint32
                        maximum: 128.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      dedicatedCpuPlacement:
                        description: dedicatedCpuPlacement is not supported by Brood; remove it
                        type: boolean
                        x-kubernetes-validations:
                        - message: dedicatedCpuPlacement is not supported by Brood; remove it
                          rule: "!self"
                      features:
                        description: features is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: features is not supported by Brood; remove it
                          rule: size(self) == 0
                      isolateEmulatorThread:
                        description: isolateEmulatorThread is not supported by Brood; remove it
                        type: boolean
                        x-kubernetes-validations:
                        - message: isolateEmulatorThread is not supported by Brood; remove it
                          rule: "!self"
                      maxSockets:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      model:
                        enum:
                        - host-model
                        - host-passthrough
                        - ""
                        type: string
                      numa:
                        description: numa is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: numa is not supported by Brood; remove it
                          rule: "false"
                      realtime:
                        description: realtime is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: realtime is not supported by Brood; remove it
                          rule: "false"
                      sockets:
                        description: The number of sockets. The vCPU count is sockets * cores * threads.
                        format: uint32
                        maximum: 128.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      threads:
                        description: The number of threads in each core.
                        format: uint32
                        maximum: 128.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  devices:
                    description: The disks, file systems and network interface.
                    properties:
                      autoattachGraphicsDevice:
                        description: If false, the VM has no display device.
                        nullable: true
                        type: boolean
                      autoattachInputDevice:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      autoattachMemBalloon:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      autoattachPodInterface:
                        description: If false, a VM that lists no interface has no NIC.
                        nullable: true
                        type: boolean
                      autoattachSerialConsole:
                        description: autoattachSerialConsole cannot be false in Brood; remove it
                        type: boolean
                        x-kubernetes-validations:
                        - message: autoattachSerialConsole cannot be false in Brood; remove it
                          rule: self
                      autoattachVSOCK:
                        description: autoattachVSOCK is not supported by Brood; remove it
                        type: boolean
                        x-kubernetes-validations:
                        - message: autoattachVSOCK is not supported by Brood; remove it
                          rule: "!self"
                      blockMultiQueue:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      clientPassthrough:
                        description: clientPassthrough is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: clientPassthrough is not supported by Brood; remove it
                          rule: "false"
                      disableHotplug:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      disks:
                        description: >-
                          The disks. A volume that no disk references is attached as a virtio disk after
                          these.
                        items:
                          properties:
                            blockSize:
                              description: blockSize is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: blockSize is not supported by Brood; remove it
                                rule: "false"
                            bootOrder:
                              description: >-
                                The disk with the lowest value is tried first. If no disk sets it, the first
                                disk boots.
                              format: uint16
                              maximum: 9999.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            cache:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            cdrom:
                              description: Attaches the volume as a read-only optical drive.
                              nullable: true
                              properties:
                                bus:
                                  description: The drive bus. The default is sata.
                                  enum:
                                  - sata
                                  - scsi
                                  nullable: true
                                  type: string
                                readonly:
                                  description: readonly cannot be false in Brood; remove it
                                  type: boolean
                                  x-kubernetes-validations:
                                  - message: readonly cannot be false in Brood; remove it
                                    rule: self
                                tray:
                                  enum:
                                  - closed
                                  - ""
                                  type: string
                              type: object
                            changedBlockTracking:
                              description: changedBlockTracking is not supported by Brood; remove it
                              type: boolean
                              x-kubernetes-validations:
                              - message: changedBlockTracking is not supported by Brood; remove it
                                rule: "!self"
                            dedicatedIOThread:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            disk:
                              description: Attaches the volume as a hard disk, which is the default.
                              nullable: true
                              properties:
                                bus:
                                  description: The disk bus. The default is virtio.
                                  enum:
                                  - virtio
                                  - sata
                                  - scsi
                                  - usb
                                  nullable: true
                                  type: string
                                pciAddress:
                                  description: pciAddress is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: pciAddress is not supported by Brood; remove it
                                    rule: "false"
                                readonly:
                                  description: If true, the guest cannot write to the disk.
                                  nullable: true
                                  type: boolean
                              type: object
                            errorPolicy:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            io:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            lun:
                              description: lun is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: lun is not supported by Brood; remove it
                                rule: "false"
                            name:
                              description: The name of a volume.
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            serial:
                              description: The serial number that the guest sees.
                              nullable: true
                              pattern: ^[-A-Za-z0-9_.+]{1,36}$
                              type: string
                            shareable:
                              description: shareable is not supported by Brood; remove it
                              type: boolean
                              x-kubernetes-validations:
                              - message: shareable is not supported by Brood; remove it
                                rule: "!self"
                            tag:
                              description: tag is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: tag is not supported by Brood; remove it
                                rule: "false"
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: choose one of disk and cdrom
                            rule: "!has(self.disk) || !has(self.cdrom)"
                        maxItems: 20
                        type: array
                      downwardMetrics:
                        description: downwardMetrics is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: downwardMetrics is not supported by Brood; remove it
                          rule: "false"
                      filesystems:
                        description: >-
                          The virtiofs file systems. A VM that has any cannot hibernate or start as a
                          clone.
                        items:
                          description: >-
                            Shares a configMap, secret or serviceAccount volume with the guest. The volume
                            name is the mount tag.
                          properties:
                            name:
                              description: The name of a volume, which is also the tag that the guest mounts.
                              maxLength: 36
                              type: string
                            virtiofs:
                              description: An option that has no settings, written as an empty object.
                              type: object
                          required:
                          - name
                          - virtiofs
                          type: object
                        maxItems: 20
                        type: array
                      gpus:
                        description: gpus is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: gpus is not supported by Brood; remove it
                          rule: size(self) == 0
                      hostDevices:
                        description: hostDevices is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: hostDevices is not supported by Brood; remove it
                          rule: size(self) == 0
                      inputs:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      interfaces:
                        description: The network interfaces. The default is one interface on the pod network.
                        items:
                          properties:
                            acpiIndex:
                              description: acpiIndex is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: acpiIndex is not supported by Brood; remove it
                                rule: "false"
                            binding:
                              description: binding is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: binding is not supported by Brood; remove it
                                rule: "false"
                            bootOrder:
                              description: bootOrder is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: bootOrder is not supported by Brood; remove it
                                rule: "false"
                            bridge:
                              description: |-
                                The guest is assigned the pod's IP address, and so cannot be a clone. This is the default for a VM
                                that is not a clone.
                              nullable: true
                              type: object
                            dhcpOptions:
                              description: dhcpOptions is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: dhcpOptions is not supported by Brood; remove it
                                rule: "false"
                            macAddress:
                              description: The MAC address that the guest sees.
                              nullable: true
                              pattern: ^[0-9a-fA-F][02468aceACE]([:-][0-9a-fA-F]{2}){5}$
                              type: string
                            macvtap:
                              description: macvtap is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: macvtap is not supported by Brood; remove it
                                rule: "false"
                            masquerade:
                              description: >-
                                The guest is assigned 192.0.0.2 behind NAT, and is reachable at the pod's IP
                                address.
                              nullable: true
                              type: object
                            model:
                              description: The NIC model.
                              enum:
                              - virtio
                              - e1000
                              - e1000e
                              - ne2k_pci
                              - pcnet
                              - rtl8139
                              nullable: true
                              type: string
                            name:
                              description: The name of a network.
                              maxLength: 63
                              type: string
                            passt:
                              description: passt is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: passt is not supported by Brood; remove it
                                rule: "false"
                            passtBinding:
                              description: passtBinding is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: passtBinding is not supported by Brood; remove it
                                rule: "false"
                            pciAddress:
                              description: pciAddress is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: pciAddress is not supported by Brood; remove it
                                rule: "false"
                            portRanges:
                              description: portRanges is not supported by Brood; remove it
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                              x-kubernetes-validations:
                              - message: portRanges is not supported by Brood; remove it
                                rule: size(self) == 0
                            ports:
                              description: With masquerade, only these ports are reachable. By default all ports are.
                              items:
                                properties:
                                  name:
                                    maxLength: 15
                                    nullable: true
                                    type: string
                                  port:
                                    format: uint16
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  protocol:
                                    enum:
                                    - TCP
                                    - UDP
                                    - null
                                    nullable: true
                                    type: string
                                required:
                                - port
                                type: object
                              maxItems: 256
                              type: array
                            slirp:
                              description: slirp is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: slirp is not supported by Brood; remove it
                                rule: "false"
                            sriov:
                              description: sriov is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: sriov is not supported by Brood; remove it
                                rule: "false"
                            state:
                              enum:
                              - up
                              - ""
                              type: string
                            tag:
                              description: tag is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: tag is not supported by Brood; remove it
                                rule: "false"
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: choose one of bridge and masquerade
                            rule: "!has(self.bridge) || !has(self.masquerade)"
                        maxItems: 1
                        type: array
                      logSerialConsole:
                        description: logSerialConsole cannot be false in Brood; remove it
                        type: boolean
                        x-kubernetes-validations:
                        - message: logSerialConsole cannot be false in Brood; remove it
                          rule: self
                      networkInterfaceMultiqueue:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      panicDevices:
                        description: panicDevices is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: panicDevices is not supported by Brood; remove it
                          rule: size(self) == 0
                      rng:
                        description: An option that has no settings, written as an empty object.
                        nullable: true
                        type: object
                      sound:
                        description: sound is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: sound is not supported by Brood; remove it
                          rule: "false"
                      tpm:
                        description: tpm is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: tpm is not supported by Brood; remove it
                          rule: "false"
                      useVirtioTransitional:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      video:
                        description: video is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: video is not supported by Brood; remove it
                          rule: "false"
                      watchdog:
                        description: watchdog is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: watchdog is not supported by Brood; remove it
                          rule: "false"
                    type: object
                  features:
                    nullable: true
                    properties:
                      acpi:
                        description: acpi cannot be turned off in Brood; remove it
                        properties:
                          enabled:
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: acpi cannot be turned off in Brood; remove it
                          rule: "!has(self.enabled) || self.enabled"
                      apic:
                        description: apic cannot be turned off in Brood; remove it
                        properties:
                          enabled:
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: apic cannot be turned off in Brood; remove it
                          rule: "!has(self.enabled) || self.enabled"
                      hyperv:
                        description: hyperv is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: hyperv is not supported by Brood; remove it
                          rule: "false"
                      hypervPassthrough:
                        description: hypervPassthrough is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: hypervPassthrough is not supported by Brood; remove it
                          rule: "false"
                      kvm:
                        description: kvm is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: kvm is not supported by Brood; remove it
                          rule: "false"
                      pvspinlock:
                        description: pvspinlock cannot be turned off in Brood; remove it
                        properties:
                          enabled:
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: pvspinlock cannot be turned off in Brood; remove it
                          rule: "!has(self.enabled) || self.enabled"
                      smm:
                        description: smm is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: smm is not supported by Brood; remove it
                          rule: "false"
                    type: object
                  firmware:
                    description: The firmware. By default it is detected from the boot disk.
                    nullable: true
                    properties:
                      acpi:
                        description: acpi is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: acpi is not supported by Brood; remove it
                          rule: "false"
                      bootloader:
                        description: The bootloader. By default it is detected from the boot disk's partition table.
                        nullable: true
                        properties:
                          bios:
                            nullable: true
                            properties:
                              useSerial:
                                description: useSerial is not supported by Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: useSerial is not supported by Brood; remove it
                                  rule: "!self"
                            type: object
                          efi:
                            nullable: true
                            properties:
                              persistent:
                                description: persistent is not supported by Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: persistent is not supported by Brood; remove it
                                  rule: "!self"
                              secureBoot:
                                description: This field must be explicitly set to false.
                                nullable: true
                                type: boolean
                            type: object
                            x-kubernetes-validations:
                            - message: >-
                                secureBoot, which is on unless it is set, is not supported by Brood; set it to
                                false
                              rule: has(self.secureBoot) && !self.secureBoot
                        type: object
                        x-kubernetes-validations:
                        - message: choose one of bios and efi
                          rule: "!has(self.bios) || !has(self.efi)"
                      kernelBoot:
                        description: kernelBoot is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: kernelBoot is not supported by Brood; remove it
                          rule: "false"
                      serial:
                        description: The SMBIOS serial number.
                        maxLength: 64
                        nullable: true
                        type: string
                      uuid:
                        description: The SMBIOS UUID. The default is stable for the lifetime of the VM.
                        nullable: true
                        pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                        type: string
                    type: object
                  ioThreads:
                    description: It has no effect.
                    x-kubernetes-preserve-unknown-fields: true
                  ioThreadsPolicy:
                    description: It has no effect.
                    x-kubernetes-preserve-unknown-fields: true
                  launchSecurity:
                    description: launchSecurity is not supported by Brood; remove it
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: launchSecurity is not supported by Brood; remove it
                      rule: "false"
                  machine:
                    nullable: true
                    properties:
                      type:
                        enum:
                        - q35
                        - ""
                        type: string
                    type: object
                  memory:
                    nullable: true
                    properties:
                      guest:
                        description: >-
                          The guest memory size. The default is the memory request, then the memory
                          limit, then 512Mi.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      hugepages:
                        description: hugepages is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: hugepages is not supported by Brood; remove it
                          rule: "false"
                      maxGuest:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      reservedOverhead:
                        description: reservedOverhead is not supported by Brood; remove it
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: reservedOverhead is not supported by Brood; remove it
                          rule: "false"
                    type: object
                  rebootPolicy:
                    enum:
                    - Reboot
                    - ""
                    type: string
                  resources:
                    description: The resource requests and limits of the VM's pod.
                    nullable: true
                    properties:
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
                        description: The limits size the guest if no other field does. They do not throttle it.
                        nullable: true
                        type: object
                      overcommitGuestOverhead:
                        description: It has no effect.
                        x-kubernetes-preserve-unknown-fields: true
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
                        description: The cpu and memory requests that the scheduler uses.
                        nullable: true
                        type: object
                    type: object
                required:
                - devices
                type: object
              evictionStrategy:
                description: >-
                  With LiveMigrate or LiveMigrateIfPossible, an evicted instance hibernates and
                  wakes on another node.
                enum:
                - None
                - LiveMigrate
                - LiveMigrateIfPossible
                - null
                nullable: true
                type: string
              hostname:
                description: The guest's hostname. The default is the instance's name.
                nullable: true
                type: string
              livenessProbe:
                description: The instance is terminated if this probe fails.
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
              networks:
                description: The networks. At most one, the pod network, is supported.
                items:
                  properties:
                    multus:
                      description: multus is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: multus is not supported by Brood; remove it
                        rule: "false"
                    name:
                      description: The name by which an interface references this network.
                      type: string
                    pod:
                      description: The pod network, which is the only supported network type.
                      nullable: true
                      properties:
                        vmIPv6NetworkCIDR:
                          description: vmIPv6NetworkCIDR is not supported by Brood; remove it
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: vmIPv6NetworkCIDR is not supported by Brood; remove it
                            rule: "false"
                        vmNetworkCIDR:
                          description: vmNetworkCIDR is not supported by Brood; remove it
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: vmNetworkCIDR is not supported by Brood; remove it
                            rule: "false"
                      type: object
                    resourceClaim:
                      description: resourceClaim is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: resourceClaim is not supported by Brood; remove it
                        rule: "false"
                  required:
                  - name
                  type: object
                maxItems: 1
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: Same as nodeSelector in a pod spec.
                nullable: true
                type: object
              priorityClassName:
                description: Same as priorityClassName in a pod spec.
                nullable: true
                type: string
              readinessProbe:
                description: The probe that determines whether the instance is ready.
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
              resourceClaims:
                description: resourceClaims is not supported by Brood; remove it
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-validations:
                - message: resourceClaims is not supported by Brood; remove it
                  rule: size(self) == 0
              schedulerName:
                description: Same as schedulerName in a pod spec.
                nullable: true
                type: string
              serviceAccountName:
                description: Same as serviceAccountName in a pod spec.
                nullable: true
                type: string
              startStrategy:
                description: startStrategy is not supported by Brood; remove it
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: startStrategy is not supported by Brood; remove it
                  rule: "false"
              subdomain:
                description: Same as subdomain in a pod spec.
                nullable: true
                type: string
              terminationGracePeriodSeconds:
                description: >-
                  The time that the guest has to shut down after the ACPI power button event. The
                  default is 30.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              tolerations:
                description: Same as tolerations in a pod spec.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                nullable: true
                type: array
              topologySpreadConstraints:
                description: Same as topologySpreadConstraints in a pod spec.
                items:
                  description: >-
                    TopologySpreadConstraint specifies how to spread matching pods among the given
                    topology.
                  properties:
                    labelSelector:
                      description: >-
                        LabelSelector is used to find matching pods. Pods that match this label
                        selector are counted to determine the number of pods in their corresponding topology
                        domain.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    matchLabelKeys:
                      description: |-
                        MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated. The keys are used to lookup values from the incoming pod labels, those key-value labels are ANDed with labelSelector to select the group of existing pods over which spreading will be calculated for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector. MatchLabelKeys cannot be set when LabelSelector isn't set. Keys that don't exist in the incoming pod labels will be ignored. A null or empty list means only match against labelSelector.

                        This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                      items:
                        type: string
                      type: array
                    maxSkew:
                      description: "MaxSkew describes the degree to which pods may be unevenly distributed. When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference between the number of matching pods in the target topology and the global minimum. The global minimum is the minimum number of matching pods in an eligible domain or zero if the number of eligible domains is less than MinDomains. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 2/2/1: In this case, the global minimum is 1. | zone1 | zone2 | zone3 | |  P P  |  P P  |   P   | - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2; scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2) violate MaxSkew(1). - if MaxSkew is 2, incoming pod can be scheduled onto any zone. When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence to topologies that satisfy it. It's a required field. Default value is 1 and 0 is not allowed."
                      format: int32
                      type: integer
                    minDomains:
                      description: |-
                        MinDomains indicates a minimum number of eligible domains. When the number of eligible domains with matching topology keys is less than minDomains, Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed. And when the number of eligible domains with matching topology keys equals or greater than minDomains, this value has no effect on scheduling. As a result, when the number of eligible domains is less than minDomains, scheduler won't schedule more than maxSkew Pods to those domains. If value is nil, the constraint behaves as if MinDomains is equal to 1. Valid values are integers greater than 0. When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                        For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same labelSelector spread as 2/2/2: | zone1 | zone2 | zone3 | |  P P  |  P P  |  P P  | The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0. In this situation, new pod with the same labelSelector cannot be scheduled, because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones, it will violate MaxSkew.
                      format: int32
                      type: integer
                    nodeAffinityPolicy:
                      description: |-
                        NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew. Options are: - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations. - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                        If this value is nil, the behavior is equivalent to the Honor policy.
                      type: string
                    nodeTaintsPolicy:
                      description: |-
                        NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew. Options are: - Honor: nodes without taints, along with tainted nodes for which the incoming pod has a toleration, are included. - Ignore: node taints are ignored. All nodes are included.

                        If this value is nil, the behavior is equivalent to the Ignore policy.
                      type: string
                    topologyKey:
                      description: >-
                        TopologyKey is the key of node labels. Nodes that have a label with this key
                        and identical values are considered to be in the same topology. We consider each
                        <key, value> as a "bucket", and try to put balanced number of pods into each
                        bucket. We define a domain as a particular instance of a topology. Also, we define an
                        eligible domain as a domain whose nodes meet the requirements of
                        nodeAffinityPolicy and nodeTaintsPolicy. e.g. If TopologyKey is "kubernetes.io/hostname", each
                        Node is a domain of that topology. And, if TopologyKey is
                        "topology.kubernetes.io/zone", each zone is a domain of that topology. It's a required field.
                      type: string
                    whenUnsatisfiable:
                      description: |-
                        WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint. - DoNotSchedule (default) tells the scheduler not to schedule it. - ScheduleAnyway tells the scheduler to schedule the pod in any location,
                          but giving higher precedence to topologies that would help reduce the
                          skew.
                        A constraint is considered "Unsatisfiable" for an incoming pod if and only if every possible node assignment for that pod would violate "MaxSkew" on some topology. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 3/1/1: | zone1 | zone2 | zone3 | | P P P |   P   |   P   | If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler won't make it *more* imbalanced. It's a required field.
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                nullable: true
                type: array
              utilityVolumes:
                description: utilityVolumes is not supported by Brood; remove it
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-validations:
                - message: utilityVolumes is not supported by Brood; remove it
                  rule: size(self) == 0
              volumes:
                description: The volumes that back the disks and file systems.
                items:
                  maxProperties: 2
                  minProperties: 2
                  properties:
                    cloudInitConfigDrive:
                      description: The cloud-init data, attached as an OpenStack config drive.
                      nullable: true
                      properties:
                        networkData:
                          maxLength: 32768
                          nullable: true
                          type: string
                        networkDataBase64:
                          maxLength: 32768
                          nullable: true
                          type: string
                        networkDataSecretRef:
                          description: References a Secret that has the key networkdata.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        secretRef:
                          description: References a Secret that has the key userdata.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        userData:
                          maxLength: 32768
                          nullable: true
                          type: string
                        userDataBase64:
                          maxLength: 32768
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: choose one of userData, userDataBase64 and secretRef
                        rule: "[has(self.userData), has(self.userDataBase64), has(self.secretRef)].filter(given, given).size() <= 1"
                      - message: choose one of networkData, networkDataBase64 and networkDataSecretRef
                        rule: "[has(self.networkData), has(self.networkDataBase64), has(self.networkDataSecretRef)].filter(given, given).size() <= 1"
                    cloudInitNoCloud:
                      description: The cloud-init data, attached as a NoCloud disk.
                      nullable: true
                      properties:
                        networkData:
                          maxLength: 32768
                          nullable: true
                          type: string
                        networkDataBase64:
                          maxLength: 32768
                          nullable: true
                          type: string
                        networkDataSecretRef:
                          description: References a Secret that has the key networkdata.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        secretRef:
                          description: References a Secret that has the key userdata.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        userData:
                          maxLength: 32768
                          nullable: true
                          type: string
                        userDataBase64:
                          maxLength: 32768
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: choose one of userData, userDataBase64 and secretRef
                        rule: "[has(self.userData), has(self.userDataBase64), has(self.secretRef)].filter(given, given).size() <= 1"
                      - message: choose one of networkData, networkDataBase64 and networkDataSecretRef
                        rule: "[has(self.networkData), has(self.networkDataBase64), has(self.networkDataSecretRef)].filter(given, given).size() <= 1"
                    configMap:
                      description: A ConfigMap whose keys are exposed as files.
                      nullable: true
                      properties:
                        name:
                          type: string
                        optional:
                          nullable: true
                          type: boolean
                        volumeLabel:
                          maxLength: 32
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    containerDisk:
                      description: >-
                        An ephemeral disk from an image. Guest writes are discarded when the instance
                        terminates.
                      nullable: true
                      properties:
                        image:
                          description: >-
                            A containerDisk image. An ordinary container image is also accepted, and boots
                            with Brood's kernel.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        imagePullPolicy:
                          description: Same as imagePullPolicy in a container.
                          enum:
                          - Always
                          - IfNotPresent
                          - Never
                          nullable: true
                          type: string
                        imagePullSecret:
                          description: The name of a Secret that contains the registry credentials.
                          nullable: true
                          type: string
                        path:
                          description: path is not supported by Brood; remove it
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: path is not supported by Brood; remove it
                            rule: "false"
                      required:
                      - image
                      type: object
                    containerPath:
                      description: containerPath is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: containerPath is not supported by Brood; remove it
                        rule: "false"
                    dataVolume:
                      description: References one of the VM's dataVolumeTemplates.
                      nullable: true
                      properties:
                        hotpluggable:
                          description: It has no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          description: >-
                            The name of an entry in dataVolumeTemplates, or otherwise of a
                            PersistentVolumeClaim.
                          type: string
                      required:
                      - name
                      type: object
                    downwardAPI:
                      description: downwardAPI is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: downwardAPI is not supported by Brood; remove it
                        rule: "false"
                    downwardMetrics:
                      description: downwardMetrics is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: downwardMetrics is not supported by Brood; remove it
                        rule: "false"
                    emptyDisk:
                      description: An empty disk that is discarded when the instance terminates.
                      nullable: true
                      properties:
                        capacity:
                          description: The disk size. The disk is thin-provisioned.
                          x-kubernetes-int-or-string: true
                      required:
                      - capacity
                      type: object
                    ephemeral:
                      description: ephemeral is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: ephemeral is not supported by Brood; remove it
                        rule: "false"
                    hostDisk:
                      description: hostDisk is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: hostDisk is not supported by Brood; remove it
                        rule: "false"
                    memoryDump:
                      description: memoryDump is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: memoryDump is not supported by Brood; remove it
                        rule: "false"
                    name:
                      description: The name by which a disk or file system references this volume.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    persistentVolumeClaim:
                      description: |-
                        A claim that is bound to a local or hostPath volume. The disk is the raw file disk.img, or the block
                        device.
                      nullable: true
                      properties:
                        claimName:
                          type: string
                        hotpluggable:
                          description: It has no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        readOnly:
                          nullable: true
                          type: boolean
                      required:
                      - claimName
                      type: object
                    secret:
                      description: A Secret whose keys are exposed as files.
                      nullable: true
                      properties:
                        optional:
                          nullable: true
                          type: boolean
                        secretName:
                          type: string
                        volumeLabel:
                          maxLength: 32
                          nullable: true
                          type: string
                      required:
                      - secretName
                      type: object
                    serviceAccount:
                      description: A service account whose token is exposed as a file.
                      nullable: true
                      properties:
                        serviceAccountName:
                          type: string
                      required:
                      - serviceAccountName
                      type: object
                    sysprep:
                      description: sysprep is not supported by Brood; remove it
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: sysprep is not supported by Brood; remove it
                        rule: "false"
                  required:
                  - name
                  type: object
                maxItems: 20
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            required:
            - domain
            type: object
          status:
            nullable: true
            properties:
              activePods:
                additionalProperties:
                  type: string
                description: Maps the UID of the pod in which the guest started to that pod's node.
                type: object
              conditions:
                description: The Ready condition, and the Paused condition while the instance is hibernated.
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
              interfaces:
                description: The network interfaces, with their externally reachable IP addresses.
                items:
                  properties:
                    ipAddress:
                      type: string
                    ipAddresses:
                      items:
                        type: string
                      type: array
                    mac:
                      type: string
                    name:
                      type: string
                  required:
                  - ipAddress
                  - ipAddresses
                  - mac
                  - name
                  type: object
                type: array
              nodeName:
                description: The node on which the instance runs.
                nullable: true
                type: string
              phase:
                enum:
                - Pending
                - Scheduling
                - Scheduled
                - Running
                - Succeeded
                - Failed
                type: string
              phaseTransitionTimestamps:
                description: The times at which the instance started running and terminated.
                items:
                  properties:
                    phase:
                      enum:
                      - Pending
                      - Scheduling
                      - Scheduled
                      - Running
                      - Succeeded
                      - Failed
                      type: string
                    phaseTransitionTimestamp:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - phase
                  - phaseTransitionTimestamp
                  type: object
                type: array
              reason:
                description: The reason for which the instance terminated.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: VirtualMachineInstance
        type: object
        x-kubernetes-validations:
        - message: metadata.name is at most 63 characters, so that it fits in a hostname
          rule: size(self.metadata.name) <= 63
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
  name: virtualmachines.kubevirt.io
spec:
  group: kubevirt.io
  names:
    categories:
    - all
    kind: VirtualMachine
    plural: virtualmachines
    shortNames:
    - vm
    - vms
    singular: virtualmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.printableStatus
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A VM that can be stopped and started. A change to its template takes effect at
          its next start.
        properties:
          spec:
            properties:
              dataVolumeTemplates:
                description: Disks that persist for the lifetime of the VM. They are saved to the registry.
                items:
                  description: |-
                    A disk that persists for the lifetime of its VM. It is stored in Brood's registry, and no
                    PersistentVolumeClaim is created for it.
                  properties:
                    apiVersion:
                      description: It has no effect.
                      x-kubernetes-preserve-unknown-fields: true
                    kind:
                      description: It has no effect.
                      x-kubernetes-preserve-unknown-fields: true
                    metadata:
                      properties:
                        name:
                          maxLength: 63
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      properties:
                        checkpoints:
                          description: checkpoints is not supported by Brood; remove it
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                          x-kubernetes-validations:
                          - message: checkpoints is not supported by Brood; remove it
                            rule: size(self) == 0
                        contentType:
                          enum:
                          - kubevirt
                          - ""
                          type: string
                        finalCheckpoint:
                          description: finalCheckpoint is not supported by Brood; remove it
                          type: boolean
                          x-kubernetes-validations:
                          - message: finalCheckpoint is not supported by Brood; remove it
                            rule: "!self"
                        preallocation:
                          description: It has no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        priorityClassName:
                          description: It has no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        pvc:
                          nullable: true
                          properties:
                            accessModes:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            dataSource:
                              description: dataSource is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: dataSource is not supported by Brood; remove it
                                rule: "false"
                            dataSourceRef:
                              description: dataSourceRef is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: dataSourceRef is not supported by Brood; remove it
                                rule: "false"
                            resources:
                              description: >-
                                The requested size. The disk grows to the request at its next start, and never
                                shrinks.
                              nullable: true
                              properties:
                                claims:
                                  description: claims is not supported by Brood; remove it
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                  x-kubernetes-validations:
                                  - message: claims is not supported by Brood; remove it
                                    rule: size(self) == 0
                                limits:
                                  description: It has no effect.
                                  x-kubernetes-preserve-unknown-fields: true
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
                                  nullable: true
                                  type: object
                              type: object
                            selector:
                              description: selector is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: selector is not supported by Brood; remove it
                                rule: "false"
                            storageClassName:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeAttributesClassName:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeMode:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeName:
                              description: volumeName is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: volumeName is not supported by Brood; remove it
                                rule: "false"
                          type: object
                        source:
                          description: >-
                            The initial content, which is used only until the disk has been provisioned.
                            The default is blank.
                          maxProperties: 1
                          nullable: true
                          properties:
                            blank:
                              description: An empty disk.
                              nullable: true
                              type: object
                            gcs:
                              description: gcs is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: gcs is not supported by Brood; remove it
                                rule: "false"
                            http:
                              description: The URL of a disk image.
                              nullable: true
                              properties:
                                certConfigMap:
                                  description: certConfigMap is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: certConfigMap is not supported by Brood; remove it
                                    rule: "false"
                                extraHeaders:
                                  description: extraHeaders is not supported by Brood; remove it
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-validations:
                                  - message: extraHeaders is not supported by Brood; remove it
                                    rule: size(self) == 0
                                secretExtraHeaders:
                                  description: secretExtraHeaders is not supported by Brood; remove it
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-validations:
                                  - message: secretExtraHeaders is not supported by Brood; remove it
                                    rule: size(self) == 0
                                secretRef:
                                  description: secretRef is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: secretRef is not supported by Brood; remove it
                                    rule: "false"
                                url:
                                  maxLength: 4096
                                  pattern: ^https?://
                                  type: string
                              required:
                              - url
                              type: object
                            imageio:
                              description: imageio is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: imageio is not supported by Brood; remove it
                                rule: "false"
                            pvc:
                              description: >-
                                Another VM's data volume, or a claim on a local or hostPath volume, in the same
                                namespace.
                              nullable: true
                              properties:
                                name:
                                  type: string
                                namespace:
                                  nullable: true
                                  type: string
                              required:
                              - name
                              type: object
                            registry:
                              description: A containerDisk reference with the prefix docker://.
                              nullable: true
                              properties:
                                certConfigMap:
                                  description: certConfigMap is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: certConfigMap is not supported by Brood; remove it
                                    rule: "false"
                                imageStream:
                                  description: imageStream is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: imageStream is not supported by Brood; remove it
                                    rule: "false"
                                platform:
                                  description: platform is not supported by Brood; remove it
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-validations:
                                  - message: platform is not supported by Brood; remove it
                                    rule: "false"
                                pullMethod:
                                  description: It has no effect.
                                  x-kubernetes-preserve-unknown-fields: true
                                secretRef:
                                  description: secretRef is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: secretRef is not supported by Brood; remove it
                                    rule: "false"
                                url:
                                  maxLength: 4096
                                  pattern: ^docker://
                                  type: string
                              required:
                              - url
                              type: object
                            s3:
                              description: s3 is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: s3 is not supported by Brood; remove it
                                rule: "false"
                            snapshot:
                              description: snapshot is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: snapshot is not supported by Brood; remove it
                                rule: "false"
                            upload:
                              description: upload is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: upload is not supported by Brood; remove it
                                rule: "false"
                            vddk:
                              description: vddk is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: vddk is not supported by Brood; remove it
                                rule: "false"
                          type: object
                        sourceRef:
                          description: sourceRef is not supported by Brood; remove it
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: sourceRef is not supported by Brood; remove it
                            rule: "false"
                        storage:
                          nullable: true
                          properties:
                            accessModes:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            dataSource:
                              description: dataSource is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: dataSource is not supported by Brood; remove it
                                rule: "false"
                            dataSourceRef:
                              description: dataSourceRef is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: dataSourceRef is not supported by Brood; remove it
                                rule: "false"
                            resources:
                              description: >-
                                The requested size. The disk grows to the request at its next start, and never
                                shrinks.
                              nullable: true
                              properties:
                                claims:
                                  description: claims is not supported by Brood; remove it
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                  x-kubernetes-validations:
                                  - message: claims is not supported by Brood; remove it
                                    rule: size(self) == 0
                                limits:
                                  description: It has no effect.
                                  x-kubernetes-preserve-unknown-fields: true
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
                                  nullable: true
                                  type: object
                              type: object
                            selector:
                              description: selector is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: selector is not supported by Brood; remove it
                                rule: "false"
                            storageClassName:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeAttributesClassName:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeMode:
                              description: It has no effect.
                              x-kubernetes-preserve-unknown-fields: true
                            volumeName:
                              description: volumeName is not supported by Brood; remove it
                              nullable: true
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: volumeName is not supported by Brood; remove it
                                rule: "false"
                          type: object
                      type: object
                    status:
                      description: It has no effect.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - metadata
                  - spec
                  type: object
                maxItems: 20
                type: array
              instancetype:
                description: instancetype is not supported by Brood; remove it
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: instancetype is not supported by Brood; remove it
                  rule: "false"
              preference:
                description: preference is not supported by Brood; remove it
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: preference is not supported by Brood; remove it
                  rule: "false"
              runStrategy:
                description: The run strategy. The default is Halted.
                enum:
                - Always
                - RerunOnFailure
                - Once
                - Manual
                - Halted
                - WaitAsReceiver
                - null
                nullable: true
                type: string
              running:
                description: True is equivalent to the Always run strategy, and false to Halted.
                nullable: true
                type: boolean
              template:
                description: The template from which each instance is created.
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    properties:
                      accessCredentials:
                        description: accessCredentials is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: accessCredentials is not supported by Brood; remove it
                          rule: size(self) == 0
                      affinity:
                        description: Same as affinity in a pod spec.
                        nullable: true
                        properties:
                          nodeAffinity:
                            description: Describes node affinity scheduling rules for the pod.
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                                  expressions specified by this field, but it may choose a node that violates one or
                                  more of the expressions. The node that is most preferred is the one with the
                                  greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                                  compute a sum by iterating through the elements of this field and adding "weight"
                                  to the sum if the node matches the corresponding matchExpressions; the node(s)
                                  with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    An empty preferred scheduling term matches all objects with implicit weight 0
                                    (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                    also a no-op).
                                  properties:
                                    preference:
                                      description: A node selector term, associated with the corresponding weight.
                                      properties:
                                        matchExpressions:
                                          description: A list of node selector requirements by node's labels.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          description: A list of node selector requirements by node's fields.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      description: >-
                                        Weight associated with matching the corresponding nodeSelectorTerm, in the
                                        range 1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the affinity requirements specified by this field are not met at scheduling
                                  time, the pod will not be scheduled onto the node. If the affinity requirements
                                  specified by this field cease to be met at some point during pod execution (e.g.
                                  due to an update), the system may or may not try to eventually evict the pod from
                                  its node.
                                properties:
                                  nodeSelectorTerms:
                                    description: Required. A list of node selector terms. The terms are ORed.
                                    items:
                                      description: >-
                                        A null or empty node selector term matches no objects. The requirements of them
                                        are ANDed. The TopologySelectorTerm type implements a subset of the
                                        NodeSelectorTerm.
                                      properties:
                                        matchExpressions:
                                          description: A list of node selector requirements by node's labels.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          description: A list of node selector requirements by node's fields.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            description: >-
                              Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                              node, zone, etc. as some other pod(s)).
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                                  expressions specified by this field, but it may choose a node that violates one or
                                  more of the expressions. The node that is most preferred is the one with the
                                  greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                                  compute a sum by iterating through the elements of this field and adding "weight"
                                  to the sum if the node has pods which matches the corresponding podAffinityTerm;
                                  the node(s) with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    The weights of all of the matched WeightedPodAffinityTerm fields are added
                                    per-node to find the most preferred node(s)
                                  properties:
                                    podAffinityTerm:
                                      description: Required. A pod affinity term, associated with the corresponding weight.
                                      properties:
                                        labelSelector:
                                          description: >-
                                            A label query over a set of resources, in this case pods. If it's null, this
                                            PodAffinityTerm matches with no Pods.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          description: >-
                                            MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                            select the group of existing pods which pods will be taken into consideration for
                                            the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                            labels will be ignored. The default value is empty. The same key is forbidden to
                                            exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                            set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          description: >-
                                            MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key notin
                                            (value)` to select the group of existing pods which pods will be taken into
                                            consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                            incoming pod labels will be ignored. The default value is empty. The same key is
                                            forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                            cannot be set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          description: >-
                                            A label query over the set of namespaces that the term applies to. The term is
                                            applied to the union of the namespaces selected by this field and the ones listed
                                            in the namespaces field. null selector and null or empty namespaces list means
                                            "this pod's namespace". An empty selector ({}) matches all namespaces.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        namespaces:
                                          description: >-
                                            namespaces specifies a static list of namespace names that the term applies to.
                                            The term is applied to the union of the namespaces listed in this field and the
                                            ones selected by namespaceSelector. null or empty namespaces list and null
                                            namespaceSelector means "this pod's namespace".
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          description: >-
                                            This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                            the pods matching the labelSelector in the specified namespaces, where
                                            co-located is defined as running on a node whose value of the label with key topologyKey
                                            matches that of any node on which any of the selected pods is running. Empty
                                            topologyKey is not allowed.
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      description: >-
                                        weight associated with matching the corresponding podAffinityTerm, in the range
                                        1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the affinity requirements specified by this field are not met at scheduling
                                  time, the pod will not be scheduled onto the node. If the affinity requirements
                                  specified by this field cease to be met at some point during pod execution (e.g.
                                  due to a pod label update), the system may or may not try to eventually evict the
                                  pod from its node. When there are multiple elements, the lists of nodes
                                  corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                                items:
                                  description: >-
                                    Defines a set of pods (namely those matching the labelSelector relative to the
                                    given namespace(s)) that this pod should be co-located (affinity) or not
                                    co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                    value of the label with key <topologyKey> matches that of any node on which a pod
                                    of the set of pods is running
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            description: >-
                              Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                              the same node, zone, etc. as some other pod(s)).
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the
                                  anti-affinity expressions specified by this field, but it may choose a node that violates
                                  one or more of the expressions. The node that is most preferred is the one with
                                  the greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                                  etc.), compute a sum by iterating through the elements of this field and
                                  subtracting "weight" from the sum if the node has pods which matches the corresponding
                                  podAffinityTerm; the node(s) with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    The weights of all of the matched WeightedPodAffinityTerm fields are added
                                    per-node to find the most preferred node(s)
                                  properties:
                                    podAffinityTerm:
                                      description: Required. A pod affinity term, associated with the corresponding weight.
                                      properties:
                                        labelSelector:
                                          description: >-
                                            A label query over a set of resources, in this case pods. If it's null, this
                                            PodAffinityTerm matches with no Pods.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          description: >-
                                            MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                            select the group of existing pods which pods will be taken into consideration for
                                            the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                            labels will be ignored. The default value is empty. The same key is forbidden to
                                            exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                            set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          description: >-
                                            MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key notin
                                            (value)` to select the group of existing pods which pods will be taken into
                                            consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                            incoming pod labels will be ignored. The default value is empty. The same key is
                                            forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                            cannot be set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          description: >-
                                            A label query over the set of namespaces that the term applies to. The term is
                                            applied to the union of the namespaces selected by this field and the ones listed
                                            in the namespaces field. null selector and null or empty namespaces list means
                                            "this pod's namespace". An empty selector ({}) matches all namespaces.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        namespaces:
                                          description: >-
                                            namespaces specifies a static list of namespace names that the term applies to.
                                            The term is applied to the union of the namespaces listed in this field and the
                                            ones selected by namespaceSelector. null or empty namespaces list and null
                                            namespaceSelector means "this pod's namespace".
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          description: >-
                                            This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                            the pods matching the labelSelector in the specified namespaces, where
                                            co-located is defined as running on a node whose value of the label with key topologyKey
                                            matches that of any node on which any of the selected pods is running. Empty
                                            topologyKey is not allowed.
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      description: >-
                                        weight associated with matching the corresponding podAffinityTerm, in the range
                                        1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the anti-affinity requirements specified by this field are not met at
                                  scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                                  requirements specified by this field cease to be met at some point during pod
                                  execution (e.g. due to a pod label update), the system may or may not try to eventually
                                  evict the pod from its node. When there are multiple elements, the lists of nodes
                                  corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                                  satisfied.
                                items:
                                  description: >-
                                    Defines a set of pods (namely those matching the labelSelector relative to the
                                    given namespace(s)) that this pod should be co-located (affinity) or not
                                    co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                    value of the label with key <topologyKey> matches that of any node on which a pod
                                    of the set of pods is running
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      architecture:
                        enum:
                        - amd64
                        - ""
                        type: string
                      dnsConfig:
                        description: Same as dnsConfig in a pod spec.
                        nullable: true
                        properties:
                          nameservers:
                            description: >-
                              A list of DNS name server IP addresses. This will be appended to the base
                              nameservers generated from DNSPolicy. Duplicated nameservers will be removed.
                            items:
                              type: string
                            type: array
                          options:
                            description: >-
                              A list of DNS resolver options. This will be merged with the base options
                              generated from DNSPolicy. Duplicated entries will be removed. Resolution options given
                              in Options will override those that appear in the base DNSPolicy.
                            items:
                              description: PodDNSConfigOption defines DNS resolver options of a pod.
                              properties:
                                name:
                                  description: Name is this DNS resolver option's name. Required.
                                  type: string
                                value:
                                  description: Value is this DNS resolver option's value.
                                  type: string
                              type: object
                            type: array
                          searches:
                            description: >-
                              A list of DNS search domains for host-name lookup. This will be appended to the
                              base search paths generated from DNSPolicy. Duplicated search paths will be
                              removed.
                            items:
                              type: string
                            type: array
                        type: object
                      dnsPolicy:
                        description: Same as dnsPolicy in a pod spec.
                        nullable: true
                        type: string
                      domain:
                        description: The guest's virtual hardware.
                        properties:
                          chassis:
                            description: chassis is not supported by Brood; remove it
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: chassis is not supported by Brood; remove it
                              rule: "false"
                          clock:
                            description: The guest clock, which is always UTC.
                            nullable: true
                            properties:
                              timer:
                                description: timer is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: timer is not supported by Brood; remove it
                                  rule: "false"
                              timezone:
                                enum:
                                - UTC
                                - ""
                                type: string
                              utc:
                                nullable: true
                                properties:
                                  offsetSeconds:
                                    description: offsetSeconds is not supported by Brood; remove it
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                    x-kubernetes-validations:
                                    - message: offsetSeconds is not supported by Brood; remove it
                                      rule: "false"
                                type: object
                            type: object
                          cpu:
                            description: >-
                              The vCPU topology. If it is omitted, the vCPU count is derived from the CPU
                              resources.
                            nullable: true
                            properties:
                              cores:
                                description: The number of cores in each socket.
                                format: uint32
                                maximum: 128.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              dedicatedCpuPlacement:
                                description: dedicatedCpuPlacement is not supported by Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: dedicatedCpuPlacement is not supported by Brood; remove it
                                  rule: "!self"
                              features:
                                description: features is not supported by Brood; remove it
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                                x-kubernetes-validations:
                                - message: features is not supported by Brood; remove it
                                  rule: size(self) == 0
                              isolateEmulatorThread:
                                description: isolateEmulatorThread is not supported by Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: isolateEmulatorThread is not supported by Brood; remove it
                                  rule: "!self"
                              maxSockets:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              model:
                                enum:
                                - host-model
                                - host-passthrough
                                - ""
                                type: string
                              numa:
                                description: numa is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: numa is not supported by Brood; remove it
                                  rule: "false"
                              realtime:
                                description: realtime is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: realtime is not supported by Brood; remove it
                                  rule: "false"
                              sockets:
                                description: The number of sockets. The vCPU count is sockets * cores * threads.
                                format: uint32
                                maximum: 128.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              threads:
                                description: The number of threads in each core.
                                format: uint32
                                maximum: 128.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                            type: object
                          devices:
                            description: The disks, file systems and network interface.
                            properties:
                              autoattachGraphicsDevice:
                                description: If false, the VM has no display device.
                                nullable: true
                                type: boolean
                              autoattachInputDevice:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              autoattachMemBalloon:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              autoattachPodInterface:
                                description: If false, a VM that lists no interface has no NIC.
                                nullable: true
                                type: boolean
                              autoattachSerialConsole:
                                description: autoattachSerialConsole cannot be false in Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: autoattachSerialConsole cannot be false in Brood; remove it
                                  rule: self
                              autoattachVSOCK:
                                description: autoattachVSOCK is not supported by Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: autoattachVSOCK is not supported by Brood; remove it
                                  rule: "!self"
                              blockMultiQueue:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              clientPassthrough:
                                description: clientPassthrough is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: clientPassthrough is not supported by Brood; remove it
                                  rule: "false"
                              disableHotplug:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              disks:
                                description: >-
                                  The disks. A volume that no disk references is attached as a virtio disk after
                                  these.
                                items:
                                  properties:
                                    blockSize:
                                      description: blockSize is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: blockSize is not supported by Brood; remove it
                                        rule: "false"
                                    bootOrder:
                                      description: >-
                                        The disk with the lowest value is tried first. If no disk sets it, the first
                                        disk boots.
                                      format: uint16
                                      maximum: 9999.0
                                      minimum: 1.0
                                      nullable: true
                                      type: integer
                                    cache:
                                      description: It has no effect.
                                      x-kubernetes-preserve-unknown-fields: true
                                    cdrom:
                                      description: Attaches the volume as a read-only optical drive.
                                      nullable: true
                                      properties:
                                        bus:
                                          description: The drive bus. The default is sata.
                                          enum:
                                          - sata
                                          - scsi
                                          nullable: true
                                          type: string
                                        readonly:
                                          description: readonly cannot be false in Brood; remove it
                                          type: boolean
                                          x-kubernetes-validations:
                                          - message: readonly cannot be false in Brood; remove it
                                            rule: self
                                        tray:
                                          enum:
                                          - closed
                                          - ""
                                          type: string
                                      type: object
                                    changedBlockTracking:
                                      description: changedBlockTracking is not supported by Brood; remove it
                                      type: boolean
                                      x-kubernetes-validations:
                                      - message: changedBlockTracking is not supported by Brood; remove it
                                        rule: "!self"
                                    dedicatedIOThread:
                                      description: It has no effect.
                                      x-kubernetes-preserve-unknown-fields: true
                                    disk:
                                      description: Attaches the volume as a hard disk, which is the default.
                                      nullable: true
                                      properties:
                                        bus:
                                          description: The disk bus. The default is virtio.
                                          enum:
                                          - virtio
                                          - sata
                                          - scsi
                                          - usb
                                          nullable: true
                                          type: string
                                        pciAddress:
                                          description: pciAddress is not supported by Brood; remove it
                                          nullable: true
                                          x-kubernetes-int-or-string: true
                                          x-kubernetes-validations:
                                          - message: pciAddress is not supported by Brood; remove it
                                            rule: "false"
                                        readonly:
                                          description: If true, the guest cannot write to the disk.
                                          nullable: true
                                          type: boolean
                                      type: object
                                    errorPolicy:
                                      description: It has no effect.
                                      x-kubernetes-preserve-unknown-fields: true
                                    io:
                                      description: It has no effect.
                                      x-kubernetes-preserve-unknown-fields: true
                                    lun:
                                      description: lun is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: lun is not supported by Brood; remove it
                                        rule: "false"
                                    name:
                                      description: The name of a volume.
                                      maxLength: 63
                                      minLength: 1
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                    serial:
                                      description: The serial number that the guest sees.
                                      nullable: true
                                      pattern: ^[-A-Za-z0-9_.+]{1,36}$
                                      type: string
                                    shareable:
                                      description: shareable is not supported by Brood; remove it
                                      type: boolean
                                      x-kubernetes-validations:
                                      - message: shareable is not supported by Brood; remove it
                                        rule: "!self"
                                    tag:
                                      description: tag is not supported by Brood; remove it
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - message: tag is not supported by Brood; remove it
                                        rule: "false"
                                  required:
                                  - name
                                  type: object
                                  x-kubernetes-validations:
                                  - message: choose one of disk and cdrom
                                    rule: "!has(self.disk) || !has(self.cdrom)"
                                maxItems: 20
                                type: array
                              downwardMetrics:
                                description: downwardMetrics is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: downwardMetrics is not supported by Brood; remove it
                                  rule: "false"
                              filesystems:
                                description: >-
                                  The virtiofs file systems. A VM that has any cannot hibernate or start as a
                                  clone.
                                items:
                                  description: >-
                                    Shares a configMap, secret or serviceAccount volume with the guest. The volume
                                    name is the mount tag.
                                  properties:
                                    name:
                                      description: The name of a volume, which is also the tag that the guest mounts.
                                      maxLength: 36
                                      type: string
                                    virtiofs:
                                      description: An option that has no settings, written as an empty object.
                                      type: object
                                  required:
                                  - name
                                  - virtiofs
                                  type: object
                                maxItems: 20
                                type: array
                              gpus:
                                description: gpus is not supported by Brood; remove it
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                                x-kubernetes-validations:
                                - message: gpus is not supported by Brood; remove it
                                  rule: size(self) == 0
                              hostDevices:
                                description: hostDevices is not supported by Brood; remove it
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                                x-kubernetes-validations:
                                - message: hostDevices is not supported by Brood; remove it
                                  rule: size(self) == 0
                              inputs:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              interfaces:
                                description: The network interfaces. The default is one interface on the pod network.
                                items:
                                  properties:
                                    acpiIndex:
                                      description: acpiIndex is not supported by Brood; remove it
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - message: acpiIndex is not supported by Brood; remove it
                                        rule: "false"
                                    binding:
                                      description: binding is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: binding is not supported by Brood; remove it
                                        rule: "false"
                                    bootOrder:
                                      description: bootOrder is not supported by Brood; remove it
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - message: bootOrder is not supported by Brood; remove it
                                        rule: "false"
                                    bridge:
                                      description: |-
                                        The guest is assigned the pod's IP address, and so cannot be a clone. This is the default for a VM
                                        that is not a clone.
                                      nullable: true
                                      type: object
                                    dhcpOptions:
                                      description: dhcpOptions is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: dhcpOptions is not supported by Brood; remove it
                                        rule: "false"
                                    macAddress:
                                      description: The MAC address that the guest sees.
                                      nullable: true
                                      pattern: ^[0-9a-fA-F][02468aceACE]([:-][0-9a-fA-F]{2}){5}$
                                      type: string
                                    macvtap:
                                      description: macvtap is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: macvtap is not supported by Brood; remove it
                                        rule: "false"
                                    masquerade:
                                      description: >-
                                        The guest is assigned 192.0.0.2 behind NAT, and is reachable at the pod's IP
                                        address.
                                      nullable: true
                                      type: object
                                    model:
                                      description: The NIC model.
                                      enum:
                                      - virtio
                                      - e1000
                                      - e1000e
                                      - ne2k_pci
                                      - pcnet
                                      - rtl8139
                                      nullable: true
                                      type: string
                                    name:
                                      description: The name of a network.
                                      maxLength: 63
                                      type: string
                                    passt:
                                      description: passt is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: passt is not supported by Brood; remove it
                                        rule: "false"
                                    passtBinding:
                                      description: passtBinding is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: passtBinding is not supported by Brood; remove it
                                        rule: "false"
                                    pciAddress:
                                      description: pciAddress is not supported by Brood; remove it
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - message: pciAddress is not supported by Brood; remove it
                                        rule: "false"
                                    portRanges:
                                      description: portRanges is not supported by Brood; remove it
                                      items:
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                      x-kubernetes-validations:
                                      - message: portRanges is not supported by Brood; remove it
                                        rule: size(self) == 0
                                    ports:
                                      description: With masquerade, only these ports are reachable. By default all ports are.
                                      items:
                                        properties:
                                          name:
                                            maxLength: 15
                                            nullable: true
                                            type: string
                                          port:
                                            format: uint16
                                            maximum: 65535.0
                                            minimum: 1.0
                                            type: integer
                                          protocol:
                                            enum:
                                            - TCP
                                            - UDP
                                            - null
                                            nullable: true
                                            type: string
                                        required:
                                        - port
                                        type: object
                                      maxItems: 256
                                      type: array
                                    slirp:
                                      description: slirp is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: slirp is not supported by Brood; remove it
                                        rule: "false"
                                    sriov:
                                      description: sriov is not supported by Brood; remove it
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-validations:
                                      - message: sriov is not supported by Brood; remove it
                                        rule: "false"
                                    state:
                                      enum:
                                      - up
                                      - ""
                                      type: string
                                    tag:
                                      description: tag is not supported by Brood; remove it
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - message: tag is not supported by Brood; remove it
                                        rule: "false"
                                  required:
                                  - name
                                  type: object
                                  x-kubernetes-validations:
                                  - message: choose one of bridge and masquerade
                                    rule: "!has(self.bridge) || !has(self.masquerade)"
                                maxItems: 1
                                type: array
                              logSerialConsole:
                                description: logSerialConsole cannot be false in Brood; remove it
                                type: boolean
                                x-kubernetes-validations:
                                - message: logSerialConsole cannot be false in Brood; remove it
                                  rule: self
                              networkInterfaceMultiqueue:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              panicDevices:
                                description: panicDevices is not supported by Brood; remove it
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                                x-kubernetes-validations:
                                - message: panicDevices is not supported by Brood; remove it
                                  rule: size(self) == 0
                              rng:
                                description: An option that has no settings, written as an empty object.
                                nullable: true
                                type: object
                              sound:
                                description: sound is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: sound is not supported by Brood; remove it
                                  rule: "false"
                              tpm:
                                description: tpm is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: tpm is not supported by Brood; remove it
                                  rule: "false"
                              useVirtioTransitional:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              video:
                                description: video is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: video is not supported by Brood; remove it
                                  rule: "false"
                              watchdog:
                                description: watchdog is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: watchdog is not supported by Brood; remove it
                                  rule: "false"
                            type: object
                          features:
                            nullable: true
                            properties:
                              acpi:
                                description: acpi cannot be turned off in Brood; remove it
                                properties:
                                  enabled:
                                    type: boolean
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: acpi cannot be turned off in Brood; remove it
                                  rule: "!has(self.enabled) || self.enabled"
                              apic:
                                description: apic cannot be turned off in Brood; remove it
                                properties:
                                  enabled:
                                    type: boolean
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: apic cannot be turned off in Brood; remove it
                                  rule: "!has(self.enabled) || self.enabled"
                              hyperv:
                                description: hyperv is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: hyperv is not supported by Brood; remove it
                                  rule: "false"
                              hypervPassthrough:
                                description: hypervPassthrough is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: hypervPassthrough is not supported by Brood; remove it
                                  rule: "false"
                              kvm:
                                description: kvm is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: kvm is not supported by Brood; remove it
                                  rule: "false"
                              pvspinlock:
                                description: pvspinlock cannot be turned off in Brood; remove it
                                properties:
                                  enabled:
                                    type: boolean
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: pvspinlock cannot be turned off in Brood; remove it
                                  rule: "!has(self.enabled) || self.enabled"
                              smm:
                                description: smm is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: smm is not supported by Brood; remove it
                                  rule: "false"
                            type: object
                          firmware:
                            description: The firmware. By default it is detected from the boot disk.
                            nullable: true
                            properties:
                              acpi:
                                description: acpi is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: acpi is not supported by Brood; remove it
                                  rule: "false"
                              bootloader:
                                description: The bootloader. By default it is detected from the boot disk's partition table.
                                nullable: true
                                properties:
                                  bios:
                                    nullable: true
                                    properties:
                                      useSerial:
                                        description: useSerial is not supported by Brood; remove it
                                        type: boolean
                                        x-kubernetes-validations:
                                        - message: useSerial is not supported by Brood; remove it
                                          rule: "!self"
                                    type: object
                                  efi:
                                    nullable: true
                                    properties:
                                      persistent:
                                        description: persistent is not supported by Brood; remove it
                                        type: boolean
                                        x-kubernetes-validations:
                                        - message: persistent is not supported by Brood; remove it
                                          rule: "!self"
                                      secureBoot:
                                        description: This field must be explicitly set to false.
                                        nullable: true
                                        type: boolean
                                    type: object
                                    x-kubernetes-validations:
                                    - message: >-
                                        secureBoot, which is on unless it is set, is not supported by Brood; set it to
                                        false
                                      rule: has(self.secureBoot) && !self.secureBoot
                                type: object
                                x-kubernetes-validations:
                                - message: choose one of bios and efi
                                  rule: "!has(self.bios) || !has(self.efi)"
                              kernelBoot:
                                description: kernelBoot is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: kernelBoot is not supported by Brood; remove it
                                  rule: "false"
                              serial:
                                description: The SMBIOS serial number.
                                maxLength: 64
                                nullable: true
                                type: string
                              uuid:
                                description: The SMBIOS UUID. The default is stable for the lifetime of the VM.
                                nullable: true
                                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                                type: string
                            type: object
                          ioThreads:
                            description: It has no effect.
                            x-kubernetes-preserve-unknown-fields: true
                          ioThreadsPolicy:
                            description: It has no effect.
                            x-kubernetes-preserve-unknown-fields: true
                          launchSecurity:
                            description: launchSecurity is not supported by Brood; remove it
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: launchSecurity is not supported by Brood; remove it
                              rule: "false"
                          machine:
                            nullable: true
                            properties:
                              type:
                                enum:
                                - q35
                                - ""
                                type: string
                            type: object
                          memory:
                            nullable: true
                            properties:
                              guest:
                                description: >-
                                  The guest memory size. The default is the memory request, then the memory
                                  limit, then 512Mi.
                                nullable: true
                                x-kubernetes-int-or-string: true
                              hugepages:
                                description: hugepages is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: hugepages is not supported by Brood; remove it
                                  rule: "false"
                              maxGuest:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
                              reservedOverhead:
                                description: reservedOverhead is not supported by Brood; remove it
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: reservedOverhead is not supported by Brood; remove it
                                  rule: "false"
                            type: object
                          rebootPolicy:
                            enum:
                            - Reboot
                            - ""
                            type: string
                          resources:
                            description: The resource requests and limits of the VM's pod.
                            nullable: true
                            properties:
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
                                description: The limits size the guest if no other field does. They do not throttle it.
                                nullable: true
                                type: object
                              overcommitGuestOverhead:
                                description: It has no effect.
                                x-kubernetes-preserve-unknown-fields: true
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
                                description: The cpu and memory requests that the scheduler uses.
                                nullable: true
                                type: object
                            type: object
                        required:
                        - devices
                        type: object
                      evictionStrategy:
                        description: >-
                          With LiveMigrate or LiveMigrateIfPossible, an evicted instance hibernates and
                          wakes on another node.
                        enum:
                        - None
                        - LiveMigrate
                        - LiveMigrateIfPossible
                        - null
                        nullable: true
                        type: string
                      hostname:
                        description: The guest's hostname. The default is the instance's name.
                        nullable: true
                        type: string
                      livenessProbe:
                        description: The instance is terminated if this probe fails.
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
                      networks:
                        description: The networks. At most one, the pod network, is supported.
                        items:
                          properties:
                            multus:
                              description: multus is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: multus is not supported by Brood; remove it
                                rule: "false"
                            name:
                              description: The name by which an interface references this network.
                              type: string
                            pod:
                              description: The pod network, which is the only supported network type.
                              nullable: true
                              properties:
                                vmIPv6NetworkCIDR:
                                  description: vmIPv6NetworkCIDR is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: vmIPv6NetworkCIDR is not supported by Brood; remove it
                                    rule: "false"
                                vmNetworkCIDR:
                                  description: vmNetworkCIDR is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: vmNetworkCIDR is not supported by Brood; remove it
                                    rule: "false"
                              type: object
                            resourceClaim:
                              description: resourceClaim is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: resourceClaim is not supported by Brood; remove it
                                rule: "false"
                          required:
                          - name
                          type: object
                        maxItems: 1
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Same as nodeSelector in a pod spec.
                        nullable: true
                        type: object
                      priorityClassName:
                        description: Same as priorityClassName in a pod spec.
                        nullable: true
                        type: string
                      readinessProbe:
                        description: The probe that determines whether the instance is ready.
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
                      resourceClaims:
                        description: resourceClaims is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: resourceClaims is not supported by Brood; remove it
                          rule: size(self) == 0
                      schedulerName:
                        description: Same as schedulerName in a pod spec.
                        nullable: true
                        type: string
                      serviceAccountName:
                        description: Same as serviceAccountName in a pod spec.
                        nullable: true
                        type: string
                      startStrategy:
                        description: startStrategy is not supported by Brood; remove it
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: startStrategy is not supported by Brood; remove it
                          rule: "false"
                      subdomain:
                        description: Same as subdomain in a pod spec.
                        nullable: true
                        type: string
                      terminationGracePeriodSeconds:
                        description: >-
                          The time that the guest has to shut down after the ACPI power button event. The
                          default is 30.
                        format: int64
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tolerations:
                        description: Same as tolerations in a pod spec.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        nullable: true
                        type: array
                      topologySpreadConstraints:
                        description: Same as topologySpreadConstraints in a pod spec.
                        items:
                          description: >-
                            TopologySpreadConstraint specifies how to spread matching pods among the given
                            topology.
                          properties:
                            labelSelector:
                              description: >-
                                LabelSelector is used to find matching pods. Pods that match this label
                                selector are counted to determine the number of pods in their corresponding topology
                                domain.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: |-
                                MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated. The keys are used to lookup values from the incoming pod labels, those key-value labels are ANDed with labelSelector to select the group of existing pods over which spreading will be calculated for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector. MatchLabelKeys cannot be set when LabelSelector isn't set. Keys that don't exist in the incoming pod labels will be ignored. A null or empty list means only match against labelSelector.

                                This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                              items:
                                type: string
                              type: array
                            maxSkew:
                              description: "MaxSkew describes the degree to which pods may be unevenly distributed. When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference between the number of matching pods in the target topology and the global minimum. The global minimum is the minimum number of matching pods in an eligible domain or zero if the number of eligible domains is less than MinDomains. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 2/2/1: In this case, the global minimum is 1. | zone1 | zone2 | zone3 | |  P P  |  P P  |   P   | - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2; scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2) violate MaxSkew(1). - if MaxSkew is 2, incoming pod can be scheduled onto any zone. When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence to topologies that satisfy it. It's a required field. Default value is 1 and 0 is not allowed."
                              format: int32
                              type: integer
                            minDomains:
                              description: |-
                                MinDomains indicates a minimum number of eligible domains. When the number of eligible domains with matching topology keys is less than minDomains, Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed. And when the number of eligible domains with matching topology keys equals or greater than minDomains, this value has no effect on scheduling. As a result, when the number of eligible domains is less than minDomains, scheduler won't schedule more than maxSkew Pods to those domains. If value is nil, the constraint behaves as if MinDomains is equal to 1. Valid values are integers greater than 0. When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                                For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same labelSelector spread as 2/2/2: | zone1 | zone2 | zone3 | |  P P  |  P P  |  P P  | The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0. In this situation, new pod with the same labelSelector cannot be scheduled, because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones, it will violate MaxSkew.
                              format: int32
                              type: integer
                            nodeAffinityPolicy:
                              description: |-
                                NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew. Options are: - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations. - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                                If this value is nil, the behavior is equivalent to the Honor policy.
                              type: string
                            nodeTaintsPolicy:
                              description: |-
                                NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew. Options are: - Honor: nodes without taints, along with tainted nodes for which the incoming pod has a toleration, are included. - Ignore: node taints are ignored. All nodes are included.

                                If this value is nil, the behavior is equivalent to the Ignore policy.
                              type: string
                            topologyKey:
                              description: >-
                                TopologyKey is the key of node labels. Nodes that have a label with this key
                                and identical values are considered to be in the same topology. We consider each
                                <key, value> as a "bucket", and try to put balanced number of pods into each
                                bucket. We define a domain as a particular instance of a topology. Also, we define an
                                eligible domain as a domain whose nodes meet the requirements of
                                nodeAffinityPolicy and nodeTaintsPolicy. e.g. If TopologyKey is "kubernetes.io/hostname", each
                                Node is a domain of that topology. And, if TopologyKey is
                                "topology.kubernetes.io/zone", each zone is a domain of that topology. It's a required field.
                              type: string
                            whenUnsatisfiable:
                              description: |-
                                WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint. - DoNotSchedule (default) tells the scheduler not to schedule it. - ScheduleAnyway tells the scheduler to schedule the pod in any location,
                                  but giving higher precedence to topologies that would help reduce the
                                  skew.
                                A constraint is considered "Unsatisfiable" for an incoming pod if and only if every possible node assignment for that pod would violate "MaxSkew" on some topology. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 3/1/1: | zone1 | zone2 | zone3 | | P P P |   P   |   P   | If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler won't make it *more* imbalanced. It's a required field.
                              type: string
                          required:
                          - maxSkew
                          - topologyKey
                          - whenUnsatisfiable
                          type: object
                        nullable: true
                        type: array
                      utilityVolumes:
                        description: utilityVolumes is not supported by Brood; remove it
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                        x-kubernetes-validations:
                        - message: utilityVolumes is not supported by Brood; remove it
                          rule: size(self) == 0
                      volumes:
                        description: The volumes that back the disks and file systems.
                        items:
                          maxProperties: 2
                          minProperties: 2
                          properties:
                            cloudInitConfigDrive:
                              description: The cloud-init data, attached as an OpenStack config drive.
                              nullable: true
                              properties:
                                networkData:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                networkDataBase64:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                networkDataSecretRef:
                                  description: References a Secret that has the key networkdata.
                                  nullable: true
                                  properties:
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                  required:
                                  - name
                                  type: object
                                secretRef:
                                  description: References a Secret that has the key userdata.
                                  nullable: true
                                  properties:
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                  required:
                                  - name
                                  type: object
                                userData:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                userDataBase64:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: choose one of userData, userDataBase64 and secretRef
                                rule: "[has(self.userData), has(self.userDataBase64), has(self.secretRef)].filter(given, given).size() <= 1"
                              - message: choose one of networkData, networkDataBase64 and networkDataSecretRef
                                rule: "[has(self.networkData), has(self.networkDataBase64), has(self.networkDataSecretRef)].filter(given, given).size() <= 1"
                            cloudInitNoCloud:
                              description: The cloud-init data, attached as a NoCloud disk.
                              nullable: true
                              properties:
                                networkData:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                networkDataBase64:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                networkDataSecretRef:
                                  description: References a Secret that has the key networkdata.
                                  nullable: true
                                  properties:
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                  required:
                                  - name
                                  type: object
                                secretRef:
                                  description: References a Secret that has the key userdata.
                                  nullable: true
                                  properties:
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                  required:
                                  - name
                                  type: object
                                userData:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                                userDataBase64:
                                  maxLength: 32768
                                  nullable: true
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: choose one of userData, userDataBase64 and secretRef
                                rule: "[has(self.userData), has(self.userDataBase64), has(self.secretRef)].filter(given, given).size() <= 1"
                              - message: choose one of networkData, networkDataBase64 and networkDataSecretRef
                                rule: "[has(self.networkData), has(self.networkDataBase64), has(self.networkDataSecretRef)].filter(given, given).size() <= 1"
                            configMap:
                              description: A ConfigMap whose keys are exposed as files.
                              nullable: true
                              properties:
                                name:
                                  type: string
                                optional:
                                  nullable: true
                                  type: boolean
                                volumeLabel:
                                  maxLength: 32
                                  nullable: true
                                  type: string
                              required:
                              - name
                              type: object
                            containerDisk:
                              description: >-
                                An ephemeral disk from an image. Guest writes are discarded when the instance
                                terminates.
                              nullable: true
                              properties:
                                image:
                                  description: >-
                                    A containerDisk image. An ordinary container image is also accepted, and boots
                                    with Brood's kernel.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                                imagePullPolicy:
                                  description: Same as imagePullPolicy in a container.
                                  enum:
                                  - Always
                                  - IfNotPresent
                                  - Never
                                  nullable: true
                                  type: string
                                imagePullSecret:
                                  description: The name of a Secret that contains the registry credentials.
                                  nullable: true
                                  type: string
                                path:
                                  description: path is not supported by Brood; remove it
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                  x-kubernetes-validations:
                                  - message: path is not supported by Brood; remove it
                                    rule: "false"
                              required:
                              - image
                              type: object
                            containerPath:
                              description: containerPath is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: containerPath is not supported by Brood; remove it
                                rule: "false"
                            dataVolume:
                              description: References one of the VM's dataVolumeTemplates.
                              nullable: true
                              properties:
                                hotpluggable:
                                  description: It has no effect.
                                  x-kubernetes-preserve-unknown-fields: true
                                name:
                                  description: >-
                                    The name of an entry in dataVolumeTemplates, or otherwise of a
                                    PersistentVolumeClaim.
                                  type: string
                              required:
                              - name
                              type: object
                            downwardAPI:
                              description: downwardAPI is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: downwardAPI is not supported by Brood; remove it
                                rule: "false"
                            downwardMetrics:
                              description: downwardMetrics is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: downwardMetrics is not supported by Brood; remove it
                                rule: "false"
                            emptyDisk:
                              description: An empty disk that is discarded when the instance terminates.
                              nullable: true
                              properties:
                                capacity:
                                  description: The disk size. The disk is thin-provisioned.
                                  x-kubernetes-int-or-string: true
                              required:
                              - capacity
                              type: object
                            ephemeral:
                              description: ephemeral is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: ephemeral is not supported by Brood; remove it
                                rule: "false"
                            hostDisk:
                              description: hostDisk is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: hostDisk is not supported by Brood; remove it
                                rule: "false"
                            memoryDump:
                              description: memoryDump is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: memoryDump is not supported by Brood; remove it
                                rule: "false"
                            name:
                              description: The name by which a disk or file system references this volume.
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            persistentVolumeClaim:
                              description: |-
                                A claim that is bound to a local or hostPath volume. The disk is the raw file disk.img, or the block
                                device.
                              nullable: true
                              properties:
                                claimName:
                                  type: string
                                hotpluggable:
                                  description: It has no effect.
                                  x-kubernetes-preserve-unknown-fields: true
                                readOnly:
                                  nullable: true
                                  type: boolean
                              required:
                              - claimName
                              type: object
                            secret:
                              description: A Secret whose keys are exposed as files.
                              nullable: true
                              properties:
                                optional:
                                  nullable: true
                                  type: boolean
                                secretName:
                                  type: string
                                volumeLabel:
                                  maxLength: 32
                                  nullable: true
                                  type: string
                              required:
                              - secretName
                              type: object
                            serviceAccount:
                              description: A service account whose token is exposed as a file.
                              nullable: true
                              properties:
                                serviceAccountName:
                                  type: string
                              required:
                              - serviceAccountName
                              type: object
                            sysprep:
                              description: sysprep is not supported by Brood; remove it
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: sysprep is not supported by Brood; remove it
                                rule: "false"
                          required:
                          - name
                          type: object
                        maxItems: 20
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    required:
                    - domain
                    type: object
                required:
                - spec
                type: object
              updateVolumesStrategy:
                enum:
                - Replacement
                - ""
                type: string
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: choose one of running and runStrategy
              rule: "!has(self.running) || !has(self.runStrategy)"
          status:
            nullable: true
            properties:
              conditions:
                description: >-
                  The Ready condition, plus Paused, RestartRequired and Failure while they are
                  true.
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
              created:
                description: Whether the VM has an instance.
                type: boolean
              observedGeneration:
                description: The generation of the spec that this status reflects.
                format: int64
                type: integer
              printableStatus:
                description: >-
                  A summary of the state. Paused means hibernated. The Ready condition reports
                  the reason for an Error.
                enum:
                - Stopped
                - Starting
                - Running
                - Paused
                - Migrating
                - Stopping
                - Terminating
                - WaitingForReceiver
                - CrashLoopBackOff
                - ErrorUnschedulable
                - ErrorPvcNotFound
                - ErrImagePull
                - Error
                type: string
              ready:
                description: Whether the VM's instance is ready.
                type: boolean
              startFailure:
                description: Tracks consecutive instances that terminated within ten seconds of starting.
                nullable: true
                properties:
                  consecutiveFailCount:
                    format: int32
                    type: integer
                  lastFailedVMIUID:
                    type: string
                  retryAfterTimestamp:
                    description: The time at which the next instance is created.
                    format: date-time
                    type: string
                required:
                - consecutiveFailCount
                - lastFailedVMIUID
                - retryAfterTimestamp
                type: object
              stateChangeRequests:
                description: Pending start and stop requests. Each is removed after it has been executed.
                items:
                  properties:
                    action:
                      enum:
                      - Start
                      - Stop
                      type: string
                    uid:
                      description: The UID of the instance to stop. The default is the current instance.
                      nullable: true
                      type: string
                  required:
                  - action
                  type: object
                type: array
            type: object
        required:
        - spec
        title: VirtualMachine
        type: object
        x-kubernetes-validations:
        - message: metadata.name is at most 63 characters, so that it fits in a hostname
          rule: size(self.metadata.name) <= 63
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
  name: brood:kubevirt-view
rules:
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines
  - virtualmachines/status
  - virtualmachineinstances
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
  name: brood:kubevirt-edit
rules:
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines
  - virtualmachines/status
  - virtualmachineinstances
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
  name: brood:kubevirt-operator
rules:
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - virtualmachines.kubevirt.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines
  - virtualmachineinstances
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines/status
  - virtualmachineinstances/status
  verbs:
  - update
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines/finalizers
  - virtualmachineinstances/finalizers
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: brood:kubevirt-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: brood:kubevirt-operator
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
  name: virtualmachineinstances.brood.dev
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
      - kubevirt.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - virtualmachineinstances
  validations:
  - expression: >-
      variables.vms.all(vm, ['readinessProbe', 'livenessProbe',
      'startupProbe'].all(probe, !(probe in vm) || !has(vm[probe].guestInfo) ||
      vm[probe].guestInfo.all(entry, !has(entry.value) || type(''.matches(string(entry.value))) == bool)))
    message: a guestInfo value is an RE2 pattern
  - expression: >-
      (variables.devices.?disks.orValue([]) + variables.shares).all(device,
      variables.volumes.exists(volume, volume.name == device.name))
    message: each of disks and filesystems needs a volume of its name
  - expression: >-
      variables.shares.all(share, variables.volumes.all(volume, volume.name !=
      share.name || has(volume.configMap) || has(volume.secret) ||
      has(volume.serviceAccount)))
    message: filesystems are supported only for configMap, secret and serviceAccount volumes
  - expression: >-
      size(variables.volumes.filter(volume, has(volume.cloudInitNoCloud) ||
      has(volume.cloudInitConfigDrive))) <= 1
    message: a VM has at most one cloud-init volume
  - expression: "[variables.spec.domain.?resources.?requests.orValue({}), variables.spec.domain.?resources.?limits.orValue({})].all(amounts, amounts.all(name, name in ['cpu', 'memory']))"
    message: resources other than cpu and memory are not supported by Brood; remove them
  - expression: "!variables.clones || !variables.devices.?interfaces.orValue([]).exists(interface, has(interface.bridge))"
    message: >-
      a VM with a bridge interface holds its pod's address, so it cannot start as a
      clone; use masquerade
  - expression: "!variables.clones || size(variables.shares) == 0"
    message: a VM with virtiofs filesystems shares its memory, so it cannot start as a clone
  - expression: "!variables.clones || !variables.volumes.exists(volume, has(volume.serviceAccount))"
    message: >-
      a serviceAccount volume differs for each VM, so a VM that has one cannot start
      as a clone
  - expression: oldObject == null
    message: an instance's spec cannot change; change its VirtualMachine, and restart that
  variables:
  - expression: object.?metadata.?annotations[?'brood.dev/start'].orValue('') == 'clone'
    name: clones
  - expression: object.spec
    name: spec
  - expression: "[variables.spec]"
    name: vms
  - expression: variables.spec.domain.devices
    name: devices
  - expression: variables.devices.?filesystems.orValue([])
    name: shares
  - expression: variables.spec.?volumes.orValue([])
    name: volumes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: virtualmachineinstances.brood.dev
spec:
  policyName: virtualmachineinstances.brood.dev
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: virtualmachines.brood.dev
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
      - kubevirt.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - virtualmachines
  validations:
  - expression: >-
      variables.vms.all(vm, ['readinessProbe', 'livenessProbe',
      'startupProbe'].all(probe, !(probe in vm) || !has(vm[probe].guestInfo) ||
      vm[probe].guestInfo.all(entry, !has(entry.value) || type(''.matches(string(entry.value))) == bool)))
    message: a guestInfo value is an RE2 pattern
  - expression: >-
      (variables.devices.?disks.orValue([]) + variables.shares).all(device,
      variables.volumes.exists(volume, volume.name == device.name))
    message: each of disks and filesystems needs a volume of its name
  - expression: >-
      variables.shares.all(share, variables.volumes.all(volume, volume.name !=
      share.name || has(volume.configMap) || has(volume.secret) ||
      has(volume.serviceAccount)))
    message: filesystems are supported only for configMap, secret and serviceAccount volumes
  - expression: >-
      size(variables.volumes.filter(volume, has(volume.cloudInitNoCloud) ||
      has(volume.cloudInitConfigDrive))) <= 1
    message: a VM has at most one cloud-init volume
  - expression: "[variables.spec.domain.?resources.?requests.orValue({}), variables.spec.domain.?resources.?limits.orValue({})].all(amounts, amounts.all(name, name in ['cpu', 'memory']))"
    message: resources other than cpu and memory are not supported by Brood; remove them
  - expression: "!variables.clones || !variables.devices.?interfaces.orValue([]).exists(interface, has(interface.bridge))"
    message: >-
      a VM with a bridge interface holds its pod's address, so it cannot start as a
      clone; use masquerade
  - expression: "!variables.clones || size(variables.shares) == 0"
    message: a VM with virtiofs filesystems shares its memory, so it cannot start as a clone
  - expression: "!variables.clones || !variables.volumes.exists(volume, has(volume.serviceAccount))"
    message: >-
      a serviceAccount volume differs for each VM, so a VM that has one cannot start
      as a clone
  - expression: >-
      variables.vm.?dataVolumeTemplates.orValue([]).all(disk,
      disk.spec.?source.?pvc.?namespace.orValue('') in ['', request.namespace])
    message: source.pvc.namespace must be the VM's own
  - expression: "!variables.clones || variables.volumes.all(volume, volume.?dataVolume.?name.or(volume.?persistentVolumeClaim.?claimName).optMap(claim, variables.vm.?dataVolumeTemplates.orValue([]).exists(disk, disk.metadata.name == claim)).orValue(true))"
    message: >-
      a claim belongs to one VM, so a VM that has one cannot start as a clone; use
      dataVolumeTemplates
  variables:
  - expression: >-
      object.?metadata.?annotations[?'brood.dev/start'].orValue('') == 'clone' ||
      object.spec.template.?metadata.?annotations[?'brood.dev/start'].orValue('') ==
      'clone'
    name: clones
  - expression: object.spec.template.spec
    name: spec
  - expression: "[variables.spec]"
    name: vms
  - expression: variables.spec.domain.devices
    name: devices
  - expression: variables.devices.?filesystems.orValue([])
    name: shares
  - expression: variables.spec.?volumes.orValue([])
    name: volumes
  - expression: object.spec
    name: vm
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/part-of: brood
  name: virtualmachines.brood.dev
spec:
  policyName: virtualmachines.brood.dev
  validationActions:
  - Deny
{{- end }}
