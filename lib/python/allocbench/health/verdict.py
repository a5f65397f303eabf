"""Judges one reading against what its hardware is rated for."""

from dataclasses import replace

from allocbench._support.units import bandwidth
from allocbench.health import condition
from allocbench.health.cards import Shares, card_of, is_mig
from allocbench.health.item import Item, Status, noted, unknown
from allocbench.health.reading import (
    BOTH_WAYS,
    DEVICE_COPY,
    DOWNLOAD,
    FILL,
    UPLOAD,
    Measure,
    Reading,
)
from allocbench.results.facts import SHARED_GPU
from allocbench.results.link import Link, Wiring, wiring_of

# Healthy Gen5 hosts reach 60 to 88% of the link, and a link of half the speed cannot pass 44%.
_LINK_SHARES = {UPLOAD: 0.55, DOWNLOAD: 0.55, BOTH_WAYS: 0.35}
_SLACK = 1.02  # the cache can absorb the end of a large write
_MOST_REPLAYS = 8
_HIDDEN_PORTS = "this machine hides the ports above the GPU, which may be narrower (see --link)"
_NO_LIMIT = "there is no rated limit to set it against"
_NO_SHARE = "what a sound card of this kind reaches is not known; allocbench fleet compares several"


def judge(reading: Reading, wanted: Link | None = None) -> dict[str, list[Item]]:
    """By part of the machine. `wanted` is the link to expect, in place of its ports' best."""
    link = [_link_speed(reading, one, wanted) for one in _LINK_SHARES]
    memory = [_memory_speed(reading, one) for one in (FILL, DEVICE_COPY)]
    is_slow = any(item.status is not Status.HEALTHY and item.expected for item in link + memory)
    return {
        "link": [_link(reading, wanted), *link, *_replays(reading)],
        "memory": [*memory, condition.ecc(reading), condition.remapping(reading)],
        "run": [
            condition.data(reading),
            condition.throttling(reading),
            condition.neighbours(reading, is_slow),
            *condition.ending(reading),
        ],
    }


def items_of(parts: dict[str, list[Item]]) -> list[Item]:
    return [item for items in parts.values() for item in items]


def is_unrated(item: Item) -> bool:
    """Whether it is unknown only for want of a rating, so that its like can stand in for one."""
    return item.cause in (_NO_LIMIT, _NO_SHARE)


def _disturbance(reading: Reading) -> str:
    """What would slow a sound GPU in this run, if anything."""
    if SHARED_GPU in reading.notes:
        return "the other process on this GPU"
    if "instrumented" in reading.notes:
        return "the profiler or other tool that watched the run"
    return "the throttling" if condition.throttling(reading).status is Status.FINDING else ""


def slow_part_cause(reading: Reading, part: str, wanted: Link | None) -> str:
    if part == "link" and _link(reading, wanted).status is Status.FINDING:
        return "the degraded link"
    if cause := _disturbance(reading):
        return cause
    if part == "link" and reading.context.get("check_cpus"):
        cause = "a slower link upstream, other traffic on it, or slow host memory"
    elif part == "link":
        cause = "host memory far from the GPU, a slower link upstream, or other traffic on it"
    elif condition.throttling(reading).figure == condition.POWER_CAP:
        cause = "too low a power limit: see nvidia-smi -q -d POWER"
    else:
        cause = "a lowered clock or failing memory: see nvidia-smi -q -d CLOCK,ECC"
    if condition.hides_processes(reading):
        return f"a process that this container cannot see, or else {cause}"
    return cause


def _is_on_pcie(reading: Reading) -> bool:
    return reading.context.get("gpu_host_link") not in ("c2c", "integrated")


def _wiring(reading: Reading) -> Wiring:
    rates = [figure.rate for one in (UPLOAD, DOWNLOAD) if (figure := reading.best(one))]
    return wiring_of(reading.context if _is_on_pcie(reading) else {}, max(rates, default=0))


def _link(reading: Reading, wanted: Link | None) -> Item:
    if not _is_on_pcie(reading):
        return Item("PCIe", Status.HEALTHY, f"not used ({reading.context['gpu_host_link']})")
    running, card, slot, upstream, ports_hidden = _wiring(reading)
    if not running:
        return unknown("PCIe")
    if not (expected := wanted or slot):
        return unknown("PCIe", "what the card can do was not recorded", str(running))
    if not running.falls_short_of(expected):
        notes = [f"a port above the GPU limits copies to {upstream}"] if upstream else []
        if card and slot and slot != card:
            notes.append(f"the card can do {card}, but its slot only {slot}")
        return Item("PCIe", Status.HEALTHY, str(running), str(expected), note="; ".join(notes))
    if ports_hidden and not wanted and running.generation >= expected.generation:
        return unknown("PCIe", _HIDDEN_PORTS, f"{running} of the card's {card}")
    causes = []
    if running.lanes < expected.lanes:
        causes.append("a badly seated card, a faulty riser or a narrow slot")
    if running.generation < expected.within(slot or expected).generation:
        causes.append("a link that slowed down because of signal errors")
    elif running.generation < expected.generation:
        causes.append(f"a slot or BIOS setting that stops at Gen{running.generation}")
    return Item("PCIe", Status.FINDING, f"{running} under load", str(expected), "; ".join(causes))


def _link_speed(reading: Reading, measure: Measure, wanted: Link | None) -> Item:
    if reading.context.get("gpu_host_link") == "integrated" and (figure := reading.best(measure)):
        note = "the GPU shares the host's memory, so copies have no link to be set against"
        return noted(measure.title, str(figure), note if measure is UPLOAD else "")
    wiring = _wiring(reading)
    running, link = wiring.running, wiring.limit
    if wanted and not (wiring.upstream and wiring.upstream.peak < wanted.peak):
        link = wanted
    ways = 2 if measure is BOTH_WAYS and reading.number("gpu_copy_engines") != 1 else 1
    peak, most = (ways * link.peak, measure.payloads * running.peak) if link and running else (0, 0)
    share, limit = _LINK_SHARES[measure], f"{link}{' both ways' * (ways - 1)}"
    item = _speed(reading, measure, Shares(share, share), peak, most, limit)
    if item.status is not Status.FINDING:
        return item
    if is_mig(reading):
        return replace(item, status=Status.UNKNOWN, cause="other MIG instances may use the link")
    explained = _disturbance(reading) or _link(reading, wanted).status is Status.FINDING
    if wiring.ports_hidden and not (wanted or explained):
        return replace(item, status=Status.UNKNOWN, cause=_HIDDEN_PORTS)
    return replace(item, cause=slow_part_cause(reading, "link", wanted))


def _memory_speed(reading: Reading, measure: Measure) -> Item:
    card = card_of(reading)
    peak = card.memory_peak or reading.number("gpu_memory_peak_bytes_per_second") or 0
    peak /= 2 if measure is DEVICE_COPY else 1  # each byte is read and written
    shares = card.copy if measure is DEVICE_COPY else card.fill
    item = _speed(reading, measure, shares, peak, peak, "the memory's limit")
    if item.status is not Status.FINDING:
        return item
    return replace(item, cause=slow_part_cause(reading, "memory", None))


def _speed(
    reading: Reading, measure: Measure, shares: Shares, peak: float, most: float, limit: str
) -> Item:
    """`peak` is what the hardware should be rated for, and `most` what it could have reached."""
    name, figure = measure.title, reading.best(measure)
    if figure is None:
        return unknown(name, "not measured")
    if "instrumented" in reading.notes:
        return unknown(name, "a profiler or another tool slowed the run", str(figure))
    if peak < 1:
        return unknown(name, _NO_LIMIT, str(figure))
    if figure.rate > _SLACK * most:
        return unknown(name, "that exceeds the reported limit, so one is wrong", str(figure))
    text = f"{figure} ({figure.rate / peak:.0%})"
    least = shares.sound_from
    expected = f"at least {bandwidth(least * peak)} ({least:.0%} of {limit})"
    if figure.rate >= least * peak:
        return Item(name, Status.HEALTHY, text, expected)
    if figure.rate < shares.faulty_below * peak:
        return Item(name, Status.FINDING, text, expected)
    return Item(name, Status.UNKNOWN, text, expected, _NO_SHARE)


def _replays(reading: Reading) -> list[Item]:
    if not _is_on_pcie(reading):
        return []
    name, expected = "replays", f"at most {_MOST_REPLAYS}"
    if (replays := reading.number("pcie_replays_during_check")) is None:
        return [unknown(name)]
    if replays <= _MOST_REPLAYS:
        return [Item(name, Status.HEALTHY, f"{replays:.0f}", expected)]
    cause = "signal errors on the PCIe link: reseat the card and its riser"
    return [Item(name, Status.FINDING, f"{replays:,.0f} during the check", expected, cause)]
