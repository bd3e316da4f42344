"""One pass of the hpa service over 1,000 HPAs and 30,000 pods, and what its samples cost the log."""

import argparse
import itertools
import random
import statistics
import string
import time
import uuid
from datetime import UTC, datetime, timedelta

from dunnage.cluster import fold
from dunnage.cluster.view import Cluster
from dunnage.hpa.service import HpaEvaluator
from dunnage.manifests.replies import sample_of
from dunnage.runtime.replica import Replica
from dunnage.schema import codec
from dunnage.schema.hpa import Hpa, HpaPassStarted, HpaScaled, Metric
from dunnage.schema.pods import Condition, Container, Pod, Shape
from dunnage.schema.selectors import equal_to
from dunnage.schema.workloads import Deployment

HPAS, PODS_EACH, PASSES = 1000, 30, 5
PERIOD = timedelta(seconds=15)
PERIODS_A_DAY = timedelta(days=1) // PERIOD
START = datetime(2026, 1, 5, tzinfo=UTC)
CPU = Metric("Resource", "cpu", "Utilization", 60)

chance = random.Random(1)
seqs = itertools.count(1)


def line(payload, now):
    event = codec.envelop(payload, id=uuid.UUID(int=chance.getrandbits(128)).hex, source="watcher", time=now)
    return codec.encode(event)


def service_of(index):
    """A Deployment, its HPA and its pods, a tenth of them still starting."""
    name, namespace = f"service-{index}", f"team-{index % 50}"
    labels, requests = {"app": name}, {"cpu": 500, "memory": 2**29}
    shape = Shape(namespace, requests, labels, (Container("app", requests),))
    target = Deployment(name, namespace, shape, equal_to(labels), PODS_EACH)
    pods = []
    for _ in range(PODS_EACH):
        starting = chance.random() < 0.1
        started = START - timedelta(seconds=60 if starting else 3600)
        ready = Condition("False" if starting else "True", started)
        suffix = "".join(chance.choices(string.ascii_lowercase, k=5))
        pods.append(Pod(f"{name}-7c9d8f6b5d-{suffix}", namespace, shape, phase="Running", started=started, ready=ready))
    return Hpa(name, namespace, target.subject, 1000, (CPU,)), target, pods


def sample(hpa, pods, now):
    """As metrics-server answers: each pod was scraped at its own time, over its own window."""
    level = chance.randint(100, 500)
    items = [
        {
            "metadata": {"name": pod.name},
            "timestamp": (now - timedelta(seconds=chance.randint(1, 15))).isoformat(),
            "window": f"{chance.randint(10_000, 20_000)}ms",
            "containers": [{"name": "app", "usage": {"cpu": f"{level + chance.randint(-50, 50)}m"}}],
        }
        for pod in pods
    ]
    return sample_of(hpa, [pod.name for pod in pods], {CPU.key: {"items": items}})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", help="not needed: the cluster is generated")
    parser.parse_args()
    services = [service_of(index) for index in range(HPAS)]
    replica, bystander = Replica([HpaEvaluator]), Cluster()
    for hpa, target, pods in services:
        for payload in (hpa, target, *pods):
            replica.apply(codec.decode(line(payload, START), next(seqs)))

    passes, passing_over, scaled = [], [], 0
    for now in (START + number * PERIOD for number in range(PASSES)):
        lines = [line(sample(hpa, pods, now), now) for hpa, _, pods in services]
        began = time.process_time()
        for each in lines:
            fold.apply(bystander, codec.decode(each, 1))
        passing_over.append((time.process_time() - began) / HPAS)

        began = time.process_time()
        for each in lines:
            replica.apply(codec.decode(each, next(seqs)))
        decisions = replica.services["hpa"].decide(now)
        for decision in decisions:
            replica.apply(codec.decode(line(decision, now), next(seqs)))
        passes.append(time.process_time() - began)
        scaled += sum(isinstance(decision, HpaScaled) for decision in decisions)
    assert scaled > HPAS / 10, "the passes scaled next to nothing, so they measure too little"

    size = statistics.mean(map(len, lines))
    marker = len(line(HpaPassStarted(), START))
    rows = [
        (
            f"one pass over {HPAS:,} HPAs and {HPAS * PODS_EACH:,} pods, with its samples and decisions folded",
            f"{statistics.median(passes):.2f} s of CPU (worst of {PASSES}: {max(passes):.2f} s)",
            "under 1 s",
        ),
        (f"one CPU sample of {PODS_EACH} pods", f"{size:,.0f} bytes", ""),
        ("a day of them, for one HPA", f"{size * PERIODS_A_DAY / 1e6:.1f} MB", ""),
        ("a day of `hpa.pass` events, for all HPAs", f"{marker * PERIODS_A_DAY / 1e6:.1f} MB", ""),
        ("another service passing over one sample", f"{statistics.median(passing_over) * 1e6:.0f} µs", ""),
    ]
    print("| HPA | measured | target |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
