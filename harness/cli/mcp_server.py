"""One episode, served to an MCP client over standard input and output.

The episode has a process of its own, which scores it once this one is gone, however that went.
"""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from harness.base.errors import InfraError, UserError
from harness.base.settings import RunSettings
from harness.cli.common import say
from harness.episode.tools import BUILT_IN
from harness.episode.toolset import functions
from harness.runs.remote import Gone, Remote, Shown, host

BRIEF = "get_brief"
_INSTRUCTIONS = (
    f"Call {BRIEF} first: it gives a medical-imaging task. Do the task with this server's tools "
    "alone. They work in the task's sandbox, which no other tool can reach."
)
_Context = ServerRequestContext[Any]


class _Served:
    """The run begins at the first call, since a client starts its servers whenever it starts."""

    def __init__(self, settings: RunSettings, runs: Path) -> None:
        self._settings, self._runs = settings, runs
        self._remote: Remote | None = None
        self._one_at_a_time = anyio.Lock()

    async def list_tools(self, context: _Context, _: object) -> types.ListToolsResult:
        nothing = {"type": "object", "properties": {}}
        tools = [types.Tool(name=BRIEF, description="Read the task.", input_schema=nothing)]
        for tool in (entry["function"] for entry in functions(BUILT_IN)):
            described = {"name": tool["name"], "description": tool["description"]}
            tools.append(types.Tool(**described, input_schema=tool["parameters"]))
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: _Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        async with self._one_at_a_time:
            try:
                shown = await self._carry_out(context, call)
            except Gone as error:
                shown = Shown(f"Error: {error}", [], True)
            except (UserError, InfraError) as error:
                say(f"medstage: {error}", "red")
                shown = Shown(f"Error: the run cannot start. Tell the user: {error}", [], True)
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=shown.text)]
        for url in shown.images:
            data = url.partition(",")[2]
            content.append(types.ImageContent(type="image", data=data, mime_type="image/png"))
        return types.CallToolResult(content=content, is_error=shown.text.startswith("Error: "))

    def close(self) -> None:
        if self._remote is not None:
            with suppress(Gone):
                self._remote.close()
            say(f"The run has ended: {self._remote.run_dir}")

    async def _carry_out(self, context: _Context, call: types.CallToolRequestParams) -> Shown:
        if self._remote is None:
            await to_thread.run_sync(self._open, context)
        remote = self._remote
        assert remote is not None
        if call.name == BRIEF:
            return await _abandonable(remote.brief)
        try:
            return await _abandonable(lambda: remote.step(call.name, call.arguments))
        except anyio.get_cancelled_exc_class():
            with suppress(Gone):
                remote.interrupt()
            raise

    def _open(self, context: _Context) -> None:
        settings, agent = self._settings, self._settings.agent
        if (client := context.session.client_params) and not (agent.name or agent.model):
            named = agent.model_copy(update={"name": f"mcp ({client.client_info.name[:60]})"})
            settings = settings.model_copy(update={"agent": named})
        self._remote = host(settings, self._runs, say, tied=True)


async def _abandonable(ask: Callable[[], Shown]) -> Shown:
    return await to_thread.run_sync(ask, abandon_on_cancel=True)


def serve(settings: RunSettings, runs: Path) -> None:
    async def until_the_client_leaves() -> None:
        served = _Served(settings, runs)
        server = Server(
            "medstage",
            version=metadata.version("medstage"),
            instructions=_INSTRUCTIONS,
            on_list_tools=served.list_tools,
            on_call_tool=served.call_tool,
        )
        try:
            async with stdio_server() as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
        finally:
            served.close()

    # The SDK's read of standard input cannot be cancelled, and nothing here needs cleaning up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    anyio.run(until_the_client_leaves)
