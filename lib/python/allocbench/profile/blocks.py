"""Pairs each release with its allocation."""

from typing import NamedTuple

from allocbench.profile.log import Call


class Block(NamedTuple):
    call: Call
    reused: float  # the share of it that a pool would have had in hand


class Blocks:
    """The live blocks of one kind of memory.

    A call is logged when it ends, so one thread's release can come after the allocation that gave
    its address to another. The older block then ends at that allocation.
    """

    def __init__(self) -> None:
        self._live: dict[int, Block] = {}
        self._bytes = self._peak = 0

    def allocate(self, call: Call) -> tuple[Block, Block | None]:
        """The new block, and the one that it displaced."""
        displaced = self._remove(call.address)
        reused = min(1.0, (self._peak - self._bytes) / max(call.size, 1))
        block = self._live[call.address] = Block(call, reused)
        self._bytes += call.size
        self._peak = max(self._peak, self._bytes)
        return block, displaced

    def release(self, call: Call) -> Block | None:
        block = self._live.get(call.address)
        if block and call.start < block.call.start + block.call.duration:
            return None  # it began before this block existed
        return self._remove(call.address)

    def _remove(self, address: int) -> Block | None:
        if block := self._live.pop(address, None):
            self._bytes -= block.call.size
        return block
