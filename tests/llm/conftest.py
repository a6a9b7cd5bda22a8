import socket
import subprocess

import pytest

from tests.llm import serve
from tests.support.needs import need


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    """Not waited for here: the harness must wait for a server that is still starting."""
    program = serve.server_program()
    need(program, "needs llama-server or micromamba on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (tmp_path_factory.mktemp("llama") / "server.log").open("w") as log:
        server = subprocess.Popen(serve.command(program, port), stdout=log, stderr=log)
    yield f"http://127.0.0.1:{port}/v1"
    server.kill()
    server.wait()
