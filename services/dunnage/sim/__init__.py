"""The simulated cluster: the workload controllers, kube-scheduler, the kubelets and the API server's evictions.

Each is a `Part` that compares what is with what should be, one key at a time, as a Kubernetes controller does.
"""
