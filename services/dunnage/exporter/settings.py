"""What the exporter serves. This shapes no decision, and stays out of the log."""

from dunnage.schema.settings import SettingsGroup, setting


class ExporterSettings(SettingsGroup):
    karpenter_metrics: bool = setting(
        "true", "serve Karpenter's metrics too, which have a series for each pod and node"
    )
