"""How to reach the cluster. These settings shape no decision, and stay out of the log."""

from dunnage.schema.settings import SettingsGroup, setting


class KubeSettings(SettingsGroup):
    kubeconfig: str = setting("", "kubeconfig files; by default the pod's service account, else ~/.kube/config")
    karpenter_lease: str = setting(
        "karpenter-leader-election", "the name of Karpenter's leader lease", pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$"
    )
