"""Where credentials come from, and what is said when they do not. No connection is made."""

import json

import pytest
import trustme

from dunnage.kube import credentials
from dunnage.kube.credentials import load_credentials
from dunnage.schema.errors import UnreachableError


def kubeconfig(user, context="test"):
    return json.dumps(
        {
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "me", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}],
            "current-context": context,
        }
    )


def plugin(*command):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command[0], "args": command[1:]}}


FAULTS = {
    "no file": (None, "is missing or empty; set KUBECONFIG"),
    "an empty file": ("", "is missing or empty"),
    "broken YAML": ("users: [{token: hunter2", "not a valid kubeconfig"),
    "an unknown context": (kubeconfig({"token": "hunter2"}, context="prod"), "prod"),
    "a plugin that is not installed": (kubeconfig(plugin("no-such-plugin")), "no-such-plugin"),
    "a plugin that fails": (kubeconfig(plugin("sh", "-c", "echo session expired >&2; exit 3")), "session expired"),
}


@pytest.mark.parametrize(("content", "cause"), FAULTS.values(), ids=list(FAULTS))
async def test_a_bad_kubeconfig_is_named_and_no_token_is_shown(tmp_path, content, cause):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(UnreachableError, match=cause) as raised:
        await load_credentials(str(path))
    assert str(path) in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def in_a_pod(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    return tmp_path


async def test_a_pod_uses_its_service_account(in_a_pod):
    (in_a_pod / "token").write_text("first\n")
    found = await load_credentials("")
    assert (found.server, found.authorization) == ("https://[::1]:6443", "Bearer first")


async def test_a_pod_without_a_token_is_told_so(in_a_pod):
    with pytest.raises(UnreachableError, match="mount the pod's service account token"):
        await load_credentials("")


async def test_a_named_kubeconfig_never_gives_way_to_the_service_account(in_a_pod):
    (in_a_pod / "token").write_text("first")
    with pytest.raises(UnreachableError, match="missing or empty"):
        await load_credentials(str(in_a_pod / "mistyped"))
