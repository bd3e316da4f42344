"""Every group of settings, and the values that a process was given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version

from dunnage.kube.settings import KubeSettings
from dunnage.schema.settings import Settings, SettingsGroup
from dunnage.schema.system import ServiceStarted

GROUPS: tuple[type[SettingsGroup], ...] = (Settings, KubeSettings)


@dataclass(frozen=True)
class Given:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)  # may hold credentials
    pinned: tuple[str, ...] = ()  # the names given with --set

    @property
    def settings(self) -> Settings:
        return Settings.parse(self.values)

    def started(self, service: str) -> ServiceStarted:
        """Only the deciding settings: addresses and credentials stay out of the log."""
        texts = Settings.texts(self.values)
        return ServiceStarted(service, version("dunnage"), texts, tuple(n for n in self.pinned if n in texts))
