"""A sweep's tables and charts, in a terminal, a notebook and a report."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from allocbench.results.drawing import plot
from allocbench.results.run import run_from
from allocbench.results.table import as_html, as_text
from builders import document, failure, ours, write_run

SIZES = 64, 256, 1024, 4096, 16384


def row(strategy, time, parameters, group="sum", notes=(), **counters):
    record = {"group": group, "strategy": strategy, "role": "candidate", "parameters": parameters}
    name = f"{group}/{strategy}/{parameters}"
    if isinstance(time, str):
        return failure(name, time) | {"allocbench": record}
    facts = {"clock": "total", "cache": parameters.get("cache", "hot"), "notes": list(notes)}
    return ours(name, time, allocbench=record | facts, **counters)


def typical():
    """Four strategies at ten points. `a` starts fastest, `d` goes fastest, and `b` fails once."""
    costs = {"a": (1000, 8), "b": (4000, 4), "c": (5000, 3), "d": (3000, 1)}
    rows = []
    for n in SIZES:
        for dtype, width in (("half", 1), ("float", 2)):
            for index, (name, (start, each)) in enumerate(costs.items()):
                time = start + each * n * width
                rates = {"flop_per_second": 1e12 * n / time, "memory_share": n / time}
                outcome = "out of memory" if (name, n, width) == ("b", 16384, 2) else time
                counters = {"skew": index - 1, "tiles": n // 64, "peak_bytes": 0, **rates}
                rows.append(row(name, outcome, {"n": n, "dtype": dtype}, **counters))
    return rows


def run_of(rows):
    return run_from(document(rows), "sweep")


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def captions(figure):
    return [[text.get_text() for text in cell.texts] for cell in figure.subfigs if cell.texts]


def test_the_text_has_ratios_rates_crossovers_failures_and_counters():
    lines = words(as_text(run_of(typical())))
    assert lines[:3] == [
        "sum: total clock, hot cache",
        "n dtype fastest time a b c d tiles flop_per_second memory_share",
        "64 half a 1.51 µs 1× 2.81× 3.43× 2.03× 1 42.3 GFLOP/s 4.2%",
    ]
    assert lines[11].startswith("16384 float d 35.8 µs 7.36× failed 2.89× 1× 256")
    assert lines[12:15] == [
        "- Along n at dtype:half: a up to 64, d from 1024.",
        "- Along n at dtype:float: a up to 64, d from 256.",
        "- b failed at n:16384 dtype:float: out of memory",
    ]
    assert lines[16:19] == ["sum: skew", "n dtype a b c d", "64 half -1 0 1 2"]


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_wide_table_goes_on_below_and_loses_no_cell(width):
    run = run_of(typical())
    narrow, wide = as_text(run, width), as_text(run, 200)
    assert max(map(len, narrow.splitlines())) <= width
    assert sorted(re.findall(r"\S+[×%]", narrow)) == sorted(re.findall(r"\S+[×%]", wide))


def test_a_lone_strategy_has_its_clocks_counters_and_notes():
    rows = [row("", n, {"n": n}, notes=["noisy"], host_ns=5, hits=0) for n in (8, 16)]
    run = run_of([*rows, row("", "make raised", {"n": 32})])
    assert words(as_text(run))[1:] == [
        "n time host_ns hits",
        "8 8 ns 5 ns 0",
        "16 16 ns 5 ns 0",
        "32 failed",
        "- sum failed at n:32: make raised",
        "- Noted in 2 rows: noisy",
    ]
    assert as_text(run, rivals_only=True) == ""


@pytest.mark.parametrize(
    "rows",
    [
        [row("", 5, {})],
        [row("", 0, {})],
        [row("a", 0, {}), row("b", 0, {})],
        [row("a", "no", {}), row("b", "no", {})],
        [row("", "no", {"n": 1}), row("a", 1, {"n": 2}), row("b", 2, {"n": 2})],
        [row("a", 1, {"n": ""}), row("b", 2, {"n": True}), row("a", 2, {"m": 1e-5, "": 0})],
        [row("a", 1, {"n": n}, k=-k, z=0) for k, n in enumerate((0, -1, 1e300, "8x8"))],
    ],
)
def test_awkward_sweeps(cli, rows):
    assert "sum" in as_text(run_of(rows))
    assert "sum" in as_html(run_of(rows))
    assert cli("report", write_run("run.json", rows)).status == 0


def test_users_text_stays_text():
    nasty = "_<b>$\\x{$&\x1b"
    times = {nasty: 1, "b": nasty}
    rows = [
        row(name, time, {nasty: value}, nasty, [nasty], **{nasty: len(value)})
        for name, time in times.items()
        for value in (nasty, "plain")
    ]
    run, shown = run_of(rows), nasty.replace("\x1b", r"\x1b")
    assert "\x1b" not in as_text(run)
    assert "<b>$" not in as_html(run)
    assert ElementTree.fromstring(f"<p>{as_html(run)}</p>").find(".//th").text == shown
    assert plot(run)._repr_png_().startswith(b"\x89PNG")


def test_four_strategies_at_ten_points_give_a_few_charts():
    figure = plot(run_of(typical()))
    assert [(title, place.partition(";")[0]) for title, place in captions(figure)] == [
        ("sum: time", "at dtype:half"),
        ("sum: time", "at dtype:float"),
        ("sum: time along dtype", "at n:4096"),
        *(
            (f"sum: {name}", "at dtype:half")
            for name in ("skew", "tiles", "flop_per_second", "memory_share")
        ),
    ]
    lines = figure.axes[0].lines
    assert list(lines[0].get_ydata()) == [1000 + 8 * n for n in SIZES]
    assert len(lines) == 4
    figure.savefig(io.BytesIO(), format="svg")


def test_a_plot_of_one_counter_along_one_axis():
    run = run_of(typical())
    figure = plot(run, x="dtype", y="skew")
    assert [title for title, _ in captions(figure)] == ["sum: skew along dtype"] * len(SIZES)
    assert figure.axes[0].get_ylim()[0] < -1
    with pytest.raises(ValueError, match="'m' is no axis that varies; choose from: n, dtype"):
        plot(run, x="m")
    with pytest.raises(ValueError, match=r"'w' is no counter; choose from: time, .*skew"):
        plot(run, y="w")
    with pytest.raises(ValueError, match="no row was measured"):
        plot(run_of([row("a", "no", {})]))


def test_hot_and_cold_are_an_axis():
    rows = [
        row(name, n * cost, {"n": n, "cache": cache})
        for n in (8, 16)
        for cache, costs in (("hot", (1, 2)), ("cold", (4, 3)))
        for name, cost in zip("ab", costs, strict=True)
    ]
    assert as_text(run_of(rows)).startswith("sum: total clock, cold or hot cache")
    figure = plot(run_of(rows), x="cache")
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[8, 32], [16, 24]]


def test_the_gpus_time_is_charted_where_it_names_another_winner():
    rows = [
        row(name, time, {"n": n}, device_ns=gpu, host_ns=time)
        for n in (8, 16)
        for name, time, gpu in (("eager", 4000, 3000), ("jit", 9000, 1000))
    ]
    assert [title for title, _ in captions(plot(run_of(rows)))] == ["sum: time", "sum: GPU's time"]


def test_summary_and_report_show_the_table_and_the_charts_unfolded(cli):
    run = write_run("run.json", typical())
    lines = words(cli("summary", run).out)
    assert "- Along n at dtype:half: a up to 64, d from 1024." in lines
    assert "sum: skew" in lines
    assert "with 7 charts" in cli("report", run).err
    card = Path("report.html").read_text(encoding="utf-8").partition("finding own")[2]
    card = card.partition("</article>")[0]
    assert (card.count("<img"), card.count("<table"), card.count("<details")) == (7, 2, 0)


def test_a_large_sweep_is_sampled_and_mapped_and_whole_on_request(cli):
    rows = [
        row(name, time, {"m": m, "n": n})
        for m in range(1, 13)
        for n in range(1, 11)
        for name, time in (("a", m), ("b", n))
    ]
    run = write_run("run.json", rows)
    brief, whole = cli("summary", run).out, cli("summary", run, "--tables").out
    assert (brief.count(" ns "), whole.count(" ns ")) == (20, 120)
    figure = plot(run_of(rows))
    assert len(captions(figure)) == 6
    cells = figure.axes[0].images[0].get_array()
    assert cells.shape == (10, 12, 3)
    assert list(cells[4, 4]) == [1, 1, 1]  # a tie is blank
    assert list(cells[0, 11]) != list(cells[9, 0])
    cli("report", run)
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.partition("Every point")[2].partition("</details>")[0].count("<tr>") == 121
