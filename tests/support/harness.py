"""What a test does to a running system from outside: plain NATS requests in, `dunnage events` out."""

import asyncio
import json

import nats

from support.cli import dunnage
from support.manifests import ON_DEMAND, node_pool, scenario, types

CORE = ("watcher", "batcher", "scheduler", "launcher", "sim")
QUICK_CLOUD = scenario("24h", cloud={"launchLatency": "200ms", "bootTime": "500ms"})
POOL = node_pool("default", ON_DEMAND, types("m5.large", "m5.xlarge"))


async def send(client, cluster, manifest, seconds=20):
    reply = await client.request(f"dunnage.{cluster}.in.apply", json.dumps(manifest).encode(), timeout=seconds)
    return json.loads(reply.data)


def apply(env, *manifests):
    """The seq of each."""

    async def send_all():
        async with await nats.connect(env["NATS_URL"].split(",")) as client:
            return [await send(client, env.get("CLUSTER_NAME", "default"), manifest) for manifest in manifests]

    replies = asyncio.run(send_all())
    assert all("seq" in reply for reply in replies), replies
    return [reply["seq"] for reply in replies]


def events(env, *options):
    result = dunnage("events", *options, env=env)
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def bound(env):
    return {event["data"]["pod"] for event in events(env, "--type", "pod.bound")}
