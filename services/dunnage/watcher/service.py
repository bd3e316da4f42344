"""The watcher decides nothing: its worker logs what it is told, or what it sees."""

from dunnage.runtime.service import Service, Stateless


class Watcher(Service[Stateless]):
    name = "watcher"
