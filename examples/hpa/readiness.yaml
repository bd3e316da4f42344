# One pod for each way in which readiness decides whether a sample counts.
#
#   dunnage hpa -f examples/hpa/readiness.yaml --now 2026-01-05T12:00:00Z
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 20
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - {type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 80}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 8
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
---
# An hour old, and Ready all that time.
apiVersion: v1
kind: Pod
metadata: {name: steady, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:00:00Z"
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-05T11:00:10Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: steady}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 500m, memory: 600Mi}}]
---
# 28 seconds old, inside both periods, and Ready before its sample began.
apiVersion: v1
kind: Pod
metadata: {name: ready-early, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:59:32Z"
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-05T11:59:35Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: ready-early}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 1500m, memory: 600Mi}}]
---
# Two minutes old, and not yet Ready.
apiVersion: v1
kind: Pod
metadata: {name: starting, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:58:00Z"
  conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-05T11:58:00Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: starting}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 2000m, memory: 600Mi}}]
---
# Ready, then not, then Ready again in the middle of its sample.
apiVersion: v1
kind: Pod
metadata: {name: flapped, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:59:20Z"
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-05T11:59:50Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: flapped}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 900m, memory: 600Mi}}]
---
# First Ready after six minutes, in the middle of its sample.
apiVersion: v1
kind: Pod
metadata: {name: ready-late, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:53:50Z"
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-05T11:59:50Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: ready-late}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 1600m, memory: 600Mi}}]
---
# Ten minutes old, and never Ready.
apiVersion: v1
kind: Pod
metadata: {name: never-ready, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:50:00Z"
  conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-05T11:50:00Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: never-ready}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 2000m, memory: 600Mi}}]
---
# Ready for a moment, and not since 20 seconds after its start.
apiVersion: v1
kind: Pod
metadata: {name: gave-up-early, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:50:00Z"
  conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-05T11:50:20Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: gave-up-early}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 2000m, memory: 600Mi}}]
---
# Ready for most of an hour, and not for the last minute.
apiVersion: v1
kind: Pod
metadata: {name: fell-ill, labels: {app: web}}
spec:
  containers: [{name: app, image: web, resources: {requests: {cpu: "1", memory: 1Gi}}}]
status:
  phase: Running
  startTime: "2026-01-05T11:00:00Z"
  conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-05T11:59:00Z"}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: PodMetrics
metadata: {name: fell-ill}
timestamp: "2026-01-05T11:59:55Z"
window: 15s
containers: [{name: app, usage: {cpu: 400m, memory: 600Mi}}]
