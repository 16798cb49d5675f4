"""Which environment variables a worker gets: some of its node's, and those of its user."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from roost.host.packages.uv import URL_PASSWORD
from roost.model.gpus import DEVICE_ORDER, VISIBLE_DEVICES
from roost.model.settings.variables import Variables, decoded
from roost.worker.starting.thread_pools import THREAD_VARIABLES

# Users' code gets only the following from the node, since the rest may hold the server's secrets.
# These say where Python, libraries and GPUs are.
_RUNTIME = frozenset(
    {
        "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "NODE_PATH", "OPENBLAS_CORETYPE", "PYTHONHOME",
        "PYTHONNOUSERSITE", "PYTHONPATH", "PYTHONUSERBASE",
    }
)  # fmt: skip
# With LC_*, these describe a login. A run that brings its own environment has its own.
_LOGIN = frozenset(
    {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER", "VIRTUAL_ENV"}
)
# In either case.
_PROXIES = frozenset({"all_proxy", "ftp_proxy", "http_proxy", "https_proxy", "no_proxy"})
# A proxy that opens TLS needs its certificate trusted.
_CERTIFICATES = frozenset(
    {
        "AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "HTTPLIB2_CA_CERTS", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR",
        "SSL_CERT_FILE",
    }
)  # fmt: skip
# Where libraries keep what they download or compile, and the mirror that they download from.
_CACHES = frozenset(
    {
        "HF_ENDPOINT", "HF_HOME", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_ETAG_TIMEOUT", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "KERAS_HOME",
        "MPLCONFIGDIR", "NLTK_DATA", "PLAYWRIGHT_BROWSERS_PATH", "SCIKIT_LEARN_DATA",
        "SENTENCE_TRANSFORMERS_HOME", "TFDS_DATA_DIR", "TORCH_EXTENSIONS_DIR", "TORCH_HOME",
        "TRANSFORMERS_OFFLINE",
    }
)  # fmt: skip
_CACHE_ENDINGS = ("_CACHE", "_CACHE_DIR", "_CACHE_HOME", "_CACHE_PATH", "_CACHE_ROOT")


def worker_environment(node: Mapping[str, str], given: Variables | None = None) -> dict[str, str]:
    """The whole environment of a worker that is a process on the node."""
    given = given or Variables()
    variables = {
        name: value
        for name, value in node.items()
        if name in _RUNTIME
        or name in _CERTIFICATES
        or name.lower() in _PROXIES
        or _is_cache(name, value)
        or (_is_login(name) and not given.inherited)
    }
    if not sets_threads(given):
        # Pools sized for the whole host would fight each other. Workers resize theirs.
        variables |= dict.fromkeys(THREAD_VARIABLES, "1")
    theirs = decoded(given.inherited | given.named)
    # The command's Python may be another, and the node's may need its own path to find Roost.
    theirs.pop("PYTHONHOME", None)
    if "PYTHONPATH" in theirs and node.get("PYTHONPATH") not in (None, theirs["PYTHONPATH"]):
        theirs["PYTHONPATH"] += os.pathsep + node["PYTHONPATH"]
    return variables | theirs


def container_defaults(
    node: Mapping[str, str], given: Variables, *, trusted: bool
) -> dict[str, str]:
    """What a container gets unless its image sets it, without what holds only on the node."""
    proxies = {
        name: value
        for name, value in node.items()
        if name.lower() in _PROXIES and (trusted or not URL_PASSWORD.search(_as_url(value)))
    }
    return {
        name: value
        for name, value in (proxies | decoded(given.inherited)).items()
        if not (name in _RUNTIME or name.startswith(("PYTHON", "LD_")) or _is_login(name))
        and not (_is_cache(name, value) and value.startswith("/"))
        and not (name.lower() in _PROXIES - {"no_proxy"} and _is_on_loopback(value))
    }


def gpu_variables(
    node: Mapping[str, str], devices: tuple[str, ...], *, in_container: bool
) -> dict[str, bytes]:
    """What shows a worker its GPUs and no others. Nothing for a worker that was given none."""
    if not devices:
        return {}
    if not any(device.isdecimal() for device in devices):
        return {VISIBLE_DEVICES: ",".join(devices).encode()}
    # A container has only its own devices, numbered from 0. A process must count as its node does.
    numbers = map(str, range(len(devices))) if in_container else devices
    order = node.get(DEVICE_ORDER, "FASTEST_FIRST")
    return {VISIBLE_DEVICES: ",".join(numbers).encode(), DEVICE_ORDER: os.fsencode(order)}


def sets_threads(given: Variables) -> bool:
    """Whether the user has said how many threads numerical libraries are to use."""
    return any(name in given.named or name in given.inherited for name in THREAD_VARIABLES)


def _is_login(name: str) -> bool:
    return name in _LOGIN or name.startswith("LC_")


def _is_cache(name: str, value: str) -> bool:
    # Only a folder, since REDIS_CACHE or the like may be a URL with a password.
    return name in _CACHES or (name.endswith(_CACHE_ENDINGS) and value.startswith(("/", "~")))


def _as_url(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_on_loopback(proxy: str) -> bool:
    try:
        host = urlsplit(_as_url(proxy)).hostname or ""
    except ValueError:
        return False
    return host in ("localhost", "::1") or host.startswith("127.")
