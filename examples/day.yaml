# A day of two services and a nightly Job: a recording to try other settings on.
#
#   dunnage simulate -f examples/day.yaml --log day.jsonl --report day.html
#   dunnage whatif --log day.jsonl --sweep UTILIZATION_THRESHOLD=30,50,70
apiVersion: dunnage.dev/v1
kind: Scenario
metadata: {name: day}
spec:
  duration: 24h
  steps:
    - {at: 2h, scale: {workload: deployment/web, replicas: 8}}
    - {at: 2h30m, scale: {workload: deployment/api, replicas: 4}}
    - {at: 4h, scale: {workload: deployment/web, replicas: 8}}
    - {at: 4h30m, scale: {workload: deployment/api, replicas: 4}}
    - {at: 6h, scale: {workload: deployment/web, replicas: 16}}
    - {at: 6h30m, scale: {workload: deployment/api, replicas: 8}}
    - {at: 8h, scale: {workload: deployment/web, replicas: 40}}
    - {at: 8h30m, scale: {workload: deployment/api, replicas: 18}}
    - {at: 10h, scale: {workload: deployment/web, replicas: 64}}
    - {at: 10h30m, scale: {workload: deployment/api, replicas: 30}}
    - {at: 12h, scale: {workload: deployment/web, replicas: 72}}
    - {at: 12h30m, scale: {workload: deployment/api, replicas: 32}}
    - {at: 14h, scale: {workload: deployment/web, replicas: 80}}
    - {at: 14h30m, scale: {workload: deployment/api, replicas: 30}}
    - {at: 16h, scale: {workload: deployment/web, replicas: 64}}
    - {at: 16h30m, scale: {workload: deployment/api, replicas: 28}}
    - {at: 18h, scale: {workload: deployment/web, replicas: 56}}
    - {at: 18h30m, scale: {workload: deployment/api, replicas: 20}}
    - {at: 20h, scale: {workload: deployment/web, replicas: 40}}
    - {at: 20h30m, scale: {workload: deployment/api, replicas: 14}}
    - {at: 22h, scale: {workload: deployment/web, replicas: 20}}
    - {at: 22h30m, scale: {workload: deployment/api, replicas: 8}}
    - at: 3h
      apply:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: nightly}
        spec:
          completions: 24
          parallelism: 8
          template:
            metadata: {annotations: {dunnage.dev/sim-run-for: 20m, karpenter.sh/do-not-disrupt: "true"}}
            spec:
              restartPolicy: Never
              containers:
                - {name: nightly, image: nightly, resources: {requests: {cpu: "3", memory: 4Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 12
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
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 6
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - {name: api, image: api, resources: {requests: {cpu: "1", memory: 4Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 20%
  selector: {matchLabels: {app: web}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec:
  maxUnavailable: 20%
  selector: {matchLabels: {app: api}}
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
      containers:
        - {name: agent, image: agent, resources: {requests: {cpu: 100m, memory: 128Mi}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {consolidateAfter: 5m}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: In, values: ["6", "7"]}
