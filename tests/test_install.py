"""The distribution as users get it: installed into a new environment, and run far from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from support.cli import ROOT
from support.manifests import as_list, deployment

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

UV = ROOT / ".tools/uv/bin/uv"


def run(*command, cwd, stdin=""):
    done = subprocess.run(list(map(str, command)), cwd=cwd, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(UV, "build", "--out-dir", folder / "dist", cwd=ROOT)  # by way of the sdist
    return next(folder.glob("dist/*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_demo_and_plan_work(tmp_path, monkeypatch, source):
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", source(tmp_path), cwd=tmp_path)
    monkeypatch.setenv("PATH", os.defpath)
    dunnage = tmp_path / "env/bin/dunnage"
    plan = json.loads(run(dunnage, "plan", "-f", "-", "-o", "json", stdin=as_list(deployment("web", 3)), cwd=tmp_path))
    assert sorted(pod for node in plan["nodes"] for pod in node["pods"]) == [f"default/web-{i}" for i in range(3)]
    assert "InsufficientInstanceCapacity" in run(dunnage, "demo", cwd=tmp_path)
    assert "catalog" in run(dunnage, "--help", cwd=tmp_path)
    refusal = subprocess.run([dunnage, "catalog", "--set", "CLOUD_PROVIDER=ec2"], capture_output=True, text=True)
    assert (refusal.returncode, "ec2 extra" in refusal.stderr) == (2, True)
