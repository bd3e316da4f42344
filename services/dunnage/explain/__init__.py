"""Why a pod, node, pool or HPA is as it is, read from the log.

Each kind has a module with two functions: `concerns(event, cluster, key)`, asked once the cluster has folded each
event, picks the events worth keeping; `explain(story, key)` turns them and the folded state into an Explanation.
"""
