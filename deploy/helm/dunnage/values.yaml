# The EKS cluster's name. It marks our instances, and names the log. Required.
clusterName: ""
awsRegion: ""

# shadow records and advises, with a read-only role. act buys nodes and evicts pods.
mode: shadow

# Any other settings, such as {UTILIZATION_THRESHOLD: 50, INTERRUPTION_QUEUE: my-queue}.
settings: {}

image:
  # No image is published: build the Dockerfile and push it. Required.
  repository: ""
  tag: ""  # by default the chart's appVersion
  pullSecrets: []

# Of each service. One leads, and the others stand by.
replicas: 2

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1536Mi}

# For the launcher's service account, the only one that calls AWS. Such as eks.amazonaws.com/role-arn.
launcherAnnotations: {}

# These apply to NATS too. No pod is put on a node of a NodePool, which dunnage could take away.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}

# A PodMonitor, for the Prometheus Operator. The pods have prometheus.io annotations either way.
podMonitor: false

nats:
  # An existing NATS with JetStream. Empty: the chart runs three servers of its own.
  url: ""
  # For an existing NATS, required: a Secret with NATS_USER and NATS_PASSWORD, NATS_TOKEN, or nats.creds.
  # For the chart's own: one with NATS_PASSWORD, HARNESS_PASSWORD and ROUTE_PASSWORD, each beginning with a letter.
  # Empty: the chart makes one, and keeps it across upgrades. Name your own if you deploy with `helm template`.
  secret: ""
  credsFile: false  # the Secret holds nats.creds
  # A Secret with ca.crt and, for the chart's own servers, tls.crt and tls.key. It turns TLS on.
  tlsSecret: ""
  image: nats:2.15.1-alpine
  storage: 20Gi
  storageClassName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
