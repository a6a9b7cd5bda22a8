"""mini-swe-agent and Inspect, each in an environment of its own."""

import os
import sys
from functools import cache

from harness.agents.programs.install import PipPackage, Site
from harness.agents.programs.known import MiniSweAgent
from sandboxes.registry import get_backend

MINI_SWE_AGENT = MiniSweAgent.package
INSPECT = PipPackage("inspect-ai", "0.3.298", needs=("inspect-ai==0.3.298", "openai==3.76.1"))


def _tell(message: str) -> None:
    print(message, file=sys.stderr)


@cache
def python_with(package: PipPackage, code: str) -> list[str]:
    """A command that runs Python `code` with a peer's packages. They are installed on first use."""
    host = get_backend("local")
    folder = package.install(Site(host, host.ensure_image(None, _tell), _tell))
    return [
        sys.executable,
        "-I",
        "-S",
        "-c",
        f"import sys; sys.path.append({str(folder)!r})\n{code}",
    ]


def peer_environment(scratch: str) -> dict[str, str]:
    """Keeps their settings out of the user's home, and their start quiet and offline."""
    return os.environ | {
        "MSWEA_GLOBAL_CONFIG_DIR": scratch,
        "MSWEA_SILENT_STARTUP": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "XDG_DATA_HOME": scratch,
    }
