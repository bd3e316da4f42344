from dunnage.runtime.service import Service, Stateless


class Batcher(Service[Stateless]):
    name = "batcher"
