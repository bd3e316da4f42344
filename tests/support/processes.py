"""`dunnage run` as real processes."""

import contextlib
import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.cli import DUNNAGE
from support.servers import wait_for

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ServiceProcess:
    def __init__(self, arguments, env, log):
        self.log = log
        with log.open("wb") as output:
            command = [DUNNAGE, "run", *map(str, arguments)]
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

    def lines(self):
        """Its structured log so far."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]

    def get(self, path):
        """The status and text of one of its pages."""
        port = wait_for(self._port, 60, f"{self.log.name} to listen")
        try:
            with _NO_PROXY.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_ready(self, seconds=60):
        wait_for(lambda: self.get("/readyz")[0] == 200, seconds, f"{self.log.name} to be ready")
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM, and its exit code."""
        self.signal(signal.SIGTERM)
        return self.process.wait(30)

    def _port(self):
        assert self.process.poll() is None, self.log.read_text()
        return next((line["port"] for line in self.lines() if "port" in line), None)


class Fleet(contextlib.AbstractContextManager):
    """Starts processes with shared settings, and kills those that are left. After a failure it prints their logs."""

    def __init__(self, folder, env):
        self.folder, self.env = Path(folder), {"METRICS_PORT": "0", "METRICS_HOST": "127.0.0.1"} | env
        self.processes = []

    def start(self, *arguments, env=None):
        """The arguments of `dunnage run`."""
        log = self.folder / f"{len(self.processes)}-{arguments[0]}.log"
        self.processes.append(ServiceProcess(arguments, os.environ | self.env | (env or {}), log))
        return self.processes[-1]

    def start_each(self, *services):
        """One process for each service, by its name, once all are ready."""
        started = {service: self.start(service) for service in services}
        return {service: process.wait_ready() for service, process in started.items()}

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log.name}\n{process.log.read_text()[-4000:]}")
