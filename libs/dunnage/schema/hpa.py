"""HorizontalPodAutoscalers, their samples and their decisions."""

from dunnage.schema.events import Namespaced


class Hpa(Namespaced, frozen=True):
    pass
