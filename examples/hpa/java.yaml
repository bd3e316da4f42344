# Two Java services burn two cores for their first three minutes, and differ only in their readiness probes.
# `patient` turns Ready when the burst is over: the burst adds no replica, and real load later does.
# `eager` turns Ready after 20 seconds: its burst is taken for load, and each new pod's burst asks for more.
#
#   dunnage simulate -f examples/hpa/java.yaml --log run.jsonl
#   dunnage explain hpa/patient --log run.jsonl --at 2026-01-05T00:02:00Z
#   dunnage explain hpa/eager --log run.jsonl --at 2026-01-05T00:02:00Z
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
  disruption: {consolidateAfter: Never}  # a pod that is moved would burst again
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: patient}
spec:
  replicas: 2
  selector: {matchLabels: {app: patient}}
  template:
    metadata:
      labels: {app: patient}
      annotations:
        dunnage.dev/sim-startup-cpu: "2"
        dunnage.dev/sim-startup-for: 3m
        dunnage.dev/sim-ready-after: 3m
    spec:
      containers: [{name: app, image: patient, resources: {requests: {cpu: "1", memory: 1Gi}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: patient
  annotations:
    dunnage.dev/cpu-initialization-period: 5m  # the default: longer than it takes to turn Ready, and one sample more
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: patient}
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: eager}
spec:
  replicas: 2
  selector: {matchLabels: {app: eager}}
  template:
    metadata:
      labels: {app: eager}
      annotations:
        dunnage.dev/sim-startup-cpu: "2"
        dunnage.dev/sim-startup-for: 3m
        dunnage.dev/sim-ready-after: 20s
    spec:
      containers: [{name: app, image: eager, resources: {requests: {cpu: "1", memory: 1Gi}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: eager}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: eager}
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
---
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: java}
spec:
  duration: 30m
  steps:
    - {at: 0s, load: {workload: deployment/patient, cpu: "1"}}
    - {at: 0s, load: {workload: deployment/eager, cpu: "1"}}
    - {at: 15m, load: {workload: deployment/patient, cpu: "2"}}
    - {at: 15m, load: {workload: deployment/eager, cpu: "2"}}
