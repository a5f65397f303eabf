"""What is known of each kind of card: the speeds that sound ones reach, and how they are set up."""

import re
from typing import NamedTuple

from allocbench.health.reading import Reading


class Shares(NamedTuple):
    """Of a rated peak. Between the two, a sound card cannot be told from a faulty one."""

    sound_from: float
    faulty_below: float


class Card(NamedTuple):
    # Sound cards' copies differ far more than their fills, as the driver chooses how to copy.
    fill: Shares = Shares(0.6, 0.6)
    copy: Shares = Shares(0.6, 0.3)
    memory_peak: float | None = None  # bytes a second, where the clock and the bus mislead


_UNRATED = Card(Shares(0.6, 0), Shares(0.6, 0))
_CARDS = {
    # Measured by this project.
    "NVIDIA H100 80GB HBM3": Card(Shares(0.9, 0.9), Shares(0.83, 0.83)),
    "NVIDIA H200": Card(Shares(0.89, 0.89), Shares(0.8, 0.8)),
    # From published figures. The GB10 gives its transfer rate as its clock.
    "NVIDIA GB10": Card(memory_peak=273e9),
}
_SHIPPED_WITHOUT_ECC = re.compile("GeForce|RTX|Quadro|TITAN")


def card_of(reading: Reading) -> Card:
    """An instance has too few cores to be sure of its memory's peak, and a chip shares its own."""
    in_part = is_mig(reading) or reading.context.get("gpu_host_link") == "integrated"
    return _CARDS.get(reading.context["gpu_name"], _UNRATED if in_part else Card())


def is_mig(reading: Reading) -> bool:
    return " MIG " in reading.context["gpu_name"]


def ships_with_ecc_off(reading: Reading) -> bool:
    if default := reading.context.get("gpu_ecc_default"):
        return default == "off"
    return bool(_SHIPPED_WITHOUT_ECC.search(reading.context["gpu_name"]))
