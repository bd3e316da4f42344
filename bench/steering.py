"""A 1,000-pod plan under the real kube-scheduler, with steering and without, and the simulator's account of the same.

The pods are all pending before dunnage starts, so that they are planned at once, and consolidation is off.
How many are stranded without steering depends on how far apart the nodes join, so the simulator is run both ways.
"""

import argparse
import contextlib
import io
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import conftest  # noqa: F401 (dummy AWS credentials, and no way to a real cluster)
from dunnage.schema.codec import encode
from dunnage.schema.units import format_dollars
from support.control_plane import until
from support.ec2 import running_aws
from support.ec2_front import PRICES
from support.manifests import ON_DEMAND, daemon_set, deployment, node_pool, scenario, types
from support.nats import NatsServer
from support.simulate import simulate
from support.site import Site, prepared_plane

WORKLOADS, REPLICAS = 20, 50
TARGET = 0.03
RETRY_SECONDS = 11  # kube-scheduler's longest back-off: a pod refused once may yet be bound


class Outcome(NamedTuple):
    planned_nodes: int
    planned_cost: int
    stranded: int  # planned at first, and then in need of another node
    nodes: int
    cost: int
    daemons_left_out: int


def manifests():
    chance = random.Random(1)
    sizes = [
        (chance.choice((100, 250, 500, 1000, 1500, 3000)), chance.choice((256, 512, 1024, 2048, 4096, 8192)))
        for _ in range(WORKLOADS)
    ]
    general = [name for name in PRICES if name.startswith(("c5.", "m5.", "r5."))]
    return [
        node_pool("default", ON_DEMAND, types(*general), disruption={"consolidateAfter": "Never"}),
        daemon_set("agent"),
        *(deployment(f"app-{i}", REPLICAS, f"{cpu}m", f"{memory}Mi") for i, (cpu, memory) in enumerate(sizes)),
    ]


def outcome_of(events, daemons_bound):
    created = [event for event in events if event["type"] == "claim.created"]
    plan = [event["data"] for event in created if event["basis"] == created[0]["basis"]]
    later = [event["data"] for event in created[len(plan) :]]
    assert sum(len(claim["pods"]) for claim in plan) == WORKLOADS * REPLICAS, "the pods were not planned at once"
    prices = [event["data"]["price"] for event in events if event["type"] == "launch.succeeded"]
    stranded = {pod for claim in later for pod in claim["pods"]}
    planned_cost = sum(claim["machine"]["price"] for claim in plan)
    return Outcome(len(plan), planned_cost, len(stranded), len(prices), sum(prices), len(prices) - daemons_bound)


def on_the_control_plane(new_account, nats_url, folder, steering):
    folder.mkdir()
    with prepared_plane(folder) as plane, Site(plane, new_account(), nats_url, folder) as site:

        def unbound(limit=0):
            query = f"fieldSelector=spec.nodeName=&labelSelector=app!=agent&limit={limit}"
            return plane.request("GET", f"/api/v1/pods?{query}")["items"]

        def refused():
            return sum("conditions" in pod["status"] for pod in unbound())

        def agents():
            return plane.request("GET", "/api/v1/pods?labelSelector=app=agent")["items"]

        def every_daemon_tried():
            return sum("conditions" in pod["status"] for pod in agents()) == len(site.instance_ids())

        plane.apply(site.account.node_class(), *manifests())
        until(lambda: refused() == WORKLOADS * REPLICAS, "kube-scheduler to give up on every pod", 300, every=2)
        site.start(STEERING=steering)
        until(lambda: not unbound(limit=1) and every_daemon_tried(), "every pod to be bound", 600, every=2)
        time.sleep(RETRY_SECONDS)
        return outcome_of(site.logged(), sum("nodeName" in pod["spec"] for pod in agents()))


def in_the_simulator(steering, spread):
    run = simulate(*manifests(), scenario("20m", cloud={"bootSpread": spread}), settings={"STEERING": steering})
    assert run.summary["pendingAtEnd"] == 0
    daemons_bound = sum(pod.tied_to_node and bool(pod.node) for pod in run.cluster.pods.by_key.values())
    return outcome_of([json.loads(encode(event)) for event in run.events], daemons_bound)


def row(scheduler, steering, outcome):
    excess = outcome.cost / outcome.planned_cost - 1
    cells = (
        scheduler,
        "on" if steering == "true" else "off",
        f"{outcome.planned_nodes} nodes, {format_dollars(outcome.planned_cost)}/h",
        outcome.stranded,
        outcome.daemons_left_out,
        f"{outcome.nodes} nodes, {format_dollars(outcome.cost)}/h",
        f"{excess:+.1%}",
        f"within {TARGET:.0%}: {'met' if excess <= TARGET else 'MISSED'}" if steering == "true" else "",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", help="not used: the workload is generated")
    parser.parse_args()
    print(f"### Steering: {WORKLOADS * REPLICAS:,} pods of {WORKLOADS} sizes\n")
    print(
        "| bound by | steering | plan | pods stranded | daemon pods left out | final fleet | over the plan | target |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch, running_aws() as new_account, NatsServer(scratch) as nats:
        for steering in ("true", "false"):
            with quiet_unless_it_fails():
                real = on_the_control_plane(new_account, nats.url, Path(scratch, steering), steering)
            print(row("kube-scheduler", steering, real), flush=True)
            for spread in ("0s", "20s"):
                print(row(f"the simulator, bootSpread {spread}", steering, in_the_simulator(steering, spread)))


@contextlib.contextmanager
def quiet_unless_it_fails():
    """The processes' logs are printed as they end."""
    logs = io.StringIO()
    try:
        with contextlib.redirect_stdout(logs):
            yield
    except BaseException:
        print(logs.getvalue(), file=sys.stderr)
        raise


if __name__ == "__main__":
    main()
