{{- if not .Values.nats.url }}
{{- $name := printf "%s-nats" .Release.Name }}
{{- $labels := include "dunnage.labels" (list .Release.Name "nats") }}
{{- $secret := include "dunnage.secret" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  # A server is not ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: client, port: 4222}
    - {name: cluster, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/nats-config.yaml") . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      {{- include "dunnage.pod" (list . "nats") | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $variable, $key := dict "DUNNAGE_PASSWORD" "NATS_PASSWORD" "HARNESS_PASSWORD" "HARNESS_PASSWORD" "ROUTE_PASSWORD" "ROUTE_PASSWORD" }}
            - name: {{ $variable }}
              valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ $key }}}}
            {{- end }}
            {{- range until 3 }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(ROUTE_PASSWORD)@{{ $name }}-{{ . }}.{{ $name }}:6222"'
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          {{- include "dunnage.container" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if .Values.nats.tlsSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with .Values.nats.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.nats.storage }}}}
        {{- with .Values.nats.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
---
{{ include "dunnage.pdb" (list .Release.Name "nats") }}
{{- end }}
