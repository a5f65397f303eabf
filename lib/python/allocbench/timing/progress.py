"""How far a sweep has come, on standard error."""

import shutil
import sys
import time

from allocbench._support.text import printable, shorten

_LINE_SECONDS, _LOG_SECONDS = 0.1, 10


class Progress:
    """One line that is rewritten in a terminal or a notebook. A log gets a line now and then."""

    def __init__(self, total: int) -> None:
        self._total, self._width = total, 0
        self._rewrites = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._start = time.monotonic()
        self._due = 0.0 if self._rewrites else _LOG_SECONDS

    def show(self, done: int, current: str) -> None:
        if (spent := time.monotonic() - self._start) < self._due:
            return
        self._due = spent + (_LINE_SECONDS if self._rewrites else _LOG_SECONDS)
        left = f", about {spent / done * (self._total - done):,.0f} s left" if done else ""
        line = printable(f"allocbench: point {done + 1:,} of {self._total:,}{left}: {current}")
        if self._rewrites:
            line = shorten(line, max(20, shutil.get_terminal_size().columns - 1))
            self._write(f"\r{line.ljust(self._width)}")
            self._width = len(line)
        else:
            self._write(f"{line}\n")

    def clear(self) -> None:
        if self._width:
            self._write(f"\r{' ' * self._width}\r")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
