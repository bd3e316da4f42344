from dunnage.runtime.service import Service, Stateless


class Scheduler(Service[Stateless]):
    name = "scheduler"
