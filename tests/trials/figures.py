"""Measures every figure of the manual on one GPU, and writes it in.

Usage: figures.py [all | PART...]

Measuring needs the Python package, PyTorch, pip's cuda-bench and a GPU that nothing else uses. What
it measures is kept in docs/example/. With no argument it only writes the pages from those files. A
page asks for a table with the comments `<!-- figures: NAME -->` and `<!-- end -->`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from figure_tables import tables_of

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/example"
KEPT = EXAMPLE / "trials.json"
PAGES = [ROOT / "README.md", ROOT / "docs/reference/results.md"]
# Each of these prints tables in Markdown.
TRIALS = {
    "offload": "offload.py",
    "yielding": "yielding.py",
    "paging": "paged.py",
    "checkpoints": "checkpoints.py",
    "speed": "harnesses.py speed",
    "equals": "harnesses.py equals",
    "cold": "harnesses.py cold",
    "busy": "counts.py",
}
_SLOT = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def run_every_row():
    command = ["make", "bench", "ARGS=--benchmark_out=docs/example/run.json"]
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)


def leave_out_paths(result):
    document = json.loads(result.read_text(encoding="utf-8"))
    document["context"] |= {"executable": "python3", "python_sources": ""}
    result.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def sweep_transposes():
    """Returns PyTorch's version."""
    import torch

    import allocbench
    import allocbench.torch as ab

    compiled = torch.compile(lambda y, x: y.copy_(x.t()), dynamic=False)

    def transpose(n):
        x = torch.randn(n, n, device="cuda")
        y = torch.empty_like(x)
        return {
            "copy_": lambda: y.copy_(x.t()),
            "compile": lambda: compiled(y, x),
            "allocbench": lambda: ab.copy(y, x.t()),
        }

    sides = [1 << power for power in range(8, 14)]
    result = allocbench.sweep(transpose, n=sides, clock="graph", reference="copy_")
    result.save(EXAMPLE / "sweep.json")
    leave_out_paths(EXAMPLE / "sweep.json")
    result.plot(x="n").savefig(EXAMPLE / "sweep.png", dpi=150)
    return torch.__version__.partition("+")[0]


def measure(part):
    if part == "run":
        run_every_row()
        return {}
    if part == "sweep":
        return {"pytorch": sweep_transposes()}
    script, *flags = TRIALS[part].split()
    command = [sys.executable, Path(__file__).parent / script, *flags]
    return {part: subprocess.check_output(command, cwd=ROOT, text=True).strip()}


def kept():
    return json.loads(KEPT.read_text(encoding="utf-8"))


def filled_pages():
    """The text that each page should have."""
    measured = kept()
    tables = measured | tables_of(EXAMPLE, measured["pytorch"])

    def filled(slot):
        return f"{slot[1]}{tables[slot[2]]}\n{slot[3]}"

    return {page: _SLOT.sub(filled, page.read_text(encoding="utf-8")) for page in PAGES}


if __name__ == "__main__":
    # The sweep is last, since it leaves this process on the GPU.
    for part in ["run", *TRIALS, "sweep"] if sys.argv[1:] == ["all"] else sys.argv[1:]:
        text = json.dumps(kept() | measure(part), indent=1, ensure_ascii=False)
        KEPT.write_text(text + "\n", encoding="utf-8")
    for page, text in filled_pages().items():
        page.write_text(text, encoding="utf-8")
