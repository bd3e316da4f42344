"""Where the API server is, and what proves to it who we are."""

import asyncio
import os
import ssl
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from yarl import URL

from dunnage.schema.errors import UnreachableError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    origin: str  # for messages
    authorization: str = field(default="", repr=False)
    server_name: str | None = None
    proxy: str | None = None


async def load_credentials(kubeconfig: str) -> Credentials:
    """A kubeconfig that was named is the only one tried: a mistake in it must not lead to some other cluster."""
    if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _in_cluster()
    return await _from_kubeconfig(kubeconfig or "~/.kube/config")


def _in_cluster() -> Credentials:
    # Not through kubernetes-asyncio, whose import costs 2 s and 90 MB in every pod.
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
        tls = ssl.create_default_context(cadata=(SERVICE_ACCOUNT / "ca.crt").read_text())
    except OSError as error:
        raise UnreachableError(
            f"no Kubernetes credentials: {error}; mount the pod's service account token, or set KUBECONFIG"
        ) from None
    server = URL.build(scheme="https", host=host, port=int(port))
    return Credentials(str(server), tls, "the pod's service account", f"Bearer {token}")


def _has_content(paths: str) -> bool:
    files = (Path(path).expanduser() for path in paths.split(os.pathsep))
    return any(file.is_file() and file.stat().st_size for file in files)


async def _from_kubeconfig(paths: str) -> Credentials:
    if not _has_content(paths):
        raise UnreachableError(f"no Kubernetes credentials: the kubeconfig {paths} is missing or empty; set KUBECONFIG")
    library = await asyncio.to_thread(import_module, "kubernetes_asyncio")
    found = library.client.Configuration()
    try:
        async with asyncio.timeout(_PLUGIN_TIMEOUT_SECONDS):
            await library.config.load_kube_config(paths, client_configuration=found, persist_config=False)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except TimeoutError:
        raise UnreachableError(f"kubeconfig {paths}: its exec plugin gave no credentials in time") from None
    except (library.config.ConfigException, OSError) as error:
        raise UnreachableError(f"kubeconfig {paths}: {error}") from None
    except Exception as error:
        # The library checks no shapes, so a damaged file can raise anything, and the text may quote a token.
        raise UnreachableError(f"kubeconfig {paths}: not a valid kubeconfig ({type(error).__name__})") from None
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    authorization = found.api_key.get("BearerToken", "").strip()
    return Credentials(found.host, tls, f"the kubeconfig {paths}", authorization, found.tls_server_name, found.proxy)
