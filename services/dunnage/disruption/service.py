from dunnage.runtime.service import Service, Stateless


class Disruption(Service[Stateless]):
    name = "disruption"
