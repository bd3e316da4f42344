# Load rises and falls. Replicas follow the load, nodes follow the replicas, and consolidation takes the nodes back.
#
#   dunnage simulate -f examples/hpa/up-and-down.yaml --log run.jsonl
#   dunnage explain hpa/web --log run.jsonl
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m6i.large, m6i.xlarge, m6i.2xlarge]}
  disruption: {consolidateAfter: 1m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
---
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: up-and-down}
spec:
  duration: 45m
  steps:
    - {at: 0s, load: {workload: deployment/web, cpu: "1"}}
    - {at: 5m, load: {workload: deployment/web, cpu: "8"}}
    - {at: 20m, load: {workload: deployment/web, cpu: "1"}}
