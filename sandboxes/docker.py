"""A Docker container for each run, whose process 1 is the command server."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import struct
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sandboxes import docker_engine, gpus
from sandboxes.base import Image, Progress, SandboxError
from sandboxes.channel import Channel
from sandboxes.docker_engine import engine
from sandboxes.served import ServedSandbox

if TYPE_CHECKING:
    from docker import APIClient

PING_SECONDS = 20
FRAME_HEADER = struct.Struct(">B3xI")
ABILITIES = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpus": "CpuCfsQuota"}
"""For each limit, the field of `docker info` that says whether the engine enforces it."""


class AttachedChannel(Channel):
    """Docker frames what a container prints, to tell stdout from stderr."""

    def __init__(self, connection: socket.socket, response: object) -> None:
        super().__init__(connection)
        self._response = response  # closes the socket when it is collected
        self._framed = b""

    def _receive(self, deadline: float) -> bytes:
        stream, size = FRAME_HEADER.unpack(self._take(FRAME_HEADER.size, deadline))
        payload = self._take(size, deadline)
        if stream == 1:
            return payload
        self.noise = (self.noise + payload)[-2000:]
        return b""

    def _take(self, size: int, deadline: float) -> bytes:
        while len(self._framed) < size:
            self._framed += super()._receive(deadline)
        taken, self._framed = self._framed[:size], self._framed[size:]
        return taken


class DockerSandbox(ServedSandbox):
    name = "docker"
    container: str | None = None
    """The running container's name."""
    _has_cgroup = True
    _launched = 0.0

    @classmethod
    def unavailable(cls) -> str | None:
        try:
            with engine("answer", timeout=PING_SECONDS) as api:
                api.ping()
        except SandboxError as error:
            return str(error)
        return None

    @classmethod
    def unenforced(cls) -> Mapping[str, str]:
        try:
            with engine("describe itself", timeout=PING_SECONDS) as api:
                info = api.info()
        except SandboxError:
            return {}
        missing = [limit for limit, field in ABILITIES.items() if not info.get(field)]
        # Without its cgroup, memory is still measured by the server.
        return {limit: "the engine has no cgroup for it" for limit in missing if limit != "memory"}

    @classmethod
    def ensure_image(cls, image: str | None, progress: Progress) -> Image:
        return docker_engine.ensure_image(image, progress)

    @classmethod
    def sweep(cls) -> list[str]:
        containers = [] if cls.unavailable() else docker_engine.sweep_containers()
        return containers + super().sweep()

    def _server_settings(self) -> dict[str, Any]:
        return super()._server_settings() | {"has_cgroup": self._has_cgroup}

    def _launch(self) -> Channel:
        remedy = "Check the image and the limits, and run `medstage doctor`."
        if self.spec.gpus:
            remedy = "GPUs need the NVIDIA Container Toolkit. Run `medstage doctor`."
        self._launched = time.time()
        # Named first, so that it can be removed even if the answer to `create` never comes.
        self.container = name = f"medstage-{secrets.token_hex(8)}"
        with engine("start the sandbox", remedy) as api:
            info = api.info()
            self._has_cgroup = bool(info.get("MemoryLimit"))
            # A rootless engine maps its root to the user, and any other uid to a stranger.
            rootless = any("rootless" in option for option in info.get("SecurityOptions") or [])
            api.create_container(
                self.spec.image.reference,
                name=name,
                entrypoint=["python3", *self.server_arguments()],
                user="0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
                hostname="sandbox",
                working_dir="/",
                stdin_open=True,  # it closes when we detach or die, which ends the container
                labels=docker_engine.labels(),
                healthcheck={"test": ["NONE"]},
                host_config=self._host_config(api, info, rootless),
                use_config_proxy=False,
            )
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            attached = api.attach_socket(name, streams)
            channel = AttachedChannel(getattr(attached, "_sock", attached), attached)
            api.start(name)
        return channel

    def _host_config(self, api: APIClient, info: Mapping[str, Any], rootless: bool) -> Any:
        from docker.types import DeviceRequest, LogConfig

        spec = self.spec
        cpus = min(spec.cpus, info["NCPU"]) if spec.cpus and info.get("CpuCfsQuota") else None
        # The engine sees every device, so a Slurm job's "0" would name another one.
        devices = gpus.visible_devices(spec.gpus).split(",")
        request = DeviceRequest(device_ids=devices, capabilities=[["gpu"]])
        return api.create_host_config(
            auto_remove=True,
            init=False,
            log_config=LogConfig(type="none"),
            mounts=docker_engine.mounts(self._layout.binds),
            network_mode=self._network_mode(api),
            read_only=True,
            cap_drop=["ALL"],
            # SELinux would otherwise refuse the mounts, unless we relabelled the user's files.
            security_opt=["no-new-privileges", "label=disable"],
            group_add=[] if rootless else [str(group) for group in os.getgroups()],
            mem_limit=spec.memory_bytes,
            memswap_limit=spec.memory_bytes,
            shm_size=spec.memory_bytes // 2,  # PyTorch's data loaders pass batches through it
            pids_limit=spec.pids,
            nano_cpus=int(cpus * 1e9) if cpus else None,
            device_requests=[request] if spec.gpus else None,
            # With a request alone, `systemctl daemon-reload` takes the GPU from the container.
            devices=[str(path) for path in gpus.device_files(spec.gpus)],
        )

    def _network_mode(self, api: APIClient) -> str:
        if self.spec.network != "open":
            return "none"
        bridged = any(network["Name"] == "bridge" for network in api.networks(names=["bridge"]))
        return "bridge" if bridged else "host"

    def _prepare(self) -> None:
        if sys.platform == "darwin" and (self.spec.network == "allowlist" or self.spec.services):
            raise SandboxError(
                "Docker Desktop cannot pass a unix socket into a container, which the network mode "
                "'allowlist' and the model relay need. Use the mode 'none' or 'open', or Linux."
            )
        super()._prepare()

    def _terminate(self) -> None:
        container, self.container = self.container, None
        # An engine that is down removes the container itself when it comes back.
        with contextlib.suppress(SandboxError):
            if container:
                with engine("remove the sandbox") as api:
                    docker_engine.remove(api, container)

    def _raise_if_engine_failed(self) -> None:
        """Only an engine that has stayed up remembers starting the container."""
        with engine("say why the sandbox stopped", timeout=PING_SECONDS) as api:
            events = api.events(
                since=int(self._launched) - 3600,  # the engine's clock may not be ours
                until=int(time.time()) + 1,
                filters={"container": self.container},
                decode=True,
            )
            actions = {event["Action"] for event in events}
        if "kill" in actions or not actions & {"start", "oom"}:
            raise SandboxError(
                "The sandbox's container was stopped from outside, or Docker was restarted. "
                "Start the run again."
            )
