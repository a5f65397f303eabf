"""One process that takes turns: our end of the conversation, and the results that it writes.

The program gets one end of a socket pair, and the two exchange the lines that lib/timing/turns.hpp
lists. It does not know its rows' names. Google Benchmark lists them in order, and writes each
finished row to the output file, so the row that is ready is the first one that the file lacks.
"""

import math
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO

from allocbench._support.errors import InputError
from allocbench._support.text import shorten
from allocbench.programs.process import log_tail
from allocbench.programs.runner import Program
from allocbench.results.run import Run, parse_results, run_from

# How long a program may stay silent, unless --timeout is given.
TURN_SECONDS = 30.0
PREPARE_SECONDS = 600.0
_HELLO = "turns 1"
_FLAGS = (
    "--benchmark_out_format=json",
    "--benchmark_min_time=0.000000001",
    "--benchmark_repetitions=1",
    "--benchmark_enable_random_interleaving=false",
)
_READY = re.compile(r"ready (\w+) ([1-9]\d{0,17}) (\S+)")
_TOOK = re.compile(r"took (\S+) (\w+)")
_ENTRIES_START = re.compile(rb'"benchmarks": \[')
_POLL_SECONDS = 0.25
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class ListedProgram:
    program: Program
    names: Sequence[str]  # the rows that it will run, in order


@dataclass(frozen=True)
class Offer:
    """A row that is ready for turns."""

    index: int  # among the rows of the output file
    clock: str
    batch: int
    operation_ns: float


def list_rows(programs: Sequence[Program], flags: Sequence[str]) -> list[list[str] | None]:
    """Each one's names in the order in which they run, or None if it cannot take turns."""
    with ExitStack() as stack:
        listings = [_start_listing(program, flags, stack) for program in programs]
        return [finish() for finish in listings]


def _start_listing(
    program: Program, flags: Sequence[str], stack: ExitStack
) -> Callable[[], list[str] | None]:
    ours, theirs = map(stack.enter_context, socket.socketpair())
    names, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
    listing = program.start(flags, listing=names, log=log, turns=theirs.fileno())
    process = stack.enter_context(listing)

    def finish() -> list[str] | None:
        try:
            status = process.wait(program.timeout or PREPARE_SECONDS)
        except subprocess.TimeoutExpired as error:
            late = program.past_timeout() if program.timeout else f"{program.path} hung"
            raise InputError(f"{late} while listing its rows{log_tail(log)}") from error
        ours.setblocking(False)
        with suppress(BlockingIOError):
            if status == 0 and ours.recv(_LONGEST_LINE).startswith(f"{_HELLO}\n".encode()):
                return _read_from(names, 0).decode(errors="replace").splitlines() or None
        return None

    return finish


class PairedProcess:
    def __init__(self, listed: ListedProgram, flags: Sequence[str], stack: ExitStack) -> None:
        """Start a process, which ends with `stack`. `flags` must select the listed rows."""
        self._program = program = listed.program
        self._channel, theirs = map(stack.enter_context, socket.socketpair())
        files = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self._output, self._log = map(stack.enter_context, files)
        output, turns = self._output.fileno(), theirs.fileno()
        words = [*flags, f"--benchmark_out=/dev/fd/{output}", *_FLAGS]
        process = program.start(words, log=self._log, turns=turns, inherited=[output])
        self._process = stack.enter_context(process)
        theirs.close()
        self._channel.settimeout(_POLL_SECONDS)

        self.offer: Offer | None = None
        self.remaining = list(listed.names)  # from the row that is ready, or being prepared
        self.preparing_seconds = 0.0  # from the last `go` or `next` to the answer
        self._unread = b""
        self._parsed_bytes = self._finished_rows = 0
        self._busy_seconds = 0.0
        self._run: Run | None = None

    def await_start(self) -> None:
        if (line := self._receive(PREPARE_SECONDS)) not in ("start", None):
            raise self._confused(line)

    def go(self, partners: int) -> None:
        """Let it prepare its first row. So many other processes of ours hold the GPU."""
        if self._run is None:
            self._send(f"go {partners}")
            self._await_offer()

    def hang_up(self) -> None:
        """The program then exits by itself."""
        self._channel.close()

    def turn(self, operations: int, warm_up: int, cpu: int) -> tuple[float, str] | None:
        """One item's time and its clock, or None if the row failed and the program moved on."""
        expected = (operations + warm_up) * self.offer.operation_ns / 1e9 if self.offer else 0
        self._send(f"turn {operations} {warm_up} {cpu}")
        line = self._receive(TURN_SECONDS + 100 * expected)
        if took := _TOOK.fullmatch(line or ""):
            return self._nanoseconds(took[1]), took[2]
        self._take_offer(line)
        return None

    def next_row(self) -> None:
        """Finish the row and prepare another. After the last, do not wait for the exit."""
        finished = self.offer
        while self.offer and finished and self.offer.index == finished.index:  # its repetitions
            self._send("next")
            self.offer = None
            if len(self.remaining) > 1:
                self._await_offer()

    def finish(self) -> Run:
        while self._run is None:
            if self.offer:
                self._send("next")
            self._await_offer()
        return self._run

    def _await_offer(self) -> None:
        start = time.monotonic()
        self._take_offer(self._receive(PREPARE_SECONDS))
        self.preparing_seconds = time.monotonic() - start

    def _take_offer(self, line: str | None) -> None:
        self.offer = None
        if line is None:
            return
        if not (ready := _READY.fullmatch(line)):
            raise self._confused(line)
        self._read_finished_rows()
        operation_ns = self._nanoseconds(ready[3])
        self.offer = Offer(self._finished_rows, ready[1], int(ready[2]), operation_ns)

    def _read_finished_rows(self) -> None:
        """Parse what the output file has gained, which is always whole rows."""
        gained = _read_from(self._output, self._parsed_bytes)
        opening = _ENTRIES_START.search(gained) if self._parsed_bytes == 0 else None
        if self._parsed_bytes == 0 and not opening:
            return
        entries = gained[opening.end() if opening else 0 :].lstrip(b", \r\n")
        source = f"the output of {self._program.path}"
        rows = run_from(parse_results(b'{"benchmarks": [%b]}' % entries, source), source).rows
        self._parsed_bytes += len(gained)
        self._finished_rows += len(rows)
        for row in rows.values():
            if row.name in self.remaining:
                del self.remaining[: self.remaining.index(row.name) + 1]

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # the next read finds out why
            self._channel.sendall(f"{line}\n".encode())

    def _receive(self, patience: float) -> str | None:
        """The next line, or None once the program has ended and its results are read."""
        limit = self._program.timeout
        start = time.monotonic()
        deadline = start + (patience if limit is None else limit - self._busy_seconds)
        try:
            while (line := self._read_line(deadline)) == _HELLO:
                pass
            if line is None:
                status = self._process.wait(max(0.0, deadline - time.monotonic()))
                data = _read_from(self._output, 0)
                where = self._where() if status not in (0, 2) else ""
                self._run = self._program.interpret(status, data, self._log, where)[0]
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            hung = f"{self._program.path} hung: no answer for {patience:.0f} s"
            late = f"{hung} (--timeout sets the limit)" if limit is None else ""
            message = late or self._program.past_timeout()
            raise InputError(f"{message}{self._where()}{log_tail(self._log)}") from error
        self._busy_seconds += time.monotonic() - start
        return line

    def _read_line(self, deadline: float) -> str | None:
        while b"\n" not in self._unread and len(self._unread) < _LONGEST_LINE:
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                received = self._channel.recv(_LONGEST_LINE)
            except ConnectionResetError:
                return None
            except TimeoutError:  # a process that it left behind may hold the socket open
                if self._process.poll() is None:
                    continue
                return None
            if not received:
                return None
            self._unread += received
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")

    def _nanoseconds(self, text: str) -> float:
        with suppress(ValueError):
            if 0 <= (value := float(text)) < math.inf:
                return value
        raise self._confused(text)

    def _where(self) -> str:
        with suppress(InputError):
            self._read_finished_rows()
        return f" in {shorten(self.remaining[0], 200)}" if self.remaining else ""

    def _confused(self, line: str | None) -> InputError:
        said = shorten(line or "", 80)
        return InputError(f"{self._program.path} said '{said}' out of turn{self._where()}")


def _read_from(file: IO[bytes], offset: int) -> bytes:
    return os.pread(file.fileno(), max(0, os.fstat(file.fileno()).st_size - offset), offset)
