"""The watcher on a real cluster.

A `Mirror` for each kind feeds a `Compactor`, which cuts objects down. One `Recorder` compares them with the fold and
logs what differs, so a restart or a relist logs only what changed meanwhile.
"""

from dunnage.watcher.kubernetes.worker import create_worker

__all__ = ["create_worker"]
