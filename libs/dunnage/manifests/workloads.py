"""The controllers of pods."""

from typing import Any

from msgspec.structs import replace

from dunnage.manifests.fields import INT32, Field
from dunnage.manifests.meta import digest, name_of, namespace_of, object_name, owner_of
from dunnage.manifests.selectors import label_selector
from dunnage.manifests.shapes import read_shape
from dunnage.manifests.storage import claim_templates, ephemeral_volumes, named_claims
from dunnage.schema.labels import NODE_NAME
from dunnage.schema.pods import Shape
from dunnage.schema.selectors import NOTHING, Labels, Requirement, Selector, Toleration, equal_to, matches
from dunnage.schema.workloads import DaemonSet, Deployment, Job, PodTemplate, ReplicaSet, StatefulSet

# Kubernetes is built for 150,000 pods in a cluster.
MOST_REPLICAS = 500_000

_SHARED_FIELDS = ("selector", "template", "minReadySeconds", "revisionHistoryLimit")
_DEPLOYMENT_FIELDS = (*_SHARED_FIELDS, "replicas", "strategy", "paused", "progressDeadlineSeconds")
_STATEFUL_SET_FIELDS = (
    *(*_SHARED_FIELDS, "replicas", "updateStrategy", "serviceName", "podManagementPolicy", "ordinals"),
    *("volumeClaimTemplates", "persistentVolumeClaimRetentionPolicy"),
)
_JOB_FIELDS = (
    *("selector", "template", "parallelism", "completions", "completionMode", "suspend", "manualSelector", "managedBy"),
    *("activeDeadlineSeconds", "ttlSecondsAfterFinished", "backoffLimit", "backoffLimitPerIndex", "maxFailedIndexes"),
    *("podFailurePolicy", "podReplacementPolicy", "successPolicy"),
)
_DAEMON_TOLERATIONS = (
    *(Toleration(f"node.kubernetes.io/{key}", None, "NoExecute") for key in ("not-ready", "unreachable")),
    *(
        Toleration(f"node.kubernetes.io/{key}", None, "NoSchedule")
        for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_HOST_NETWORK_TOLERATION = Toleration("node.kubernetes.io/network-unavailable", None, "NoSchedule")


def read_replicas(field: Field) -> int:
    return field.integer(1, least=0, most=INT32 if field.origin.live else MOST_REPLICAS)


def count_or_percent(field: Field, most_percent: int = 100) -> str | None:
    """Kubernetes' IntOrString, as `2` or `25%`."""
    if not field:
        return None
    number = field.text().removesuffix("%")
    if not (number.isascii() and number.isdecimal() and len(number) < 11):
        field.fail("must be a whole number, or a percentage like 25%")
    if number == field.text():
        return str(int(number))
    if int(number) > most_percent:
        field.fail(f"must be at most {most_percent}%")
    return f"{int(number)}%"


def read_deployment(document: Field) -> Deployment:
    spec = document["spec"].expect(_DEPLOYMENT_FIELDS)
    rolling = spec["strategy"]["rollingUpdate"]
    return Deployment(
        **_common(document),
        **_replicas(spec),
        max_surge=count_or_percent(rolling["maxSurge"], INT32) or "25%",
        max_unavailable=count_or_percent(rolling["maxUnavailable"]) or "25%",
        recreate=spec["strategy"]["type"].choice(("RollingUpdate", "Recreate"), "") == "Recreate",
    )


def read_replica_set(document: Field) -> ReplicaSet:
    spec = document["spec"].expect((*_SHARED_FIELDS, "replicas"))
    owner = owner_of(document, namespace_of(document))
    return ReplicaSet(**_common(document), **_replicas(spec), owner=owner)


def read_stateful_set(document: Field) -> StatefulSet:
    spec = document["spec"].expect(_STATEFUL_SET_FIELDS)
    if spec["ordinals"]["start"].integer(0, least=0) and not spec.origin.live:
        spec["ordinals"]["start"].warn("not modelled; pods and their volumes are numbered from 0")
    found = StatefulSet(**_common(document), **_replicas(spec))
    return replace(found, volume_templates=claim_templates(spec["volumeClaimTemplates"]) + found.volume_templates)


def read_job(document: Field) -> Job:
    spec, status, name = document["spec"].expect(_JOB_FIELDS), document["status"], name_of(document)
    wanted, left = read_replicas(spec["parallelism"]), spec["completions"].integer(None, least=0)
    if left is not None:
        left = max(0, left - status["succeeded"].integer(0, least=0))
        wanted = min(wanted, left)
    ended = any(
        condition["type"].value in ("Complete", "Failed") and condition["status"].text("").lower() == "true"
        for condition in status["conditions"].items()
    )
    added = {} if spec["manualSelector"].flag() else {"job-name": name, "batch.kubernetes.io/job-name": name}
    return Job(
        **_common(document, added),
        replicas=0 if ended or spec["suspend"].flag() else wanted,
        completions=0 if ended else left,
    )


def read_daemon_set(document: Field) -> DaemonSet:
    spec = document["spec"].expect((*_SHARED_FIELDS, "updateStrategy"))
    found = DaemonSet(**_common(document))
    added = _DAEMON_TOLERATIONS + (_HOST_NETWORK_TOLERATION,) * spec["template"]["spec"]["hostNetwork"].flag()
    tolerations = tuple(dict.fromkeys(found.template.tolerations + added))
    return replace(found, template=replace(found.template, tolerations=tolerations))


def read_pod_template(document: Field) -> PodTemplate:
    namespace = namespace_of(document)
    return PodTemplate(name_of(document), namespace, read_shape(document["template"].required(), namespace))


def _replicas(spec: Field) -> dict[str, Any]:
    return {"replicas": read_replicas(spec["replicas"]), "replicas_omitted": spec["replicas"].value is None}


def _common(document: Field, added_labels: Labels | None = None) -> dict[str, Any]:
    spec, namespace = document["spec"].required(), namespace_of(document)
    template = spec["template"].required().expect(("metadata", "spec"))
    shape, volumes = read_shape(template, namespace, added_labels), template["spec"]["volumes"]
    if (node := template["spec"]["nodeName"]).text(""):
        pinned = Requirement(NODE_NAME, "In", (node.parsed(object_name),))
        shape = replace(shape, node_terms=tuple((*term, pinned) for term in shape.node_terms or [()]))
    by_name = equal_to({"job-name": shape.labels["job-name"]}) if added_labels else None
    return {
        "name": name_of(document),
        "namespace": namespace,
        "template": shape,
        "selector": by_name if by_name and not spec["selector"] else _selector(spec["selector"], shape),
        "status_replicas": document["status"]["replicas"].integer(None, least=0),
        "revision": digest(template.value),
        "volumes": named_claims(volumes),
        "volume_templates": ephemeral_volumes(volumes),
    }


def _selector(field: Field, template: Shape) -> Selector:
    if not field:
        field.warn("is missing, which the API server would refuse; the template's labels are used")
        return equal_to(template.labels) or NOTHING
    selector = label_selector(field)
    if not selector and not field.origin.live:
        field.fail("must not be empty: it would take every pod of the namespace")
    if not matches(selector, template.labels) and not field.origin.live:
        unmet = next(each for each in selector if not each.accepts(template.labels.get(each.key)))
        field.fail(f"asks for {unmet}, which spec.template.metadata.labels does not meet")
    return selector
