from dunnage.runtime.service import Service, Stateless


class Exporter(Service[Stateless]):
    name = "exporter"
