"""The fold: from events to one indexed view of the cluster, which every service reads.

`view.Cluster` is the view, and `fold.apply` the only thing that changes it. What cannot be derived is in `state.State`
and in the objects; a snapshot is those two. Everything else is an index, whose order may differ after a restore.
"""
