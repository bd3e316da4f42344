{{- $release := .Release.Name }}
{{- $secret := include "dunnage.secret" . }}
{{- range $service := list "watcher" "batcher" "scheduler" "launcher" "disruption" "hpa" "actuator" "exporter" }}
{{- $labels := include "dunnage.labels" (list $release $service) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $release }}-{{ $service }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $.Values.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/settings: {{ include (print $.Template.BasePath "/settings.yaml") $ | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      {{- if has $service (list "watcher" "launcher" "actuator") }}
      serviceAccountName: {{ $release }}-{{ $service }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      {{- include "dunnage.pod" (list $ $service) | nindent 6 }}
      containers:
        - name: {{ $service }}
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          args: [run, {{ $service }}]
          envFrom:
            - configMapRef: {name: {{ $release }}-settings}
          env:
            {{- range $.Values.nats.url | empty | ternary (list "NATS_PASSWORD") (list "NATS_USER" "NATS_PASSWORD" "NATS_TOKEN") }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}, optional: {{ not (empty $.Values.nats.url) }}}
            {{- end }}
          ports: [{name: metrics, containerPort: 8080}]
          # Generous, since a restart costs a replay and a large decision can hold up an answer.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson $.Values.resources }}
          {{- include "dunnage.container" $ | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.nats.tlsSecret }}
            - {name: tls, mountPath: /etc/dunnage/tls, readOnly: true}
            {{- end }}
            {{- if $.Values.nats.credsFile }}
            - {name: creds, mountPath: /etc/dunnage/creds, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $.Values.nats.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
        {{- if $.Values.nats.credsFile }}
        - {name: creds, secret: {secretName: {{ quote $secret }}, items: [{key: nats.creds, path: nats.creds}]}}
        {{- end }}
---
{{ include "dunnage.pdb" (list $release $service) }}
{{- end }}
{{- if .Values.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $release }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dunnage, app.kubernetes.io/instance: {{ quote $release }}}
  # Some metrics have a `namespace` label of their own.
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]
{{- end }}
