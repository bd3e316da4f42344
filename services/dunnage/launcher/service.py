from dunnage.runtime.service import Service, Stateless


class Launcher(Service[Stateless]):
    name = "launcher"
