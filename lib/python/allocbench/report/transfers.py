"""Findings about copies: staging, pinning, and the hardware's limits."""

import math
from itertools import takewhile

from allocbench.names import size_value
from allocbench.report.dataset import Dataset, Group, Point
from allocbench.report.finding import Finding, Table, beats
from allocbench.units import bandwidth, duration, factor

_HOST_KINDS = ("pageable", "pinned", "shared")


def _route(group: Group) -> str:
    return group.title.removeprefix("copy/").replace("_to_", " to ")


def staging(dataset: Dataset) -> Finding | None:
    answers = []
    table: Table = [("Copy", "Size", "memcpy", "staged", "Speed-up")]
    highlight = None
    for group in dataset.of_kind("copy"):
        pairs = [
            (contest["staged"], contest["memcpy"])
            for contest in group.contests().values()
            if {"staged", "memcpy"} <= contest.keys()
        ]
        if pairs:
            answers.append(f"{_route(group)}: {_staging_answer(pairs)}")
        if pairs and highlight is None and beats(*pairs[-1]):
            staged, plain = pairs[-1]
            caption = f"as fast to copy {staged.name.size}, {_route(group)}, staged as with memcpy"
            highlight = factor(plain.row.time / staged.row.time), caption
        table += [
            (
                _route(group),
                staged.name.size,
                duration(plain.row.time),
                duration(staged.row.time),
                factor(plain.row.time / staged.row.time),
            )
            for staged, plain in pairs
        ]
    note = "Staging passes the data through pinned buffers. It pays where it beats memcpy clearly."
    question = "From which size does staging pay?"
    return Finding(question, answers, table, note, highlight) if answers else None


def _staging_answer(pairs: list[tuple[Point, Point]]) -> str:
    wins = [pair for pair in pairs if beats(*pair)]
    if not wins:
        return f"at no size measured, up to {pairs[-1][0].name.size}."
    lasting = list(takewhile(lambda pair: beats(*pair), reversed(pairs)))
    staged, plain = max(lasting or wins, key=lambda pair: pair[1].row.time / pair[0].row.time)
    best = f"{factor(plain.row.time / staged.row.time)} as fast as memcpy at {staged.name.size}"
    if not lasting:
        sizes = ", ".join(staged.name.size for staged, _ in wins)
        return f"only at {sizes}, not at {pairs[-1][0].name.size}; {best}."
    smallest = ", the smallest size measured" if len(lasting) == len(pairs) else ""
    return f"from {lasting[-1][0].name.size}{smallest}; {best}."


def pinning(dataset: Dataset) -> Finding | None:
    answers = []
    table: Table = [("Copy", "Size", "Pin and unpin", "Against memcpy", "Against staged")]
    for group in dataset.of_kind("copy"):
        answer = ""
        for size, contest in group.contests().items():
            if not {"memcpy", "registered", "register_each"} <= contest.keys():
                continue
            pinned = contest["registered"]
            cost = contest["register_each"].row.time - pinned.row.time
            if cost <= 0:
                continue  # lost in noise
            plain, staged = (
                _payback(cost, pinned, contest[route]) if route in contest else ""
                for route in ("memcpy", "staged")
            )
            table.append((_route(group), size, duration(cost), plain, staged))
            answer = f"pinning {size} costs {duration(cost)}. Against memcpy: {plain}"
            answer += f". Against staged: {staged}." if staged else "."
        if answer:
            answers.append(f"{_route(group)}: {answer}")
    note = (
        "The cost is register_each less registered, and each later copy saves the other route's "
        "time less registered."
    )
    question = "After how many copies does pinning pay for itself?"
    return Finding(question, answers, table, note) if answers else None


def _payback(cost: float, pinned: Point, other: Point) -> str:
    if not beats(pinned, other):
        return "no clear gain"
    copies = math.ceil(cost / (other.row.time - pinned.row.time))
    return "pays after 1 copy" if copies == 1 else f"pays after {copies:,} copies"


def limit_of(dataset: Dataset, group: Group) -> tuple[str, float] | None:
    """The name and rate of the hardware limit on a group's payload, where the context gives it."""
    memory = dataset.figure("gpu_memory_peak_bytes_per_second")
    link = dataset.figure("pcie_peak_bytes_per_second")
    ends = set(group.case.split("_to_"))
    if group.kind == "fill" and memory:
        return "memory limit", memory
    if group.kind == "copy" and group.case == "device_to_device" and memory:
        return "memory limit", memory / 2  # each byte is read and written
    if group.kind in ("copy", "batch") and "device" in ends and ends & {*_HOST_KINDS} and link:
        return "link limit", link
    return None


def limits(dataset: Dataset) -> Finding | None:
    answers = []
    table: Table = [("Case", "Route", "Size", "Bandwidth", "Limit", "Share")]
    best_on_link: tuple[float, Point] | None = None
    for group in dataset.groups:
        if (limit := limit_of(dataset, group)) is None:
            continue
        name, peak = limit
        cache = (dataset.figure("gpu_l2_bytes") or 0) if name == "memory limit" else 0
        largest = {
            point.name.strategy: (point.bandwidth, point)
            for contest in group.contests().values()
            for point in contest.values()
            if point.bandwidth and point.row.clock != "host" and not _in_cache(point, cache)
        }
        ranked = sorted(largest.values(), key=lambda entry: -entry[0])
        for rate, point in ranked:
            figures = (bandwidth(rate), bandwidth(peak), f"{rate / peak:.0%}")
            table.append((group.title, point.name.strategy, point.name.size, *figures))
        if ranked and name == "link limit" and ranked[0][0] > (best_on_link or (0,))[0]:
            best_on_link = ranked[0]
        if ranked:
            shares = [f"{point.name.strategy} {rate / peak:.0%}" for rate, point in ranked]
            answers.append(
                f"{_route(group)}: {', '.join(shares)} of the {name}, {bandwidth(peak)}."
            )
    note = (
        "Each route at its largest size, against the theoretical peak. A copy within the device "
        "can reach half the memory's peak. Rows served from a hot L2 cache are left out."
    )
    highlight = None
    if best_on_link:
        rate, point = best_on_link
        route = f"{point.name.case.replace('_', ' ')}, {point.name.strategy}, {point.name.size}"
        highlight = bandwidth(rate), f"over the link at best: {route}"
    question = "How near is each route to the hardware's limit?"
    return Finding(question, answers, table, note, highlight) if answers else None


def _in_cache(point: Point, cache_bytes: float) -> bool:
    return point.row.cache != "cold" and (size_value(point.name.size) or math.inf) <= cache_bytes
