"""`dunnage hpa` against decisions recorded from a real kube-controller-manager."""

import json

import pytest

from support.cli import dunnage
from support.manifests import as_list


@pytest.fixture(scope="module")
def cases(shared):
    cases = [json.loads(line) for line in (shared / "data" / "hpa-oracle.jsonl").read_text().splitlines()]
    assert len(cases) >= 266
    return cases


def decisions(objects, now, settings):
    result = dunnage("hpa", "-f", "-", "--now", now, "-o", "json", stdin=as_list(*objects), env=settings)
    return {
        evaluation["hpa"].partition("/")[0]: {key: evaluation[key] for key in ("desiredReplicas", "conditions")}
        for evaluation in result.json()["evaluations"]
    }


def test_each_case_agrees_in_replicas_and_conditions(cases):
    found = {}
    for case in cases:
        found |= decisions(case["objects"], case["now"], case["settings"])
    assert found == {case["name"]: case["expected"] for case in cases}


def test_the_cases_agree_as_one_input(cases):
    objects = [each for case in cases for each in case["objects"]]
    found = decisions(objects, cases[0]["now"], cases[0]["settings"])
    assert found == {case["name"]: case["expected"] for case in cases}
