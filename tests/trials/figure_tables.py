"""The manual's tables, in Markdown, from a whole run of bench_alloc."""

import re
from statistics import geometric_mean

from allocbench._support.units import bandwidth, duration, factor
from allocbench.report.machine import gauges
from allocbench.report.strategies import is_ours
from allocbench.results.dataset import Dataset
from allocbench.results.footprint import overhead
from allocbench.results.record import LIMIT
from allocbench.results.run import load_run
from allocbench.results.winners import candidates

ALLOCATORS = "cuda_malloc malloc_async cub_caching rmm_pool rmm_arena pytorch pool_raw pool_compact"
PATTERNS = "reuse/4MiB churn/1000 churn/10000 holes/65536 streams/8 threads/8"
# What is done, the rows that do it, and our strategy. The README has those that are marked.
CURES = [
    ("Upload 256 MiB of ordinary memory", "copy/pageable_to_device/256MiB", "auto", True),
    ("Download 256 MiB into new memory", "copy/device_to_fresh/256MiB", "download", False),
    ("Upload 256 MiB of a cached file", "copy/file_to_device/256MiB", "upload_file", True),
    ("Download 256 MiB to a file", "copy/device_to_file/256MiB", "download_file", False),
    ("Upload 1,000 small tensors", "batch/pageable_to_device/.*", "packed", True),
    ("Upload 1,000 small pinned tensors", "batch/pinned_to_device/.*", "packed", True),
    ("Convert, gather or stack an upload", "transfer/(?!weights).*", "staged", False),
    ("Transpose a matrix of 256 KiB to 256 MiB", "transpose/.*", "allocbench", True),
    ("Permute, crop or cast a large tensor", "layout/.*", "kernel", False),
    ("Allocate or free, as ResNet-50 does", "replay/.*", "pool_raw", True),
]
PEERS = {
    "pytorch": "PyTorch {}",
    "copy_": "`copy_` in PyTorch {}",
    "compile": "`torch.compile` in PyTorch {}",
}


def markdown(header, rows, words=1):
    """The first `words` columns hold words, and the others figures."""
    rule = ["---"] * words + ["--:"] * (len(header) - words)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", f"|{'|'.join(rule)}|", *lines])


def _is_limit(row):
    """A buffer that was pinned beforehand is no longer ordinary memory, so it is no peer."""
    return row.record.role == LIMIT or row.record.strategy == "registered"


def _mark(rows):
    """For a figure that rests on these rows."""
    return " (noisy)" if 2 * sum(row.has_note("noisy") for row in rows) >= len(rows) else ""


class Tables:
    def __init__(self, folder, pytorch):
        self.dataset, self._pytorch = Dataset(load_run(folder / "run.json")), pytorch
        self._contests = {
            f"{group.title}/{next(iter(contest.values())).record.point}": contest
            for group in (*self.dataset.groups, *Dataset(load_run(folder / "sweep.json")).groups)
            for contest in group.contests()
        }

    def grid(self, corner, strategies, columns, show):
        """`columns` gives each heading's contest."""
        contests = [self._contests[place] for place in columns.values()]

        def cell(row):
            return show(row) + _mark([row]) if row else ""

        rows = [
            [f"`{name}`", *(cell(one.get(name)) for one in contests)] for name in strategies.split()
        ]
        return markdown([corner, *columns], [row for row in rows if any(row[1:])])

    def machine(self):
        rows = [[one.name, one.method, one.limit, one.figure] for one in gauges(self.dataset)]
        return markdown(["Operation", "Method", "Against its limit", "Figure"], rows, words=3)

    def trace(self):
        rows = [
            [
                f"`{name}`",
                duration(row.time),
                duration(row.counters["first_pass_ns"]),
                f"{overhead(row):.3f}" if overhead(row) else "",
            ]
            for name, row in candidates(self._contests["replay/resnet50_train/"]).items()
        ]
        return markdown(["Allocator", "An event", "On the first pass", "Reserved over live"], rows)

    def cures(self, headlines):
        rows = [self._cure(*cure[:3]) for cure in CURES if cure[3] == headlines]
        return markdown(
            ["Work", "The best peer", "Our speed over it", "Share of the limit"], rows, 2
        )

    def _cure(self, work, places, ours):
        met = [one for place, one in self._contests.items() if re.fullmatch(places, place)]
        ratios, shares, names, used = [], [], [], []
        for contest in (one for one in met if ours in one):
            limits = [row for row in contest.values() if _is_limit(row)]
            rivals = (row for row in candidates(contest).values() if not _is_limit(row))
            peer = next(
                row for row in rivals if row is not contest[ours] and not is_ours(row.record)
            )
            names.append(peer.record.strategy)
            ratios.append(peer.time / contest[ours].time)
            used += [peer, contest[ours]]
            shares += [row.time / contest[ours].time for row in limits]
        usual = max(names, key=names.count)
        name = PEERS.get(usual, f"`{usual}`").format(self._pytorch)
        share = f"{geometric_mean(shares):.2f}" if shares else ""
        return [work, name, factor(geometric_mean(ratios)) + _mark(used), share]


def tables_of(folder, pytorch):
    tables = Tables(folder, pytorch)
    context, rows = tables.dataset.run.context, len(tables.dataset.run.rows)
    sizes = ("32x32", "2048x2048", "8192x8192")
    copies = {
        f"{way}, {size}": f"copy/{case}/{size}"
        for way, case in (("Up", "pageable_to_device"), ("Down", "device_to_pageable"))
        for size in ("1MiB", "256MiB")
    }
    return {
        "card": f"These figures are from an {context['gpu_name']}.",
        "run": f"The GPU was an {context['gpu_name']} on PCIe {context['pcie_link']}, with CUDA "
        f"{context['cuda_runtime']}, PyTorch {pytorch} and {context['num_cpus']} CPUs.\n"
        f"The whole run has {rows:,} rows, and was made on {context['date'][:10]}.",
        "machine": tables.machine(),
        "create": tables.grid(
            "A tensor of zeros",
            "cuda_malloc malloc_async pytorch pool_raw",
            {size: f"create/zeros/{size}" for size in sizes},
            lambda row: duration(row.time),
        ),
        "alloc": tables.grid(
            "Allocator",
            ALLOCATORS,
            {one.replace("/", ", "): f"alloc/{one}" for one in PATTERNS.split()},
            lambda row: duration(row.time),
        ),
        "trace": tables.trace(),
        "copy": tables.grid(
            "Route",
            "memcpy register_each staged registered",
            copies,
            lambda row: bandwidth(row.bandwidth),
        ),
        "headlines": tables.cures(headlines=True),
        "cures": tables.cures(headlines=False),
    }
