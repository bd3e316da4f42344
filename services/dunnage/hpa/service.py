from dunnage.runtime.service import Service, Stateless


class HpaEvaluator(Service[Stateless]):
    name = "hpa"
