from dunnage.runtime.service import Service, Stateless


class Actuator(Service[Stateless]):
    name = "actuator"
