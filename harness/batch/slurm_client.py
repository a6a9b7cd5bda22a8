"""Submit, list and cancel the jobs of one batch."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.base.errors import InfraError, UserError
from harness.base.hashing import short_hash
from harness.batch.folder import BatchFolder
from harness.batch.grid import Grid
from harness.batch.job import Job

_OUTAGE_SECONDS = 1800.0
_CPUS_PER_GPU = 8
_GPU_COUNT = re.compile(r"\bgpu(?::[^:,(]+)?:(\d+)(?=[,(]|$)")
_QUEUE_FULL = ("MaxSubmit", "submit limit")
_NO_ANSWER = ("temporarily unable", "timed out", "Unable to contact")


class Outage(InfraError):
    """The controller does not answer just now."""


class QueueFull(InfraError):
    """The cluster takes no more of this user's jobs just now."""


@dataclass(frozen=True)
class Needs:
    minutes: int
    gpus: int
    memory_mib: int


def job_name(folder: BatchFolder) -> str:
    return f"medstage-{short_hash(str(folder.root))[:10]}"


def require_slurm(folder: BatchFolder) -> None:
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if shutil.which(program) is None:
            raise UserError(f"{program} is not on PATH. Start the batch on a Slurm login node.")
    if set("%\\'\"\n") & set(str(folder.root)):
        raise UserError(f"Slurm cannot write logs under {folder.root}. Choose a plainer --runs.")


def _slurm(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired:
        raise InfraError(f"{command[0]} does not answer. Check the cluster.") from None
    if done.returncode:
        raise InfraError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


class SlurmClient:
    """Job states come from squeue: without accounting, submitit never learns that a job ended."""

    def __init__(self, folder: BatchFolder, grid: Grid) -> None:
        self.logs = folder.state / "slurm"
        self._folder = folder
        self._grid = grid
        self._mine = (f"--name={job_name(folder)}", f"--user={os.getuid()}")
        self._answered = time.monotonic()

    def queued(self) -> set[str]:
        """The ids of the batch's jobs that wait or run, whoever submitted them."""
        try:
            listed = _slurm("squeue", "--noheader", "--array", "--all", "--format=%i", *self._mine)
        except InfraError as error:
            if time.monotonic() - self._answered > _OUTAGE_SECONDS:
                raise
            raise Outage(str(error)) from None
        self._answered = time.monotonic()
        return set(listed.split())

    def cancel(self) -> None:
        _slurm("scancel", *self._mine)

    def last_words(self, job: str) -> str:
        log = self.logs / f"{job}_0_log.out"
        with contextlib.suppress(OSError, IndexError):
            last = log.read_text("utf-8", errors="replace").strip().splitlines()[-1]
            return f"Its log, {log}, ends: {last[:300]}"
        return f"It has no log: it was cancelled, or the node cannot write to {self._folder.root}."

    def submit(self, jobs: list[Job], needs: Needs) -> list[str]:
        import submitit
        from submitit.core.utils import FailedJobError

        grid = self._grid
        cpus = math.ceil(grid.shared.cpus or 0) or _usual_cpus(needs.gpus, grid.slurm.options)
        memory = min(needs.memory_mib, _largest_node_mib())
        options = grid.slurm.for_job(needs.minutes, needs.gpus, memory, cpus)
        executor = submitit.SlurmExecutor(self.logs, python=f"{shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            job_name=job_name(self._folder),
            time=needs.minutes,
            array_parallelism=len(jobs),
            wckey=None,
            stderr_to_stdout=True,
            setup=list(grid.slurm.setup),
            srun_args=[f"--cpus-per-task={n}" for n in [options.get("cpus-per-task")] if n],
            additional_parameters=options,
        )
        try:
            with _outside_any_job(), executor.batch():
                submitted = [executor.submit(job) for job in jobs]
        except FailedJobError as error:
            cause = " ".join(str(error).split()).rstrip(".")
            if any(words in cause for words in _QUEUE_FULL):
                raise QueueFull(f"Slurm takes no more jobs: {cause}.") from None
            if any(words in cause for words in _NO_ANSWER):
                raise Outage(f"Slurm does not answer: {cause}.") from None
            raise UserError(f"Slurm refused the job: {cause}. Correct [slurm].") from None
        return [job.job_id for job in submitted]


def _usual_cpus(gpus: int, options: Mapping[str, object]) -> int:
    """A site's default is often one CPU, on which a GPU idles while the data is resampled.

    The job asks for its GPUs' share of a node, so that it keeps no other GPU from being used.
    """
    partition = [f"--partition={options['partition']}"] if "partition" in options else []
    shares = []
    with contextlib.suppress(InfraError, OSError, ValueError):
        for line in _slurm("sinfo", "--noheader", "--format=%c %G", *partition).splitlines():
            cpus, _, resources = line.partition(" ")
            devices = sum(map(int, _GPU_COUNT.findall(resources)))
            if devices:
                shares.append(int(cpus.rstrip("+")) // devices)
    return min(_CPUS_PER_GPU, *shares) * gpus if shares else 0


def _largest_node_mib() -> int:
    """A job that asks for more than any node has is refused."""
    with contextlib.suppress(InfraError, OSError, ValueError):
        sizes = _slurm("sinfo", "--noheader", "--Node", "--format=%m").split()
        return max(int(size.rstrip("+")) for size in sizes)
    return 1 << 40


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """A batch may itself be a job, whose variables would mislead its jobs' srun."""
    ours = ("SLURM_", "SLURMD_", "SUBMITIT_")
    inside = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if inside and name.startswith(ours)]
    hidden = {name: os.environ.pop(name) for name in names if not name.startswith("SLURM_CONF")}
    try:
        yield
    finally:
        os.environ.update(hidden)
