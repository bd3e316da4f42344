# An hour in the life of a shop, for the compose stack: load that swings, bursts, outages and interruptions.
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: shop}
spec:
  duration: 1h
  settings: {HPA_SYNC_PERIOD: 5s, HPA_DOWNSCALE_STABILIZATION: 1m}
  cloud: {launchLatency: 1s, bootTime: 8s, spotDiscount: 60%}
  steps:
    - {at: 0s, load: {workload: deployment/web, cpu: "2"}}
    - {at: 15s, outage: {capacityTypes: [spot], for: 2m}}
    - {at: 15s, scale: {workload: deployment/workers, replicas: 30}}
    - {at: 35s, scale: {workload: deployment/workers, replicas: 4}}
    - {at: 1m, load: {workload: deployment/web, cpu: "12"}}
    - {at: 4m, interrupt: {capacityType: spot, count: 1}}
    - {at: 7m, load: {workload: deployment/web, cpu: "3"}}
    - {at: 10m, scale: {workload: deployment/workers, replicas: 80}}
    - {at: 14m, load: {workload: deployment/web, cpu: "20"}}
    - {at: 17m, scale: {workload: deployment/workers, replicas: 10}}
    - {at: 20m, outage: {instanceTypes: ["c*"], for: 5m}}
    - {at: 20m, interrupt: {capacityType: spot, count: 2}}
    - {at: 26m, load: {workload: deployment/web, cpu: "5"}}
    - {at: 30m, outage: {zones: [us-east-1a], for: 6m}}
    - {at: 31m, load: {workload: deployment/web, cpu: "25"}}
    - {at: 38m, scale: {workload: deployment/workers, replicas: 50}}
    - {at: 43m, load: {workload: deployment/web, cpu: "8"}}
    - {at: 48m, scale: {workload: deployment/workers, replicas: 2}}
    - {at: 54m, load: {workload: deployment/web, cpu: "2"}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  limits: {cpu: "1000"}
  disruption: {consolidateAfter: 10s, budgets: [{nodes: 50%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ["17"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {dunnage.dev/sim-ready-after: 5s}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: web}}
      containers: [{name: web, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 4
  maxReplicas: 60
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 25%, selector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: workers}
spec:
  replicas: 4
  selector: {matchLabels: {app: workers}}
  template:
    metadata: {labels: {app: workers}}
    spec:
      terminationGracePeriodSeconds: 5
      containers: [{name: worker, image: worker, resources: {requests: {cpu: 1500m, memory: 3Gi}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: agent, image: agent, resources: {requests: {cpu: 100m, memory: 128Mi}}}]
