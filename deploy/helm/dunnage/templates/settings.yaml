{{- $nats := .Values.nats }}
{{- $fixed := dict "CLUSTER_NAME" .Values.clusterName "MODE" .Values.mode "NATS_URL" $nats.url }}
{{- $usual := dict "CLUSTER_PROVIDER" "kubernetes" "CLOUD_PROVIDER" "ec2" }}
{{- with .Values.awsRegion }}{{ $_ := set $usual "AWS_REGION" . }}{{ end }}
{{- if $nats.tlsSecret }}{{ $_ := set $usual "NATS_CA" "/etc/dunnage/tls/ca.crt" }}{{ end }}
{{- if $nats.credsFile }}{{ $_ := set $usual "NATS_CREDS" "/etc/dunnage/creds/nats.creds" }}{{ end }}
{{- if not $nats.url }}
{{- $urls := list }}
{{- range until 3 }}
{{- $urls = append $urls (printf "nats://%s-nats-%d.%s-nats:4222" $.Release.Name . $.Release.Name) }}
{{- end }}
{{- $_ := set $fixed "NATS_URL" (join "," $urls) }}
{{- $_ := set $fixed "NATS_USER" (printf "dunnage-%s" .Values.clusterName) }}
{{- $_ := set $usual "NATS_REPLICAS" "3" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
data:
  {{- range $name, $value := mergeOverwrite $usual .Values.settings $fixed }}
  {{ $name }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
