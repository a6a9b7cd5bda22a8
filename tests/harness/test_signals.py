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


def test_a_signal_that_another_thread_takes_still_ends_the_main_threads_wait():
    command = [sys.executable, "-c", SIGNAL_ANOTHER_THREAD]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("cleaned up after SIGTERM\n", "")
