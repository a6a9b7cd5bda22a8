from harness.episode import Run
from harness.tools import Machinery

__all__ = ["Machinery", "Run"]
