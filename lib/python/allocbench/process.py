"""Child processes that never outlive the command, however it ends."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO

from allocbench.errors import InputError

TURNS_VARIABLE = "ALLOCBENCH_TURNS"
_GRACE_SECONDS = 2.0
_LOG_TAIL_BYTES = 2000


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
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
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
    passed_on = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
    awaited = {*passed_on, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
            child = os.posix_spawnp(
                command[0], list(command), environment, setsigmask=mask, setsigdef=ignored_by_python
            )
        except OSError as error:
            raise InputError(f"{command[0]}: cannot run it: {error.strerror}") from error
        while True:
            # With a time-out, since another thread may take the SIGCHLD.
            received = signal.sigtimedwait(awaited, 0.1)
            # The terminal's signals have no sender, and have reached the child already.
            if received and received.si_signo in passed_on and received.si_pid:
                os.kill(child, received.si_signo)
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                while signal.sigtimedwait(awaited, 0):
                    pass
                return os.waitstatus_to_exitcode(status)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def log_tail(log: IO[bytes]) -> str:
    """The last lines that a process wrote, indented, to follow a message."""
    start = max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES)
    lines = os.pread(log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace").splitlines()
    return "".join(f"\n  {line}" for line in lines[-8:])
