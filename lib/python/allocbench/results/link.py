"""A PCIe link, and the path to a GPU, as a run's context names them."""

import argparse
import re
from collections.abc import Mapping
from typing import NamedTuple

_NAME = re.compile(r"\s*gen\s*([1-9])\s*x\s*([1-9][0-9]?)\s*", re.IGNORECASE)


class Link(NamedTuple):
    generation: int
    lanes: int

    @classmethod
    def parse(cls, text: str) -> "Link | None":
        match = _NAME.fullmatch(text)
        return cls(int(match[1]), int(match[2])) if match else None

    @property
    def peak(self) -> float:
        """Bytes a second in one direction, after line coding and before packet overhead."""
        coding = 0.25e9 if self.generation <= 2 else 0.25e9 * 128 / 130
        return coding * (1 << self.generation - 1) * self.lanes

    def falls_short_of(self, other: "Link") -> bool:
        return self.generation < other.generation or self.lanes < other.lanes

    def within(self, other: "Link") -> "Link":
        """The best that two ends of one link can agree on."""
        return Link(min(self.generation, other.generation), min(self.lanes, other.lanes))

    def __str__(self) -> str:
        return f"Gen{self.generation} x{self.lanes}"


def link_argument(text: str) -> Link:
    if link := Link.parse(text):
        return link
    raise argparse.ArgumentTypeError(f"{text!r} is not a link, such as Gen4x16")


class Wiring(NamedTuple):
    """How a GPU is joined to its host. None is what was not recorded."""

    running: Link | None  # the GPU's own link, under load
    card: Link | None  # the most that the card can do
    slot: Link | None  # the most that it can do where it sits
    upstream: Link | None  # the narrowest link on the way to the CPU, if that is narrower still
    ports_hidden: bool  # as in a virtual machine, so that the last two may be less than they say

    @property
    def limit(self) -> Link | None:
        """What should bound a copy."""
        return self.upstream or self.slot or self.running


def wiring_of(context: Mapping[str, str], seen_rate: float = 0) -> Wiring:
    """A virtual port's figures are made up, so those that the link or a copy beat are dropped."""
    running, card, port, upstream = (
        Link.parse(context.get(key, ""))
        for key in ("pcie_link", "pcie_link_max", "pcie_slot_link_max", "pcie_upstream_link_max")
    )
    hidden = context.get("pcie_upstream_link_max") == "unknown"
    if (port and running and port.falls_short_of(running)) or (
        upstream and seen_rate > upstream.peak
    ):
        port, upstream, hidden = None, None, True
    slot = card
    if slot and (both := Link.parse(f"Gen{context.get('pcie_slot_generation')} x{slot.lanes}")):
        slot = slot.within(both)
    if slot and port:
        slot = slot.within(port)
    elif slot and upstream and not (running and upstream.falls_short_of(running)):
        slot = slot.within(upstream)  # the narrowest port may be the slot itself
    narrower = upstream and slot and upstream.peak < slot.peak
    return Wiring(running, card, slot, upstream if narrower else None, hidden)
