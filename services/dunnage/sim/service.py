from dunnage.runtime.service import Service, Stateless


class Simulator(Service[Stateless]):
    name = "sim"
