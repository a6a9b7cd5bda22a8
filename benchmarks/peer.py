"""mini-swe-agent, in an environment of its own."""

import os
import sys
from functools import cache

from harness.agents.programs.install import Site
from harness.agents.programs.known import MiniSweAgent
from sandboxes.registry import get_backend


def _tell(message: str) -> None:
    print(message, file=sys.stderr)


@cache
def mini_swe_agent(code: str) -> list[str]:
    """A command that runs Python `code` with its packages. They are installed on first use."""
    host = get_backend("local")
    folder = MiniSweAgent.package.install(Site(host, host.ensure_image(None, _tell), _tell))
    return [
        sys.executable,
        "-I",
        "-S",
        "-c",
        f"import sys; sys.path.append({str(folder)!r})\n{code}",
    ]


def peer_environment(scratch: str) -> dict[str, str]:
    """Keeps its settings out of the user's home, and its start quiet and offline."""
    return os.environ | {
        "MSWEA_GLOBAL_CONFIG_DIR": scratch,
        "MSWEA_SILENT_STARTUP": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
