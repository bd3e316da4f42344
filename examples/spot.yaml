# Spot nodes are taken back while no more are to be had. On-demand nodes stand in, and go when spot returns.
#
#   dunnage simulate -f examples/spot.yaml --log spot.jsonl
#   dunnage explain nodepool/default --log spot.jsonl
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: spot}
spec:
  duration: 1h
  seed: 1
  cloud: {spotDiscount: 60%}
  steps:
    - {at: 10m, outage: {capacityTypes: [spot], for: 15m}}
    - {at: 10m, interrupt: {capacityType: spot, count: 2}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 30
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers:
        - {name: web, image: web, resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 20%
  selector: {matchLabels: {app: web}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: In, values: ["6", "7"]}
