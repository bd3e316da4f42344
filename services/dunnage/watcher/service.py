from dunnage.runtime.service import Service, Stateless


class Watcher(Service[Stateless]):
    name = "watcher"
