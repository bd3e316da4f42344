"""What a Scenario may say, and what is said of one that is wrong."""

from datetime import timedelta

import pytest

from dunnage.manifests.compact import compact
from dunnage.schema.errors import InputError
from support.manifests import pod, scenario


def read(*steps, duration="10m", **spec):
    (found,), warnings = compact(scenario(duration, *steps, **spec), source="s.yaml")
    return found, warnings


BAD_SPECS = {
    "spec.duration is '10': not a duration": {"duration": "10"},
    "spec.duration is '0s': must be longer than 0s": {"duration": "0s"},
    "spec.duration is '9000h': must be at most 8784h": {"duration": "9000h"},
    "spec.seed is 'x': not a whole number": {"seed": "x"},
    "spec.step: no such field; did you mean steps?": {"step": []},
    "spec.cloud.boottime: no such field; did you mean bootTime?": {"cloud": {"boottime": "1s"}},
    "spec.cloud.launchLatency is '-1s': must not be negative": {"cloud": {"launchLatency": "-1s"}},
    "spec.cloud.spotDiscount is '160%': not a percentage": {"cloud": {"spotDiscount": "160%"}},
    "spec.settings.PAKCER is 'optimal': no such setting; did you mean PACKER?": {"settings": {"PAKCER": "optimal"}},
    "spec.settings.BATCH_IDLE_DURATION is 10: not a duration": {"settings": {"BATCH_IDLE_DURATION": 10}},
    "spec.settings.CLOUD_PROVIDER is 'ec2': cannot be set by a Scenario": {"settings": {"CLOUD_PROVIDER": "ec2"}},
}
WEB = {"workload": "deployment/web"}
BAD_STEPS = {
    "[0].at: is required": {"at": None, "delete": "pod/a"},
    "[0].at is 'soon': not a duration": {"at": "soon", "delete": "pod/a"},
    "[0]: does nothing": {},
    "[0].scael: no such field; did you mean scale?": {"scael": {}},
    "[0].outage: is required": {"outage": None},
    "[0].scale.replicas is -1: must not be negative": {"scale": {**WEB, "replicas": -1}},
    "[0].scale.replicas is 1000000000: must be at most": {"scale": {**WEB, "replicas": 10**9}},
    "[0].scale.replicas: is required": {"scale": WEB},
    "[0].scale.workload is 'web': write it as KIND/NAME": {"scale": {"workload": "web", "replicas": 1}},
    "[0].scale.workload is 'ds/a': the kind must be one of": {"scale": {"workload": "ds/a", "replicas": 1}},
    "[0].delete is 'node/a/b': a node has no namespace": {"delete": "node/a/b"},
    "[0].load: needs cpu or memory": {"load": WEB},
    "[0].load.cpu is 'lots': not a quantity": {"load": {**WEB, "cpu": "lots"}},
    "[0].outage.capacityTypes[0] is 'Spot': must be one of": {"outage": {"capacityTypes": ["Spot"]}},
    "[0].outage.instanceType: no such field; did you mean instanceTypes?": {"outage": {"instanceType": "c5.*"}},
    "[0].outage.for is 'ever': not a duration": {"outage": {"for": "ever"}},
    "[0].interrupt.count is -2: must not be negative": {"interrupt": {"count": -2}},
    "[0].fail.condition is 'Sad': must be one of Ready,": {"fail": {"condition": "Sad"}},
    "[0].apply.kind is 'Scenario': a Scenario cannot apply another": {"apply": scenario("1m")},
    "[0].apply[0]: Pod default/a: spec.containers[0].resources.requests.cpu is 'x'": {"apply": [pod("a", cpu="x")]},
}
BAD = BAD_SPECS | {f"spec.steps{message}": {"steps": [{"at": "1s", **step}]} for message, step in BAD_STEPS.items()}


@pytest.mark.parametrize(("message", "spec"), BAD.items(), ids=list(BAD))
def test_refused(message, spec):
    document = scenario("10m")
    document["spec"] |= spec
    with pytest.raises(InputError) as refusal:
        compact(document, source="s.yaml")
    assert str(refusal.value).replace(" is a mapping", "").startswith(f"s.yaml: Scenario test: {message}")


REFERENCES = {
    "pod/one": "pod/default/one",
    "Pod/shop/one": "pod/shop/one",
    "deployments.apps/web": "deployment/default/web",
    "sts/db": "statefulset/default/db",
    "storageclasses/gp3": "storageclass/gp3",
    "HorizontalPodAutoscaler/web": "hpa/default/web",
    "node/ip-10-0-0-1.ec2.internal": "node/ip-10-0-0-1.ec2.internal",
}


@pytest.mark.parametrize(("written", "subject"), REFERENCES.items())
def test_objects_are_named_as_kubectl_names_them(written, subject):
    found, _ = read({"at": "1s", "delete": written})
    assert found.steps[0].delete.subject == subject


def test_steps_are_taken_by_time_and_then_as_written():
    found, _ = read({"at": "2m", "delete": "pod/c"}, {"at": "1m", "delete": ["pod/b", "pod/a"]})
    assert [step.delete.key for step in found.steps] == ["default/b", "default/a", "default/c"]


def test_a_step_after_the_end_is_warned_of():
    found, (warning,) = read({"at": "11m", "delete": "pod/a"})
    assert found.steps == ()
    assert "spec.steps[0].at: is after the scenario's end at 10m" in warning


def test_with_no_duration_it_ends_half_an_hour_after_its_last_step():
    assert read({"at": "1h", "delete": "pod/a"}, duration=None)[0].duration == timedelta(minutes=90)
