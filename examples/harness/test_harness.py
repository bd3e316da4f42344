"""A harness that needs nats-py alone. With `make stack` or the compose stack up: pytest examples/harness"""

import json
import os

import nats
import pytest

PREFIX = f"dunnage.{os.environ.get('CLUSTER_NAME', 'default')}"
POOL = {
    "apiVersion": "karpenter.sh/v1",
    "kind": "NodePool",
    "metadata": {"name": "harness"},
    "spec": {
        "template": {
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": [{"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["m5"]}],
            }
        }
    },
}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "harness"},
    "spec": {
        "nodeSelector": {"karpenter.sh/nodepool": "harness"},
        "containers": [{"name": "app", "resources": {"requests": {"cpu": "3"}}}],
    },
}


@pytest.mark.asyncio
async def test_three_cpus_get_the_smallest_node_that_holds_them():
    async with await nats.connect(os.environ.get("NATS_URL", "nats://127.0.0.1:4222")) as bus:
        log = await bus.subscribe(f"{PREFIX}.log.>")  # first, since it repeats nothing that came before
        for manifest in (POOL, POD):
            reply = await bus.request(f"{PREFIX}.in.apply", json.dumps(manifest).encode(), timeout=10)
            assert "seq" in json.loads(reply.data)

        launches = []
        while not launches:
            events = map(json.loads, (await log.next_msg(timeout=60)).data.splitlines())
            launches = [
                e["data"] for e in events if e["type"] == "launch.succeeded" and e["data"]["nodePool"] == "harness"
            ]

        for manifest in (POD, POOL):
            await bus.request(f"{PREFIX}.in.delete", json.dumps(manifest).encode(), timeout=10)
    assert launches[0]["instanceType"] == "m5.xlarge"
