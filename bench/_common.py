"""What the benchmarks share: the reference data in `--shared`, and manifests."""

import json
import os
import subprocess
import sys
from pathlib import Path

DUNNAGE = Path(sys.executable).with_name("dunnage")


def catalog_file(shared):
    return shared / "data" / "ec2-us-east-1.csv"


def referee(shared, *arguments):
    """Its output. It generates workloads and judges plans, and shares no code with dunnage."""
    command = [sys.executable, "-B", "-m", "referee", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(shared)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"referee {' '.join(command[4:])}:\n{done.stdout}{done.stderr}")
    return done.stdout


def generated(shared, family, pods, seed):
    """One of the referee's workloads, as a List."""
    return json.loads(referee(shared, "workload", family, "--pods", pods, "--seed", seed))


def manifest(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def workload(kind, name, pod, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    return manifest("apps/v1", kind, name, {"selector": {"matchLabels": {"app": name}}, "template": template, **spec})


def scenario(duration, steps=()):
    return manifest("dunnage.dev/v1", "Scenario", "bench", {"duration": duration, "steps": list(steps)})
