"""Turn the signals that end a process into one KeyboardInterrupt."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from types import FrameType

_REPEAT_SECONDS = 0.2
_SCHEMA_BUILDERS = ("pydantic._internal", "pydantic.plugin")
"""They turn a KeyboardInterrupt into an error of their own, which would pass for a fault."""


class Interrupts:
    """Later signals are only noted, so that they cannot break into the clean-up."""

    def __init__(self, *numbers: int) -> None:
        self.received: list[int] = []
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._numbers = set(numbers) - ({signal.SIGHUP} if under_nohup else set())
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        threading.Thread(target=self._wake_main_thread, args=(reader,), daemon=True).start()
        for number in self._numbers:
            signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        modules = (str(one.f_globals.get("__name__")) for one, _ in traceback.walk_stack(frame))
        if not self.received and any(name.startswith(_SCHEMA_BUILDERS) for name in modules):
            return  # `_wake_main_thread` sends it again
        self.received.append(number)
        if len(self.received) == 1:
            raise KeyboardInterrupt

    def _wake_main_thread(self, reader: int) -> None:
        """Signals that come together may go to another thread, and end no wait of the main one."""
        while (number := os.read(reader, 1)[0]) not in self._numbers:
            pass
        time.sleep(_REPEAT_SECONDS)
        while not self.received:
            signal.pthread_kill(threading.main_thread().ident or 0, number)
            time.sleep(_REPEAT_SECONDS)
