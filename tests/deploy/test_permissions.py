"""deploy/nats/accounts.conf on a real server, beside a second cluster's account."""

import asyncio
import json
import os
import subprocess
import sys

import nats
import pytest

from support.cli import EXAMPLES, ROOT, dunnage
from support.manifests import pod
from support.nats import NatsServer
from support.processes import Fleet

SECRETS = {"DUNNAGE_PASSWORD": "services-secret", "HARNESS_PASSWORD": "harness-secret"}


def as_user(server, role, cluster="default"):
    return server.url.replace("//", f"//{role}-{cluster}:{SECRETS[f'{role.upper()}_PASSWORD']}@")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    ours = (ROOT / "deploy/nats/accounts.conf").read_text().partition("accounts {")[2].rpartition("}")[0]
    variables = "".join(f'{name}: "{secret}"\n' for name, secret in SECRETS.items())
    config = f"{variables}accounts {{{ours}{ours.replace('default', 'other')}}}"
    with NatsServer(folder, config) as started, Fleet(folder, {"NATS_URL": as_user(started, "dunnage")}) as fleet:
        fleet.start("watcher", "batcher", "scheduler", "launcher").wait_ready()
        yield started


def logged(server):
    result = dunnage("events", env={"NATS_URL": as_user(server, "dunnage")})
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_the_example_harness_passes_with_a_harnesss_rights(server):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLES / "harness"]
    env = os.environ | {"NATS_URL": as_user(server, "harness")}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


async def refusals(url, act):
    errors = []

    async def note(error):
        errors.append(str(error).lower())

    async with await nats.connect(url, error_cb=note) as bus:
        await act(bus)
        # The first flush may overtake what is still in the client's buffer.
        await bus.flush()
        await bus.flush()
    return errors


FORBIDDEN = [
    "dunnage.default.append.scheduler",
    "dunnage.default.append.operator",
    "dunnage.default.log.scheduler",
    "dunnage.other.in.apply",
    "$JS.API.STREAM.PURGE.dunnage-default",
    "$JS.API.STREAM.DELETE.dunnage-default",
    "$KV.dunnage-leases-default.scheduler",
]


@pytest.mark.parametrize("subject", FORBIDDEN)
async def test_a_harness_may_not_publish_to(server, subject):
    (error,) = await refusals(as_user(server, "harness"), lambda bus: bus.publish(subject, b"{}"))
    assert f'permissions violation for publish to "{subject.lower()}"' in error


@pytest.mark.parametrize("subject", ["dunnage.other.log.>", "dunnage.default.inbox.>", "dunnage.default.in.>"])
async def test_a_harness_may_not_subscribe_to(server, subject):
    (error,) = await refusals(as_user(server, "harness"), lambda bus: bus.subscribe(subject))
    assert "permissions violation for subscription" in error


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_a_harness_may_not(server, command):
    result = dunnage(command, env={"NATS_URL": as_user(server, "harness")})
    assert result.code == 1
    assert "harness-secret" not in result.err
    assert not [event for event in logged(server) if event["source"] == "operator"]


def test_nor_have_the_watcher_purge_the_log_with_its_reply(server):
    async def ask():
        async with await nats.connect(as_user(server, "harness")) as bus:
            request = "dunnage.default.in.apply", json.dumps(pod("a", nodeName="somewhere")).encode()
            await bus.publish(*request, reply="$JS.API.STREAM.PURGE.dunnage-default")
            assert "seq" in json.loads((await bus.request(*request, timeout=30)).data)

    asyncio.run(ask())
    assert logged(server)[0]["seq"] == 1


def test_another_clusters_services_and_strangers_cannot_read_the_log(server):
    for url, cause in [(as_user(server, "dunnage", "other"), "has no log"), (server.url, "refuses our credentials")]:
        result = dunnage("events", env={"NATS_URL": url})
        assert result.out == ""
        assert cause.lower() in result.err.lower()
