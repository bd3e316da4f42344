"""HPAs on a real cluster, with the three metrics APIs served through the API server's aggregation."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from dunnage.kube.resources import DEPLOYMENTS
from support.control_plane import until
from support.kubelet import timestamp
from support.manifests import deployment, manifest, node_pool

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

RESOURCE, CUSTOM, EXTERNAL = APIS = (
    "metrics.k8s.io/v1beta1",
    "custom.metrics.k8s.io/v1beta2",
    "external.metrics.k8s.io/v1beta1",
)


@contextlib.contextmanager
def metrics_apis(plane, answers):
    """`answers` has the items for each path and query; anything else is a 404."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            path = unquote(url.path).removeprefix("/apis/")
            items = answers.get((path, *sorted(f"{name}:{value}" for name, value in parse_qsl(url.query))))
            discovery = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": path, "resources": []}
            self.send_response(200 if path in APIS or items else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(discovery if path in APIS else {"items": items}).encode())

        def log_message(self, *_):
            pass

    server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.folder / "tls.crt", plane.folder / "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    where = {"namespace": "default", "name": "metrics", "port": server.server_port}
    shared = {"service": where, "insecureSkipTLSVerify": True, "groupPriorityMinimum": 100, "versionPriority": 100}
    services = {
        f"{version}.{group}": shared | {"group": group, "version": version}
        for group, version in (api.split("/") for api in APIS)
    }
    plane.apply(
        manifest("v1", "Service", "metrics", {"type": "ExternalName", "externalName": "localhost"}),
        *(manifest("apiregistration.k8s.io/v1", "APIService", name, spec) for name, spec in services.items()),
    )
    try:
        yield
    finally:
        plane.kubectl("delete", "apiservice", *services)
        server.shutdown()


def hpa(*metrics):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 4, "metrics": [*metrics]}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)


def metric(source, target, **fields):
    return {"type": source, source.lower(): {"target": {"type": "AverageValue", "averageValue": target}, **fields}}


def about(api_version, kind, name):
    return {"describedObject": {"apiVersion": api_version, "kind": kind, "name": name}}


METRICS = (
    metric("Resource", "100Mi", name="memory"),
    metric("Pods", "10", metric={"name": "requests", "selector": {"matchLabels": {"verb": "GET"}}}),
    metric("Object", "10", metric={"name": "hits"}, **about("networking.k8s.io/v1", "Ingress", "front")),
    metric("Object", "10", metric={"name": "users"}, **about("v1", "Namespace", "default")),
    metric("External", "10", metric={"name": "backlog", "selector": {"matchLabels": {"queue": "jobs"}}}),
)


def answers_for(pod):
    usage = {"timestamp": timestamp(), "window": "15s", "containers": [{"name": "app", "usage": {"memory": "50Mi"}}]}
    return {
        (f"{RESOURCE}/namespaces/default/pods", "labelSelector:app=web"): [{"metadata": {"name": pod}, **usage}],
        (f"{CUSTOM}/namespaces/default/pods/*/requests", "labelSelector:app=web", "metricLabelSelector:verb=GET"): [
            {"value": "5", **about("v1", "Pod", pod)}
        ],
        (f"{CUSTOM}/namespaces/default/ingresses.networking.k8s.io/front/hits",): [{"value": "6"}],
        (f"{CUSTOM}/namespaces/default/metrics/users",): [{"value": "7"}],
        (f"{EXTERNAL}/namespaces/default/backlog", "labelSelector:queue=jobs"): [{"value": "12"}, {"value": "18"}],
    }


@pytest.mark.parametrize(("hpa_mode", "replicas"), [("auto", 1), ("scale", 3)])
def test_every_kind_of_metric_is_sampled_and_only_scale_mode_writes(site, hpa_mode, replicas):
    pool = node_pool(disruption={"consolidateAfter": "Never"})
    site.plane.apply(site.account.node_class(), pool, deployment("web", 1, cpu="100m"), hpa(*METRICS))
    site.karpenter_node()
    [pod] = site.running("web", 1)
    site.start(HPA_MODE=hpa_mode, HPA_SYNC_PERIOD="3s")

    def samples():
        return [event["data"] for event in site.logged("hpa.sampled")]

    # With none of the three APIs, each metric fails, and the view is none the worse.
    assert len(until(samples, "a sample")[0]["errors"]) == len(METRICS)
    with metrics_apis(site.plane, answers_for(pod["metadata"]["name"])):
        sample = until(lambda: next((each for each in samples() if "errors" not in each), None), "a whole sample")
        assert sorted(sample["perPod"].values()) == [[5_000], [50 * 2**20 * 1000]]
        assert sorted(sample["totals"].values()) == [6_000, 7_000, 30_000]
        # A backlog of 30 at 10 for each pod.
        until(lambda: any(event["data"].get("desired") == 3 for event in site.logged("hpa.evaluated")), "3 replicas")
        site.running("web", replicas)
        assert site.plane.request("GET", DEPLOYMENTS.path("default/web"))["spec"]["replicas"] == replicas
        if hpa_mode == "scale":
            until(lambda: "New size: 3" in site.plane.kubectl("describe", "hpa/web"), "an Event on the HPA")
    assert any(uri.endswith("/scale") for uri in site.writes()) == (hpa_mode == "scale")
    assert site.logged("view.lost") == []
