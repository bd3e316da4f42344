"""Whether plans hold once pods really land, and how long a simulated day takes."""

import argparse
import json
import math
import os
import random
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

from _common import DUNNAGE, catalog_file, generated, manifest, scenario, workload

FAMILIES = ("services", "constrained", "diverse", "alibaba", "unique")
SERVICES, STEP_MINUTES = 90, 15


def run(*command):
    """Its JSON, and the CPU seconds that it took."""
    before = os.times()
    done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads(done.stdout), seconds


def write(path, *documents):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}))
    return path


def families(shared, folder, pods, seed):
    print(f"| {pods:,} pods, seed {seed} | plan $/h | simulated $/h | change (target: within 3%) |", end=" ")
    print("pending (target: 0) | evictions | change with STEERING=false |\n| --- |" + " ---: |" * 6)
    catalog = catalog_file(shared)
    # Long enough for stranded pods to get nodes, and for the first consolidations.
    ten_minutes = write(folder / "scenario.json", scenario("10m"))
    for family in FAMILIES:
        path = write(folder / "workload.json", generated(shared, family, pods, seed))
        inputs = "-f", path, "--catalog", catalog, "-o", "json"
        planned = run(DUNNAGE, "plan", *inputs)[0]["costPerHour"]
        steered, _ = run(DUNNAGE, "simulate", *inputs, "-f", ten_minutes)
        unsteered, _ = run(DUNNAGE, "simulate", *inputs, "-f", ten_minutes, "--set", "STEERING=false")
        cost, unsteered_cost = steered["costPerHourAtEnd"], unsteered["costPerHourAtEnd"]
        cells = f"{planned:.2f}", f"{cost:.2f}", f"{cost / planned - 1:+.2%}", steered["pendingAtEnd"]
        print(
            f"| {family}", *cells, steered["evictions"], f"{unsteered_cost / planned - 1:+.2%} |", sep=" | ", flush=True
        )


def diurnal(seed):
    """Services that follow the sun, each with a budget and some with a spread, on nodes of up to 8 vCPUs."""
    chance = random.Random(seed)
    allowed = {
        "karpenter.sh/capacity-type": ["on-demand"],
        "karpenter.k8s.aws/instance-category": ["c", "m", "r"],
        "karpenter.k8s.aws/instance-cpu": ["4", "8"],
    }
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in allowed.items()]
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    pool = {"template": {"spec": {"requirements": requirements, "nodeClassRef": node_class}}}
    documents = [manifest("karpenter.sh/v1", "NodePool", "default", pool | {"disruption": {"consolidateAfter": "5m"}})]
    documents.append(workload_of("DaemonSet", "agent", 100, 128, {"tolerations": [{"operator": "Exists"}]}))
    steps = []
    for index in range(SERVICES):
        name, millicores = f"service-{index}", chance.choice((100, 250, 250, 500, 500, 1000, 2000))
        mean, peak, offset = chance.randint(6, 44), chance.gauss(14 * 60, 120), chance.randrange(STEP_MINUTES * 60)
        minutes = range(0, 24 * 60, STEP_MINUTES)
        counts = [round(mean * (1 + 0.4 * math.cos((minute - peak) / 1440 * math.tau))) for minute in minutes]
        selector = {"matchLabels": {"app": name}}
        zonal = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
        rules = {"topologySpreadConstraints": [zonal | {"labelSelector": selector}]} if index % 4 == 0 else {}
        mebibytes = millicores * chance.choice((1, 2, 4, 8))
        documents.append(workload_of("Deployment", name, millicores, mebibytes, rules, replicas=counts[0]))
        documents.append(
            manifest("policy/v1", "PodDisruptionBudget", name, {"selector": selector, "maxUnavailable": "25%"})
        )
        steps += [
            {"at": f"{minute}m{offset}s", "scale": {"workload": f"deployment/{name}", "replicas": count}}
            for minute, count, before in zip(minutes[1:], counts[1:], counts, strict=False)
            if count != before
        ]
    return [*documents, scenario("24h", steps)]


def workload_of(kind, name, millicores, mebibytes, rules, **spec):
    container = {"name": "app", "resources": {"requests": {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}}}
    return workload(kind, name, {"containers": [container], **rules}, **spec)


def day(folder, seed):
    log = folder / "day.jsonl"
    summary, seconds = run(
        DUNNAGE, "simulate", "-f", write(folder / "day.json", *diurnal(seed)), "--log", log, "-o", "json"
    )
    node_seconds, nodes, peak, events, last = 0, 0, 0, 0, None
    with log.open() as lines:
        for event in map(json.loads, lines):
            time = datetime.fromisoformat(event["time"])
            node_seconds += nodes * (time - (last or time)).total_seconds()
            nodes += {"launch.succeeded": 1, "instance.terminated": -1}.get(event["type"], 0)
            peak, events, last = max(peak, nodes), events + 1, time
    answer, _ = run(DUNNAGE, "whatif", "--log", log, "--from", "16h", "--to", "18h", "-o", "json")
    print("\n| a simulated day | measured | target |\n| --- | ---: | ---: |")
    print(f"| nodes, mean and peak | {node_seconds / 86400:.0f} and {peak} | 200 |")
    print(f"| events; launches; evictions | {events:,}; {summary['nodesLaunched']:,}; {summary['evictions']:,} | |")
    print(f"| CPU time, with the log written | {seconds:.1f} s | under 60 s |")
    print(
        f"| what-if of hours 16 to 18, unchanged: cost | {answer['fidelity']['costErrorPercent']:+.2f}% | within 1% |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True, help="the folder with the referee and the catalogue")
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--only", choices=("families", "day"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "day":
            families(options.shared.resolve(), Path(folder), options.pods, options.seed)
        if options.only != "families":
            day(Path(folder), options.seed)


if __name__ == "__main__":
    main()
