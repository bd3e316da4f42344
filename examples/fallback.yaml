# Four preferred pools have no capacity just as a Deployment jumps to 200 replicas. Each costs one launch call, and
# then the pods get nodes from the fallback pool.
#
#   dunnage simulate -f examples/fallback.yaml
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: fallback}
spec:
  duration: 5m
  steps:
    - {at: 0s, outage: {instanceTypes: ["c7i.*", "c6i.*"]}}
    - {at: 1m, scale: {workload: deployment/web, replicas: 200}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: c7i-8xlarge}
spec:
  weight: 100
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c7i.8xlarge]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: c7i-12xlarge}
spec:
  weight: 100
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c7i.12xlarge]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: c6i-8xlarge}
spec:
  weight: 100
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c6i.8xlarge]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: c6i-12xlarge}
spec:
  weight: 100
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c6i.12xlarge]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: c5}
spec:
  weight: 10
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [c5]}
