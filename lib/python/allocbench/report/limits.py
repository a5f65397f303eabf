"""How near copies and fills come to the rated speed of the link and of the GPU's memory."""

import math
from collections.abc import Iterator

from allocbench._support.text import Table
from allocbench._support.units import bandwidth
from allocbench.report.finding import Bar, Bars, Finding, place_of, quoted
from allocbench.report.strategies import glossary, strategy_of
from allocbench.results.charts import Limit
from allocbench.results.dataset import Dataset, Group
from allocbench.results.link import wiring_of
from allocbench.results.record import size_value
from allocbench.results.run import Result

_HOST_KINDS = {"pageable", "pinned", "shared"}
_NEAR = 0.75  # a link's packet overhead alone takes over a tenth
_SLACK = 1.02  # the cache can absorb the end of a large write


def limits_of(dataset: Dataset) -> dict[str, Limit]:
    """By the title of a group: the hardware's limit on its payload, where the context gives it.

    A limit that rows exceed is wrong, as where a GPU that is not on PCIe reports a nominal link.
    """
    link = Limit("link limit", dataset.figure("pcie_peak_bytes_per_second") or 0)
    wiring = wiring_of(dataset.run.context)
    if link.rate and wiring.limit and wiring.limit != wiring.running:
        link = link._replace(rate=wiring.limit.peak)  # or a degraded link would look well used
    memory = Limit("memory limit", dataset.figure("gpu_memory_peak_bytes_per_second") or 0)
    copying = memory._replace(rate=memory.rate / 2)  # each byte is read and written
    by_job = {"upload": link, "download": link, "fill": memory, "device copy": copying}
    bound = [(group, by_job[job]) for group in dataset.groups if (job := _job(group))]
    exceeded = {
        limit
        for group, limit in bound
        if any(rate > _SLACK * limit.rate for rate, _ in _rates(dataset, group))
    }
    return {group.title: limit for group, limit in bound if limit.rate and limit not in exceeded}


def link_gap(dataset: Dataset) -> str:
    """A sentence if the link is less than the card and its slot can do."""
    running, card, slot, *_ = wiring_of(dataset.run.context)
    if not (running and slot and running.falls_short_of(slot)):
        return ""
    return f"PCIe ran at {running} under load, and the card can do {card}: run allocbench check."


def limits(dataset: Dataset) -> Finding | None:
    table: Table = [("Case", "Strategy", "Size", "Bandwidth", "Limit", "Share")]
    best: dict[str, tuple[float, float, Result]] = {}
    tabled: dict[str, str] = {}
    known = limits_of(dataset)
    for group in dataset.groups:
        if (job := _job(group)) is None or group.title not in known:
            continue
        peak = known[group.title].rate
        largest = {row.record.strategy: (rate, row) for rate, row in _rates(dataset, group)}
        tabled |= glossary(row.record for _, row in largest.values())
        for rate, row in sorted(largest.values(), key=lambda entry: -entry[0]):
            figures = (bandwidth(rate), bandwidth(peak), f"{rate / peak:.0%}")
            table.append((group.title, row.record.strategy, row.record.point, *figures))
            if job not in best or rate > best[job][0]:
                best[job] = rate, peak, row
    if not best:
        return None
    bars = [Bar(job, rate / peak, f"{rate / peak:.0%}") for job, (rate, peak, _) in best.items()]
    worst = min(bars, key=lambda bar: bar.value)
    recommendation = f"The best routes reach {worst.text} or more: to go faster, move fewer bytes."
    if worst.value < _NEAR:
        recommendation = (
            f"The best {worst.label} reaches only {worst.text}: try larger sizes, "
            "then check the machine."
        )
    rows = [row for _, _, row in best.values()]
    return Finding(
        "How near is the hardware's limit?",
        link_gap(dataset) or recommendation,
        [
            f"The best {job} is {quoted([row])} ({place_of(row)}): "
            f"{bandwidth(rate)} of {bandwidth(peak)}."
            for job, (rate, peak, row) in best.items()
        ],
        [Bars("share of the rated peak", bars, max(1, *(bar.value for bar in bars)))],
        glossary(row.record for row in rows),
        strategy_of(best.get("upload", best[worst.label])[2].record).code,
        table,
        "Each route at its largest size, against the theoretical peak. A copy within the device "
        "can reach half the memory's peak. Rows served from a hot L2 cache are left out.",
        tabled,
    )


def _job(group: Group) -> str | None:
    source, _, target = group.case.partition("_to_")
    if group.kind == "fill":
        return "fill"
    if group.kind == "copy" and source == target == "device":
        return "device copy"
    if group.kind in ("copy", "batch") and source in _HOST_KINDS and target == "device":
        return "upload"
    if group.kind in ("copy", "batch") and source == "device" and target in _HOST_KINDS:
        return "download"
    return None


def _rates(dataset: Dataset, group: Group) -> Iterator[tuple[float, Result]]:
    """The bandwidths that the limit binds, smallest size first."""
    cache = (dataset.figure("gpu_l2_bytes") or 0) if _job(group) in ("fill", "device copy") else 0
    for contest in group.contests():
        for row in contest.values():
            size = size_value(row.record.parameters.get("size", ""))
            cached = row.cache != "cold" and (size or math.inf) <= cache
            if row.bandwidth and row.clock != "host" and not cached:
                yield row.bandwidth, row
