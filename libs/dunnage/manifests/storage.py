"""Volumes, their claims and their classes."""

from dunnage.manifests.fields import Field
from dunnage.manifests.meta import name_of, namespace_of, object_name
from dunnage.manifests.selectors import node_key, node_terms
from dunnage.schema.selectors import Requirement, Selector
from dunnage.schema.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeTemplate

_EBS = "ebs.csi.aws.com"
_MIGRATED = {"kubernetes.io/aws-ebs": _EBS}
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_OLD_CLASS_NAME = "volume.beta.kubernetes.io/storage-class"


def named_claims(volumes: Field) -> tuple[str, ...]:
    claims = (volume["persistentVolumeClaim"] for volume in volumes.items())
    return tuple(dict.fromkeys(claim["claimName"].text() for claim in claims if claim))


def ephemeral_volumes(volumes: Field) -> tuple[VolumeTemplate, ...]:
    return tuple(
        VolumeTemplate(volume["name"].parsed(object_name), _class_of(ephemeral["volumeClaimTemplate"]), ephemeral=True)
        for volume in volumes.items()
        if (ephemeral := volume["ephemeral"])
    )


def claim_templates(field: Field) -> tuple[VolumeTemplate, ...]:
    return tuple(VolumeTemplate(name_of(template), _class_of(template)) for template in field.items())


def _class_of(claim: Field) -> str | None:
    return claim["metadata"]["annotations"][_OLD_CLASS_NAME].text(claim["spec"]["storageClassName"].text(None))


def read_claim(document: Field) -> PersistentVolumeClaim:
    return PersistentVolumeClaim(
        name_of(document),
        namespace_of(document),
        storage_class=_class_of(document),
        volume=document["spec"]["volumeName"].text(""),
        lost=document["status"]["phase"].value == "Lost",
        deleting=bool(document["metadata"]["deletionTimestamp"]),
    )


def read_volume(document: Field) -> PersistentVolume:
    spec = document["spec"]
    return PersistentVolume(
        name_of(document),
        driver=_EBS if spec["awsElasticBlockStore"] else spec["csi"]["driver"].text(""),
        node_terms=node_terms(spec["nodeAffinity"]["required"]),
        deleting=bool(document["metadata"]["deletionTimestamp"]),
    )


def read_storage_class(document: Field) -> StorageClass:
    provisioner, annotations = document["provisioner"].text(""), document["metadata"]["annotations"]
    mode = document["volumeBindingMode"].choice(("Immediate", "WaitForFirstConsumer"), "Immediate")
    return StorageClass(
        name_of(document),
        provisioner=_MIGRATED.get(provisioner, provisioner),
        waits_for_pod=mode == "WaitForFirstConsumer",
        node_terms=tuple(map(_topology, document["allowedTopologies"].items())),
        default=any(annotations[key].text("") == "true" for key in _DEFAULT_CLASS),
    )


def _topology(term: Field) -> Selector:
    return tuple(
        Requirement(node_key(entry["key"]), "In", entry["values"].required().texts())
        for entry in term["matchLabelExpressions"].required().items()
    )


def read_csi_node(document: Field) -> CSINode:
    counts = {driver["name"].text(): driver["allocatable"]["count"] for driver in document["spec"]["drivers"].items()}
    return CSINode(name_of(document), {driver: count.integer(least=0) for driver, count in counts.items() if count})
