"""Child processes that never outlive the command, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from types import FrameType
from typing import IO

from allocbench._support.errors import InputError

TURNS_VARIABLE = "ALLOCBENCH_TURNS"
_GRACE_SECONDS = 2.0
_LOG_TAIL_BYTES = 2000
# What a user or a scheduler sends to stop a job, or to warn it.
_STOPPING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_PASSED_ON = {*_STOPPING, signal.SIGINT, signal.SIGALRM, signal.SIGXCPU}
# It waits a little, for a sender that goes through a job's processes one by one.
_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    os.write(1, b"y" if signal.sigtimedwait(asked, 0.05) else b"n")
"""


class Signalled(BaseException):
    """Unwinds the stack, as KeyboardInterrupt does, so that everything is cleaned up."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def signals_as_exceptions() -> Iterator[None]:
    """For the signals that would end the command at once. Ignored ones stay ignored."""
    numbers = [
        number
        for number in _STOPPING
        if signal.getsignal(number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]

    def unwind(number: int, _frame: FrameType | None) -> None:
        for other in numbers:  # a second signal must not cut the clean-up short
            signal.signal(other, signal.SIG_IGN)
        raise Signalled(number)

    try:
        for number in numbers:
            signal.signal(number, unwind)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(
    path: Path,
    flags: Sequence[str],
    *,
    stdout: IO[bytes] | None = None,
    stderr: IO[bytes] | None = None,
    turns: int | None = None,
    inherited: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """`turns` is the descriptor over which the program may offer to take turns."""
    environment = {key: value for key, value in os.environ.items() if key != TURNS_VARIABLE}
    if turns is not None:
        environment[TURNS_VARIABLE] = str(turns)
    try:
        process = subprocess.Popen(
            [path.absolute(), *flags],
            stdin=subprocess.DEVNULL,
            stdout=stdout or subprocess.DEVNULL,
            stderr=stderr,
            env=environment,
            pass_fds=[*inherited] if turns is None else [*inherited, turns],
            start_new_session=True,  # so that what a wrapper script starts can be ended too
        )
    except OSError as error:
        raise InputError(f"{path}: cannot run it: {error.strerror}") from error
    try:
        yield process
    finally:
        if process.returncode is None:
            _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    try:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_GRACE_SECONDS)


def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a user's command as their shell would, and outlast whatever signal ends it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        with _group_witness() as reached_the_group:
            child = _spawn(command, environment, mask)
            while True:
                # With a time-out, since another thread may take the SIGCHLD.
                received = signal.sigtimedwait(awaited, 0.1)
                if received and (number := received.si_signo) != signal.SIGCHLD:
                    reached_it = reached_the_group(number) and os.getpgid(child) == os.getpgrp()
                    if not reached_it:
                        os.kill(child, number)
                ended, status = os.waitpid(child, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
    finally:
        while signal.sigtimedwait(awaited, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn(command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return os.posix_spawnp(
            command[0], list(command), environment, setsigmask=mask, setsigdef=ignored_by_python
        )
    except OSError as error:
        raise InputError(f"{command[0]}: cannot run it: {error.strerror}") from error


@contextmanager
def _group_witness() -> Iterator[Callable[[int], bool]]:
    """Nothing in a signal says whether it was sent to one process or to its whole group.

    So a second process of the group, which inherits the blocked signals, is asked if it got it too.
    """
    command = [sys.executable, "-I", "-S", "-c", _WITNESS]
    with subprocess.Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE) as witness:

        def got(number: int) -> bool:
            assert witness.stdin and witness.stdout
            with suppress(BrokenPipeError):  # if it was killed, every signal is passed on
                witness.stdin.write(bytes([number]))
            return bool(witness.stdout.read(1) == b"y")

        try:
            yield got
        finally:
            witness.kill()


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def log_tail(log: IO[bytes]) -> str:
    """The last lines that a process wrote, indented, to follow a message."""
    start = max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES)
    lines = os.pread(log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace").splitlines()
    return "".join(f"\n  {line}" for line in lines[-8:])
