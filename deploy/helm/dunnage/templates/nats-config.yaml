{{- if not .Values.nats.url }}
{{- $name := printf "%s-nats" .Release.Name }}
{{- $tls := `tls {cert_file: "/etc/tls/tls.crt", key_file: "/etc/tls/tls.key", ca_file: "/etc/tls/ca.crt"}` }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  nats.conf: |
    server_name: $POD_NAME
    port: 4222
    http_port: 8222
    jetstream {
      store_dir: /data
      # By default an acknowledged event may be two minutes from the disk.
      sync_interval: always
    }
    cluster {
      name: {{ quote $name }}
      port: 6222
      no_advertise: true
      authorization {user: route, password: $ROUTE_PASSWORD}
      routes: [$ROUTE_0, $ROUTE_1, $ROUTE_2]
      {{- if .Values.nats.tlsSecret }}
      {{ $tls }}
      {{- end }}
    }
    {{- if .Values.nats.tlsSecret }}
    {{ $tls }}
    {{- end }}
    include accounts.conf
  accounts.conf: |
    {{- .Files.Get "files/accounts.conf" | replace "default" .Values.clusterName | nindent 4 }}
{{- end }}
