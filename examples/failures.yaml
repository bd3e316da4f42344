# A node dies and is repaired. Later the preferred pool's instances stop joining, and the other pool takes over.
#
#   dunnage simulate -f examples/failures.yaml
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: failures}
spec:
  duration: 2h
  settings: {FEATURE_GATES: NodeRepair=true}
  steps:
    - {at: 10m, fail: {nodePool: preferred, count: 1}}
    - {at: 1h, neverJoin: {nodePools: [preferred]}}
    - {at: 1h1m, scale: {workload: deployment/web, replicas: 24}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 15
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: preferred}
spec:
  weight: 100
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m7i.xlarge]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: other}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i]}
