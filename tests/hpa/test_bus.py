"""A harness sends metrics on `in.apply`, and a real process evaluates them."""

import asyncio
import json

import nats

from dunnage.cluster.hpas import samples_from
from dunnage.manifests.compact import compact
from dunnage.schema.samples import PodMetrics
from support.clusters import cluster_of, fold
from support.hpas import external, external_values, hpa, pod_metrics, resource, running
from support.manifests import deployment
from support.processes import Fleet

POLL = {
    "apiVersion": "metrics.k8s.io/v1beta1",
    "kind": "PodMetricsList",
    "items": [pod_metrics(name, "1") for name in ("polled-0", "polled-1", "stranger")],
}
SENT = [
    pod_metrics("single-0", "1500m"),
    running("single-0", app="single"),
    *(running(f"polled-{index}", app="polled") for index in range(2)),
    *(deployment(name, replicas) for name, replicas in (("single", 1), ("polled", 2), ("queue", 1))),
    *(hpa(resource(utilization=50), name=name, target=name) for name in ("single", "polled")),
    hpa(external("depth", average="10"), name="queue", target="queue"),
    POLL,
    external_values("depth", "20"),
]


async def test_metrics_sent_to_the_door_are_evaluated(bus_env, tmp_path):
    prefix, events = f"dunnage.{bus_env['CLUSTER_NAME']}", []
    with Fleet(tmp_path, bus_env | {"HPA_SYNC_PERIOD": "200ms"}) as fleet:
        await asyncio.to_thread(fleet.start("watcher", "hpa").wait_ready)
        async with await nats.connect(bus_env["NATS_URL"]) as client:
            log = await client.subscribe(f"{prefix}.log.>")
            for manifest in SENT:
                reply = await client.request(f"{prefix}.in.apply", json.dumps(manifest).encode(), timeout=30)
                assert "seq" in json.loads(reply.data)
            async with asyncio.timeout(60):
                while sum(event["type"] == "hpa.scaled" for event in events) < 3:
                    events += map(json.loads, (await log.next_msg(None)).data.splitlines())
    scaled = {e["subject"]: (e["data"]["from"], e["data"]["to"]) for e in events if e["type"] == "hpa.scaled"}
    assert scaled == {"hpa/default/single": (1, 3), "hpa/default/polled": (2, 4), "hpa/default/queue": (1, 2)}
    assert [e["subject"] for e in events if e["type"] in ("hpa.sampled", "podmetrics.applied")] == [
        "podmetrics/default/single-0",
        "hpa/default/polled",
    ]


def test_a_list_ends_the_metrics_that_were_applied_for_its_pods():
    """Or the old ones would scale the workload once the list had lapsed."""
    objects = deployment("web", 2), running("a"), running("b"), hpa(resource(utilization=50))
    cluster = cluster_of(*objects, pod_metrics("a", "9"), pod_metrics("b", "9"))
    fold(cluster, *samples_from(cluster, compact(POLL | {"items": [pod_metrics("a", "500m")]}).payloads))
    assert list(cluster.all(PodMetrics)) == ["default/b"]
