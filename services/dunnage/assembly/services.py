"""Every service, in the order in which a simulation asks them to decide."""

from typing import Any

from dunnage.actuator.service import Actuator
from dunnage.batcher.service import Batcher
from dunnage.disruption.service import Disruption
from dunnage.exporter.service import Exporter
from dunnage.hpa.service import HpaEvaluator
from dunnage.launcher.service import Launcher
from dunnage.runtime.service import Service
from dunnage.scheduler.service import Scheduler
from dunnage.sim.service import Simulator
from dunnage.watcher.service import Watcher

SERVICES: dict[str, type[Service[Any]]] = {
    service.name: service
    for service in (Watcher, Simulator, Batcher, Scheduler, Launcher, Disruption, HpaEvaluator, Actuator, Exporter)
}
