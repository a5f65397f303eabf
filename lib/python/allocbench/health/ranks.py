"""Lets the processes that mpirun or srun starts share a host's GPUs, with no messages."""

import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from allocbench._support.errors import InputError
from allocbench._support.files import safe_name
from allocbench._support.text import count, notice

_OPEN_MPI_JOB = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri")
_SLURM_JOB = ("SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_PORT")
_CLAIMS_KEPT = 1000
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Rank:
    job: str  # the same in all the processes of one launch, and in no others
    number: int
    on_host: int
    fragile_ranks: int = 0  # in the job, if one that fails makes the launcher end the rest


def own_rank() -> Rank | None:
    """Open MPI comes first, because inside a Slurm job its ranks inherit Slurm's variables."""
    mpi = _numbers("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE")
    if mpi and any(name in os.environ for name in _OPEN_MPI_JOB):
        return Rank(_digest(_OPEN_MPI_JOB), *mpi)
    if slurm := _numbers("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_ID"):
        return Rank(_digest(_SLURM_JOB), slurm[0], slurm[1])
    return None


def _numbers(*names: str) -> list[int]:
    try:
        return [int(os.environ[name]) for name in names]
    except (KeyError, ValueError):
        return []


def _digest(names: tuple[str, ...]) -> str:
    return hashlib.sha256(ascii([os.environ.get(name) for name in names]).encode()).hexdigest()[:16]


@contextmanager
def host_lock() -> Iterator[IO[bytes]]:
    """One check at a time on a host: its GPUs share PCIe switches and the host's memory.

    Yields the file of claims. The lock ends with the process, however that ends.
    """
    name = f"allocbench-check-{os.getuid()}-{safe_name(socket.gethostname())}"
    path = Path(tempfile.gettempdir(), name)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise InputError(f"{path}: cannot open it: {error.strerror}; set TMPDIR") from error
    with os.fdopen(descriptor, "r+b") as claims:
        try:
            fcntl.flock(claims, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(f"{path}: cannot lock it: {error.strerror}; set TMPDIR") from error
        yield claims


def claim(claims: IO[bytes], rank: Rank, uuid: str) -> bool:
    """Whether this GPU falls to this rank.

    Dividing by index would skip GPUs wherever the launcher shows each rank different ones.
    """
    gpu = f"{rank.job} {safe_name(uuid)} ".encode()
    own = gpu + str(rank.number).encode()
    lines = claims.read().splitlines()[-_CLAIMS_KEPT:]
    if any(line.startswith(gpu) for line in lines):
        return own in lines
    claims.seek(0)
    claims.write(b"\n".join([*lines, own]))
    claims.truncate()
    return True


def leave(rank: Rank, folder: Path | None, failing: bool, patience: float) -> None:
    """mpirun kills every rank once one exits with a finding, so that one must be the last.

    Each rank leaves a mark in `folder`, and the last of them clears the marks away.
    """
    if rank.fragile_ranks < 2:
        return
    marks = Path(folder or tempfile.gettempdir(), f".allocbench-ranks-{rank.job}")
    deadline = time.monotonic() + patience
    if failing:
        notice(f"rank {rank.number} waits up to {patience:g} s for the others to finish")
    with suppress(OSError):  # as when the marks have gone
        marks.mkdir(exist_ok=True)
        (marks / str(rank.number)).touch()
        while (running := rank.fragile_ranks - sum(1 for _ in marks.iterdir())) > 0:
            if not failing:
                return
            if time.monotonic() > deadline:
                notice(f"gave up waiting for {count(running, 'rank')}, which mpirun may now end")
                break
            time.sleep(_POLL_SECONDS)
        shutil.rmtree(marks)
