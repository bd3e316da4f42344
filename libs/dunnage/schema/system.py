"""Events about the services themselves."""

from dunnage.schema.events import Payload


class ServiceStarted(Payload, frozen=True):
    """A process took the lead of a service. Its decisions from here on follow from this code and these settings."""

    TYPE = "service.started"

    service: str
    version: str
    settings: dict[str, str] = {}  # every deciding setting, as text
    pinned: tuple[str, ...] = ()  # those given with --set, which a Scenario does not override

    @property
    def subject(self) -> str:
        return f"service/{self.service}"


class SettingsOverridden(Payload, frozen=True):
    """A Scenario's settings, for every service."""

    TYPE = "settings.overridden"

    settings: dict[str, str]


class ViewSynced(Payload, frozen=True):
    """The log has all that the API server held a moment ago. The watcher repeats it while that stays true."""

    TYPE = "view.synced"


class ViewLost(Payload, frozen=True):
    TYPE = "view.lost"

    message: str = ""


class RivalSeen(Payload, frozen=True):
    """Karpenter's leader lease has changed hands. While anyone holds it, every service stays in shadow."""

    TYPE = "rival.seen"

    holder: str = ""  # empty: it is free
