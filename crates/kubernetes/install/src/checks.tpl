{{- if ne .Release.Namespace "brood-system" }}
{{- fail "Brood keeps its keys in brood-system; give --namespace brood-system --create-namespace" }}
{{- end }}
{{- if not .Values.image }}
{{- fail "no image is published; make one with `brood image build`, push it, and give --set image=REFERENCE" }}
{{- end }}
{{- if and (hasPrefix "brood.local/" .Values.snapshotRepository) (not .Values.localRegistry) }}
{{- fail "the operator could not delete snapshots; set localRegistry or snapshotRepository, as the nodes have them" }}
{{- end }}
{{- /* Helm refuses by itself, but not with --take-ownership. Under Argo CD `lookup` finds nothing, and only the
cluster's kinds are known: one that is served before Brood's own is another product's. */}}
{{- define "brood.refuseForeign" }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .name }}
{{- $owners := pick (dig "metadata" "labels" dict $found) "app.kubernetes.io/part-of" "app.kubernetes.io/managed-by" }}
{{- $isEarlier := and (.served.Has .kind) (not (.served.Has "brood.dev/v1alpha1/VMSnapshot")) }}
{{- if ternary $isEarlier (not (has "brood" (values $owners))) (empty $found) }}
{{- fail (printf "another product has installed %s, which Brood will not overwrite; %s" .name .fix) }}
{{- end }}
{{- end }}
