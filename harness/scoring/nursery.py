"""The process that scoring children are forked from, so that each need not import its libraries.

It opens no task and no output, so every child begins clean. It imports what earlier children had
to, and only when another is asked for: a process that scores once pays nothing for it.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import NoReturn

from harness.scoring import child

# None of these starts a thread as it is imported, which a fork would not survive.
_LIBRARIES = {
    *("tracks", "numpy", "scipy", "skimage", "nibabel", "PIL"),
    *("pycocotools", "sacrebleu", "rouge_score"),
}


@dataclass
class _Child:
    pid: int
    life: socket.socket
    """Its owner is sent its pid, and then its exit code. The child is killed if this ends."""
    news: int
    """A pipe on which it names the modules that it imports. It ends when the child does."""
    named: bytes = b""


class _Nursery:
    def __init__(self, orders: socket.socket) -> None:
        self._orders = orders
        self._children: list[_Child] = []
        self._wanted: dict[str, None] = {}

    def serve(self) -> None:
        while True:
            ends = [end for one in self._children for end in (one.life.fileno(), one.news)]
            watch = select.poll()
            for end in (self._orders.fileno(), *ends):
                watch.register(end, select.POLLIN)
            ready = {end for end, _ in watch.poll()}
            for one in list(self._children):
                if one.life.fileno() in ready or (one.news in ready and not self._hear(one)):
                    self._bury(one)
            if self._orders.fileno() in ready:
                if len(ends := socket.recv_fds(self._orders, 1, 2)[1]) < 2:
                    break
                self._fork(*(socket.socket(fileno=end) for end in ends))
        for one in list(self._children):
            self._bury(one)

    def _hear(self, one: _Child) -> bool:
        said = os.read(one.news, 1 << 16)
        *names, one.named = (one.named + said).split(b"\n")
        known = (name.decode(errors="replace") for name in names)
        self._wanted |= dict.fromkeys(n for n in known if n.partition(".")[0] in _LIBRARIES)
        return bool(said)

    def _bury(self, one: _Child) -> None:
        os.kill(one.pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(one.pid, 0)[1])
        with contextlib.suppress(OSError), one.life:
            one.life.sendall(b"%d\n" % code)
        os.close(one.news)
        self._children.remove(one)

    def _fork(self, talk: socket.socket, life: socket.socket) -> None:
        for name in self._wanted:
            with contextlib.suppress(Exception):
                import_module(name)
        self._wanted.clear()
        reader, writer = os.pipe()
        self._children.append(one := _Child(0, life, reader))
        if (pid := os.fork()) == 0:
            self._become_child(talk, writer)
        one.pid = pid
        talk.close()
        os.close(writer)
        with contextlib.suppress(OSError):
            life.sendall(b"%d\n" % pid)

    def _become_child(self, talk: socket.socket, news: int) -> NoReturn:
        def tell() -> None:
            new = [name for name in list(sys.modules) if name not in known]
            known.update(new)
            print(*new, sep="\n", file=newsfile, flush=True)

        try:
            self._orders.close()
            for one in self._children:
                one.life.close()
                os.close(one.news)
            known, newsfile, stream = set(sys.modules), os.fdopen(news, "w"), talk.makefile("rwb")
            start = json.loads(stream.readline())
            os.environ.clear()
            os.environ.update(start["env"])
            os.chdir(start["cwd"])
            sys.path[:] = start["path"]
            child.serve(stream, start["task"], start["memory"], start["trusted"], tell)
        finally:
            os._exit(0)


if __name__ == "__main__":
    _Nursery(socket.socket(fileno=int(sys.argv[1]))).serve()
    os._exit(0)  # its owner waits, and there is nothing to clear away
