{{/* Takes the release's name and a component. */}}
{{- define "dunnage.labels" -}}
app.kubernetes.io/name: dunnage
app.kubernetes.io/instance: {{ first . | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "dunnage.secret" -}}
{{- if and .Values.nats.url (not .Values.nats.secret) }}
{{- fail "nats.secret must be given with nats.url: whoever can append to the log can buy and drain nodes" }}
{{- end }}
{{- .Values.nats.secret | default (printf "%s-nats" .Release.Name) }}
{{- end }}

{{/* Where a pod may run, and as whom. Takes the root and a component. */}}
{{- define "dunnage.pod" -}}
{{- $root := first . -}}
{{- $labels := include "dunnage.labels" (list $root.Release.Name (last .)) | fromYaml | toJson -}}
priorityClassName: {{ $root.Values.priorityClassName | quote }}
nodeSelector: {{ toJson $root.Values.nodeSelector }}
tolerations: {{ toJson $root.Values.tolerations }}
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
# Kubernetes would otherwise set variables such as NATS_PORT for every Service in the namespace.
enableServiceLinks: false
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: karpenter.sh/nodepool, operator: DoesNotExist}]
topologySpreadConstraints:
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - {topologyKey: {{ . }}, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ $labels }}}}
  {{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "dunnage.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the release's name and a component. */}}
{{- define "dunnage.pdb" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ first . }}-{{ last . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "dunnage.labels" . | nindent 6 }}
{{- end }}
