"""How fast manifests are read: a dump of 50,000 pods, and the compacting that a live watcher does."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from dunnage.manifests.compact import compact

PODS_A_WORKLOAD, PODS_A_NODE = 25, 30
NOON = "2026-01-05T12:00:00Z"
LOAD = """
import resource, sys, time
from dunnage.manifests.load import load
started = time.process_time()
count = len(load([sys.argv[1]]).payloads)
print(count, time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def running_pod():
    """As kubectl prints one, with words in capitals for what differs from pod to pod."""
    resources = {"limits": {"memory": "512Mi"}, "requests": {"cpu": "250m", "memory": "512Mi"}}
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1}
    mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": "api-access-POD", "readOnly": True}
    container = {
        "name": "app",
        "image": "registry.example/APP:1.2.3",
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "resources": resources,
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": [mount],
    }
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}, {"configMap": {"name": "ca"}}]
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    metadata = {
        "name": "APP-5d8f7-POD",
        "namespace": "default",
        "uid": "6f1c2f0e-0000-4000-8000-POD",
        "creationTimestamp": NOON,
        "annotations": {"prometheus.io/scrape": "true"},
        "labels": {"app": "APP", "pod-template-hash": "5d8f7"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "APP-5d8f7", "controller": True}],
    }
    spec = {
        "containers": [container],
        "nodeName": "NODE",
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": "api-access-POD", "projected": {"defaultMode": 420, "sources": sources}}],
    }
    state = {"name": "app", "ready": True, "resources": resources, "state": {"running": {"startedAt": NOON}}}
    status = {
        "phase": "Running",
        "startTime": NOON,
        "conditions": [
            {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": NOON} for kind in conditions
        ],
        "containerStatuses": [state | {"containerID": "containerd://" + "0a" * 32, "volumeMounts": [mount]}],
    }
    return json.loads(
        json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
    )


def copies(text, count):
    for n in range(count):
        yield (
            text.replace("POD", f"p{n}")
            .replace("APP", f"app{n // PODS_A_WORKLOAD}")
            .replace("NODE", f"n{n // PODS_A_NODE}")
        )


def loading(path, count):
    """In a process of its own, for its peak memory."""
    loaded, seconds, mib = subprocess.check_output([sys.executable, "-c", LOAD, path], text=True).split()
    assert int(loaded) == count
    size = path.stat().st_size / 2**20
    work = f"load {count:,} pods, {size:.0f} MiB of {path.suffix[1:].upper()}"
    return f"| {work} | {float(seconds):.1f} s | {float(mib):.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", help="not needed by this benchmark")
    parser.add_argument("--pods", type=int, default=50_000)
    count = parser.parse_args().pods
    print("| work | CPU time | peak memory | target |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        as_json, as_yaml = Path(folder, "dump.json"), Path(folder, "dump.yaml")
        with as_json.open("w") as file:
            items = copies(json.dumps(running_pod(), indent=4), count)
            file.write('{"apiVersion": "v1", "items": [' + next(items))
            file.writelines("," + item for item in items)
            file.write('], "kind": "List"}')
        with as_yaml.open("w") as file:
            file.writelines(["apiVersion: v1\nitems:\n"])
            file.writelines(copies(yaml.safe_dump([running_pod()]), count))
            file.write("kind: List\n")
        print(loading(as_json, count), "| 20 s, 1 GiB |", flush=True)
        print(loading(as_yaml, count), "| 60 s, 1 GiB |", flush=True)
    seconds = 0.0
    for body in map(json.loads, copies(json.dumps(running_pod()), 3 * count)):
        started = time.process_time()
        compact(body, live=True)
        seconds += time.process_time() - started
    print(f"| compact {3 * count:,} pods from an API server | {seconds:.1f} s | | 15 s |")


if __name__ == "__main__":
    main()
