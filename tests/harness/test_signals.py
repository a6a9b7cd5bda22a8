import subprocess
import sys

SIGNAL_ANOTHER_THREAD = """
import signal, socket, threading
from harness.base.signals import Interrupts

interrupts = Interrupts(signal.SIGINT, signal.SIGTERM)
threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
ours, theirs = socket.socketpair()
try:
    ours.recv(1)
except KeyboardInterrupt:
    signal.raise_signal(signal.SIGINT)
    print("cleaned up after", signal.Signals(interrupts.received[0]).name)
"""

SIGNAL_WITHIN_A_SCHEMA = """
import signal, time, typing, pydantic
from harness.base.signals import Interrupts

class Alarming:
    def __repr__(self):  # pydantic's core calls this as it builds the validator
        signal.raise_signal(signal.SIGTERM)
        return "alarming"

interrupts = Interrupts(signal.SIGTERM)
try:
    pydantic.create_model("Model", field=(typing.Literal[Alarming()], ...))
    time.sleep(60)
except KeyboardInterrupt:
    print("cleaned up after", signal.Signals(interrupts.received[0]).name)
"""


def printed_by(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


def test_a_signal_that_another_thread_takes_still_ends_the_main_threads_wait():
    assert printed_by(SIGNAL_ANOTHER_THREAD) == "cleaned up after SIGTERM\n"


def test_a_signal_while_a_schema_is_built_is_still_an_interrupt():
    assert printed_by(SIGNAL_WITHIN_A_SCHEMA) == "cleaned up after SIGTERM\n"
