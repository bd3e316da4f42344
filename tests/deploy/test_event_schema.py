import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from support.cli import ROOT, dunnage

PUBLISHED = ROOT / "docs/events.schema.json"


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads(PUBLISHED.read_text()))


@pytest.fixture(scope="module")
def one_of_each_type(tmp_path_factory):
    log = tmp_path_factory.mktemp("schema") / "log.jsonl"
    dunnage("simulate", "-f", ROOT / "deploy/scenario.yaml", "--log", log, "-o", "json").json()
    return {event["type"]: event for event in map(json.loads, log.read_text().splitlines())}


def test_the_published_schema_is_that_of_the_code():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/event_schema.py"], text=True)
    assert json.loads(generated) == json.loads(PUBLISHED.read_text()), "run `make schema`"


def test_recorded_events_conform(validator, one_of_each_type):
    assert {"batch.closed", "launch.failed", "launch.succeeded", "disruption.decided", "hpa.scaled"} <= {
        *one_of_each_type
    }
    for event in one_of_each_type.values():
        validator.validate(event)


def test_one_with_the_data_of_another_type_does_not(validator, one_of_each_type):
    assert not validator.is_valid(one_of_each_type["batch.closed"] | {"type": "launch.failed"})
