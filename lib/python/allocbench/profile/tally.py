"""What the calls of one kind at one site cost, and whether the program was kept waiting by them."""

from collections import defaultdict
from dataclasses import dataclass, field

_LEAST_WAIT = 20_000  # ns; anything shorter is the latency of asking


@dataclass(eq=False)
class Tally:
    """Times are in ns."""

    calls: int = 0
    size: int = 0
    repeats: int = 0  # allocations that a pool would have served
    from_file: int = 0  # bytes that were uploaded from pages not yet mapped
    offloaded: int = 0  # bytes that went to the host and came back, as far as sizes tell
    cost: float = 0  # of the calls themselves
    cure: float = 0  # of the same work, done as advised
    waited: float = 0  # for earlier work on the GPU
    hidden: float = 0  # gained, but behind work on the GPU
    between: float = 0  # the calls of a run, which may be PyTorch's own and go with them
    before: float = 0  # the host's, up to each call, which may have gone on preparing its bytes
    low: float = 0
    high: float = 0
    priced: bool = True  # False if a row was missing, so that only `high` is known
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)  # by thread

    def note(self, thread: int, start: int, end: int) -> None:
        self.spans[thread] = (self.spans.get(thread, (start,))[0], end)

    def gain(self, cost: float, cure: float | None) -> float:
        self.cost += cost
        self.cure += cure or 0
        self.priced &= cure is not None
        return cost - (cure or 0)

    def save(self, gain: float) -> None:
        self.low += gain
        self.high += gain


class RoundTrips:
    """Pairs each upload with an earlier download of its size, as offloading a model makes them."""

    def __init__(self) -> None:
        self.trips = 0  # how often the copies turned round
        self.tensors = 0  # that came back, on all trips together
        self._away: defaultdict[int, list[Tally]] = defaultdict(list)  # by size
        self._leaving = False

    def see(self, kind: str, tally: Tally, size: int) -> None:
        if kind == "download":
            self._away[size].append(tally)
            self._leaving = True
        elif self._away.get(size):
            self._away[size].pop().offloaded += size
            tally.offloaded += size
            self.tensors += 1
            self.trips += self._leaving
            self._leaving = False


class Stall:
    """One thread's last wait for the GPU, and whether the GPU then had to wait for the thread.

    Without that wait the thread's next work would have been done meanwhile. That gains time only if
    the GPU was left idle by it, which the thread's next calls show.
    """

    def __init__(self) -> None:
        self._tally = Tally()
        self._left = self._since = 0

    def begin(self, tally: Tally, waited: int, end: int) -> None:
        if waited > max(self._left, _LEAST_WAIT):
            self._tally, self._left = tally, waited
        self._since = end

    def see(self, start: int, end: int, is_idle: bool) -> None:
        """A later call, and the GPU's state at its start."""
        gain = min(self._left, max(0, start - self._since)) if is_idle else 0
        self._tally.high += gain
        self._left, self._since = self._left - gain if is_idle else 0, end


class Lead:
    """What one thread would gain while the GPU is busy.

    That puts the thread ahead, but shortens the run only by as much as the GPU is later left idle.
    The question is settled when the thread next waits for the GPU, or finds it idle.
    """

    def __init__(self) -> None:
        self._gains: dict[Tally, float] = {}
        self._unseen = 0.0

    def add(self, tally: Tally, gain: float) -> None:
        self._gains[tally] = self._gains.get(tally, 0) + max(gain, 0)

    def pass_unseen(self, time: float) -> None:
        """Time in which the GPU may have been idle."""
        if self._gains:
            self._unseen += time

    def settle(self, waited: float = 0) -> None:
        if not self._gains:
            return
        gpu_set_the_pace = waited > max(_LEAST_WAIT, self._unseen)
        total = sum(self._gains.values())
        share = 0 if gpu_set_the_pace or not total else min(1, self._unseen / total)
        for tally, gain in self._gains.items():
            tally.high += gain * share
            tally.hidden += gain * (1 - share)
        self._gains.clear()
        self._unseen = 0
