# A busy node (21% of its CPU, 63% of its memory) beside a large idle one (16% and 1%) on which short jobs land for an
# hour. With a threshold of 50 the busy node stays, and the large one goes once it has been quiet for 20 minutes.
#
#   dunnage simulate -f examples/threshold.yaml --log run.jsonl
#   dunnage explain node/busy --log run.jsonl
#   dunnage simulate -f examples/threshold.yaml --set UTILIZATION_THRESHOLD=off    # the busy node is drained
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: threshold}
spec:
  duration: 2h
  settings: {UTILIZATION_THRESHOLD: "50"}
  steps:
    - at: 5m
      apply:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: reports}
        spec:
          completions: 11
          template:
            metadata: {annotations: {dunnage.dev/sim-run-for: 5m}}
            spec:
              restartPolicy: Never
              containers:
                - {name: report, image: report, resources: {requests: {cpu: 100m, memory: 100Mi}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m6g.2xlarge, r6g.xlarge, r7a.4xlarge]}
  disruption: {consolidateAfter: 20m}
---
apiVersion: v1
kind: Node
metadata:
  name: busy
  labels:
    karpenter.sh/nodepool: default
    karpenter.sh/capacity-type: on-demand
    node.kubernetes.io/instance-type: m6g.2xlarge
    topology.kubernetes.io/zone: us-east-1a
status: {allocatable: {cpu: 7910m, memory: 29258Mi, pods: "58"}}
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels:
    karpenter.sh/nodepool: default
    karpenter.sh/capacity-type: on-demand
    node.kubernetes.io/instance-type: r7a.4xlarge
    topology.kubernetes.io/zone: us-east-1a
status: {allocatable: {cpu: 15890m, memory: 118312Mi, pods: "234"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 11
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
        - {name: shop, image: shop, resources: {requests: {cpu: 151m, memory: 1676Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: encoder}
spec:
  replicas: 2
  selector: {matchLabels: {app: encoder}}
  template:
    metadata: {labels: {app: encoder}}
    spec:
      containers:
        - {name: encoder, image: encoder, resources: {requests: {cpu: 1270m, memory: 600Mi}}}
---
# The pods as they run at the start. The Deployments above take them over.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: encoder-0, labels: {app: encoder}}
    spec: &encoder
      nodeName: large
      containers:
        - {name: encoder, image: encoder, resources: {requests: {cpu: 1270m, memory: 600Mi}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: encoder-1, labels: {app: encoder}}, spec: *encoder}
  - apiVersion: v1
    kind: Pod
    metadata: {name: shop-0, labels: {app: shop}}
    spec: &shop
      nodeName: busy
      containers:
        - {name: shop, image: shop, resources: {requests: {cpu: 151m, memory: 1676Mi}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-1, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-2, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-3, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-4, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-5, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-6, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-7, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-8, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-9, labels: {app: shop}}, spec: *shop}
  - {apiVersion: v1, kind: Pod, metadata: {name: shop-10, labels: {app: shop}}, spec: *shop}
