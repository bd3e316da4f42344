"""Real manifests through `dunnage plan`, with each plan judged by the independent referee."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.cli import dunnage

PACKERS = ("optimal", "first-fit")
# The API server refuses it too.
REFUSED = {"windows-custom-userdata.yaml": "nodeClassRef.group is 'karpenter.k8s.aws/v1'"}
SPOT_ONLY = ("spot.yaml", "min-values-family.yaml", "min-values-multiple-keys.yaml")


@pytest.fixture
def judged(shared, tmp_path):
    def plan(*files, packer="optimal", all_placed=True, catalog=shared / "data/ec2-us-east-1.csv"):
        inputs = [argument for file in files for argument in ("-f", str(file))]
        inputs += ["--catalog", catalog]
        found = dunnage("plan", *inputs, "--set", f"PACKER={packer}", "-o", "json").json()
        (tmp_path / "plan.json").write_text(json.dumps(found))
        command = [sys.executable, "-B", "-m", "referee", "check", *inputs, tmp_path / "plan.json"]
        command += ["--all-placed"] * all_placed
        verdict = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(shared)}, capture_output=True, text=True)
        assert verdict.returncode == 0, (files, verdict.stdout, verdict.stderr)
        return found

    return plan


def test_every_file_is_planned_or_refused_for_a_true_reason(shared):
    files = sorted((shared / "data/manifests").rglob("*.yaml"))
    assert len(files) > 40
    for file in files:
        result = dunnage("plan", "-f", file, "-o", "json")
        if file.name in REFUSED:
            assert (result.code, REFUSED[file.name] in result.err) == (2, True)
        else:
            assert result.json()["warnings"] == [], file


@pytest.mark.parametrize("packer", PACKERS)
def test_the_shop_is_placed_under_every_on_demand_pool(shared, judged, packer):
    manifests = shared / "data/manifests"
    for pools in sorted((manifests / "karpenter-pools").glob("*.yaml")):
        if pools.name not in (*REFUSED, *SPOT_ONLY):
            found = judged(manifests / "online-boutique.yaml", pools, packer=packer)
            assert sum(len(node["pods"]) for node in found["nodes"]) == 12
            built_in = dunnage("plan", "-f", manifests / "online-boutique.yaml", "-f", pools, "-o", "json").json()
            assert built_in["unschedulable"] == [], pools


@pytest.mark.parametrize("pools", SPOT_ONLY)
def test_a_spot_pool_says_how_to_supply_prices(shared, judged, tmp_path, pools):
    files = (shared / "data/manifests/online-boutique.yaml", shared / "data/manifests/karpenter-pools" / pools)
    found = judged(*files, all_placed=False)
    assert len(found["unschedulable"]) == 12
    for entry in found["unschedulable"]:
        assert [entry["pools"][0][flag] for flag in ("requirements", "fits", "offering")] == [True, True, False]
        assert "spot_price" in entry["reason"]

    header, *rows = (shared / "data/ec2-us-east-1.csv").read_text().splitlines()
    priced = [f"{row},{float(row.rpartition(',')[2]) * 0.4:.4f}" for row in rows]
    (tmp_path / "spot.csv").write_text("\n".join([f"{header},spot_price", *priced]))
    assert {node["capacityType"] for node in judged(*files, catalog=tmp_path / "spot.csv")["nodes"]} == {"spot"}


@pytest.mark.parametrize("packer", PACKERS)
def test_monitoring_and_the_example_workloads(shared, judged, tmp_path, packer):
    manifests = shared / "data/manifests"
    pools = manifests / "karpenter-pools/multiple-arch.yaml"
    judged(manifests / "kube-prometheus", pools, packer=packer)
    for workload in sorted((manifests / "karpenter-workloads").glob("*.yaml")):
        # Most are published with no replicas, to be scaled up by hand.
        (tmp_path / workload.name).write_text(re.sub(r"replicas: \d+", "replicas: 7", workload.read_text()))
        found = judged(tmp_path / workload.name, pools, packer=packer, all_placed=False)
        needs_what_the_pools_lack = workload.stem in ("gpu-amd", "gpu-nvidia", "neuron", "spot")
        assert bool(found["unschedulable"]) == needs_what_the_pools_lack, workload
