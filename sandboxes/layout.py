"""What a sandbox sees: its mounts, its environment, and the server's settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from sandboxes import host_settings
from sandboxes.allowlist import host_matches
from sandboxes.base import SandboxError, SandboxSpec

WORKSPACE, DATA, MODELS, TMP, HOME = "/workspace", "/data", "/models", "/tmp", "/home/agent"
MODEL_CACHE = "/model-cache"
CONTROL, WHEELS, CERTIFICATES = "/medstage/control", "/medstage/wheels", "/medstage/ca.pem"
PROXY_SOCKET = "proxy.sock"
MAX_THREADS = 8
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
HUB_HOST = "huggingface.co"
HUB_FOLDERS = ("", "hub", "huggingface/hub")
TORCH_FOLDERS = ("checkpoints", "hub/checkpoints", "torch/hub/checkpoints")
HUB_TOKENS = ("token", "stored_tokens", "huggingface/token", "huggingface/stored_tokens")


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    writable: bool = False


class Layout:
    """`control` is the sandbox's private host folder, which holds the server and the proxy."""

    def __init__(self, spec: SandboxSpec, control: Path, *, isolated: bool) -> None:
        self._spec = spec
        self._isolated = isolated
        self.control = control
        self.binds = [Bind(b.source.resolve(), b.target, b.writable) for b in self._binds()]
        for bind in self.binds:
            if not bind.source.exists():
                raise SandboxError(
                    f"{bind.source} does not exist, so it cannot be mounted at {bind.target}. "
                    "Create it, or correct the setting that names it."
                )

    def path(self, target: str) -> str:
        """Where commands find `target`. Without isolation, that is its place on the host."""
        for bind in [] if self._isolated else reversed(self.binds):
            if target == bind.target or target.startswith(bind.target + "/"):
                return str(bind.source) + target.removeprefix(bind.target)
        return target

    def environment(self) -> dict[str, str]:
        spec = self._spec
        cache = MODEL_CACHE if spec.places.model_cache else f"{HOME}/.cache"
        paths = {
            "DATA_DIR": DATA,
            "MODELS_DIR": MODELS,
            "HOME": HOME,
            "TMPDIR": TMP,
            "MODEL_CACHE": cache,
            "VIRTUAL_ENV": f"{HOME}/.venv",
            "HF_HOME": f"{HOME}/.cache/huggingface",
            "TORCH_HOME": f"{HOME}/.cache/torch",
        }
        env = {
            **{name: self.path(target) for name, target in paths.items()},
            "USER": "agent",
            "LANG": "C.UTF-8",
            "MPLBACKEND": "Agg",
            "MPL_IGNORE_SYSTEM_FONTS": "1",  # or each new home spends seconds on a font cache
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "PIP_PROGRESS_BAR": "off",
            "PIP_ROOT_USER_ACTION": "ignore",
            **dict.fromkeys(THREAD_VARIABLES, str(_threads(spec.cpus))),
            **self._network_environment(),
        }
        if spec.wheelhouse:
            remote = env.get("PIP_FIND_LINKS", "")
            env["PIP_FIND_LINKS"] = f"{Path(self.path(WHEELS)).as_uri()} {remote}".strip()
        return env | {name: self._in_mounts(value) for name, value in spec.env.items()}

    def bridges(self) -> dict[str, list[str]]:
        """Each unix socket that gets a loopback port, with the variables that name the port."""
        found = {self.path(_service(name)): [name] for name in self._spec.services}
        if self._spec.network == "allowlist":
            found[self.path(f"{CONTROL}/{PROXY_SOCKET}")] = [
                *host_settings.PROXY_VARIABLES,
                # NO_PROXY would send pip to the sandbox's own loopback.
                *["PIP_PROXY"]
                * any(m.startswith(("localhost", "127.")) for m in self._spec.mirrors),
            ]
        return found

    def links(self) -> dict[str, str]:
        """Links from the hub clients' own caches, which stay writable, to the cached models."""
        cache = self._spec.places.model_cache
        if cache is None:
            return {}
        kinds = [
            (HUB_FOLDERS, "models--*", "huggingface/hub"),
            (TORCH_FOLDERS, "*", "torch/hub/checkpoints"),
        ]
        return {
            self.path(f"{HOME}/.cache/{own}/{entry.name}"): self.path(
                f"{MODEL_CACHE}/{entry.relative_to(cache)}"
            )
            for folders, pattern, own in kinds
            for folder in folders
            for entry in (cache / folder).glob(pattern)
        }

    def _in_mounts(self, value: str) -> str:
        """`value`, with each path in one of the spec's own mounts as commands find it."""
        targets = [mount.target for mount in self._spec.mounts]
        return " ".join(
            self.path(word) if any(map(Path(word).is_relative_to, targets)) else word
            for word in value.split(" ")
        )

    def _network_environment(self) -> dict[str, str]:
        if self._spec.network == "none":  # clients then fail at once, and not after five retries
            return {"PIP_NO_INDEX": "1", "HF_HUB_OFFLINE": "1"}
        env = host_settings.index_variables()
        to_hub = any(host_matches(HUB_HOST, entry) for entry in self._spec.allowed_hosts)
        if self._spec.network == "allowlist" and not to_hub:
            env["HF_HUB_OFFLINE"] = "1"
        if host_settings.ca_bundle():
            env |= dict.fromkeys(CERTIFICATE_VARIABLES, self.path(CERTIFICATES))
        if self._spec.network == "open":
            proxies = host_settings.proxy_variables()
            env |= {name: host_settings.without_credentials(proxies[name]) for name in proxies}
        direct = filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "localhost,127.0.0.1"])
        return env | dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct))

    def _binds(self) -> list[Bind]:
        spec, places = self._spec, self._spec.places
        binds = [
            Bind(places.tmp, TMP, writable=True),
            Bind(places.home, HOME, writable=True),
            Bind(places.workspace, WORKSPACE, writable=True),
            Bind(places.data, DATA),
            Bind(places.models, MODELS),
            Bind(self.control, CONTROL),
        ]
        if places.model_cache:
            binds.append(Bind(places.model_cache, MODEL_CACHE))
            tokens = [name for name in HUB_TOKENS if (places.model_cache / name).is_file()]
            binds += [Bind(self.control / "empty", f"{MODEL_CACHE}/{name}") for name in tokens]
        if spec.wheelhouse:
            binds.append(Bind(spec.wheelhouse, WHEELS))
        if spec.network != "none" and (bundle := host_settings.ca_bundle()):
            binds.append(Bind(bundle, CERTIFICATES))
        binds += [Bind(source, _service(name)) for name, source in spec.services.items()]
        binds += [Bind(mount.source, mount.target) for mount in spec.mounts]
        return list({bind.target: bind for bind in binds}.values())


def _service(name: str) -> str:
    return f"/medstage/services/{name}"


def _threads(cpus: float | None) -> int:
    here = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(round(cpus or MAX_THREADS), here or 1))
