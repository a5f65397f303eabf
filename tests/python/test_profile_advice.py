"""The lines that `allocbench profile` rewrites, and those that it must leave alone.

In each program a `$` follows every call that copied. The logs are made up to match.
"""

import json
import os
import runpy
import time
from pathlib import Path

import pytest

from allocbench.profile.log import FAULTED, PROBED, STREAM_BUSY
from allocbench.profile.source import read_sources
from test_profile_savings import MIB, MS, US, Process, write_folder

pasted = runpy.run_path(Path(__file__).parents[1] / "trials/profile/printed.py")["pasted"]

HEAD = "import torch\nfrom torch.utils.data import DataLoader\n"
IMPORT = "import allocbench.torch as ab\n"
MODULE = ["torch/nn/modules/module.py:_apply", "torch/nn/modules/module.py:to"]
LIGHTNING = ["lightning/apply_func.py:move_data_to_device", "lightning/trainer.py:fit"]
EMPTY_CACHE = ["torch/cuda/memory.py:empty_cache"]
GRAPH = ["torch_geometric/data/data.py:to"]
LOOP = "loader = DataLoader(data, num_workers=4)\nfor x, y in loader:\n"


def copies(action, size, each, calls=100, flags=PROBED):
    def make(process, line):
        for index in range(calls):
            process.call(action, each, size, flags, at=index * size, line=line)

    return make


def stalls(action, size):
    def make(process, line):
        for _ in range(10):
            process.call(action, US, size, PROBED | STREAM_BUSY, line=line)
            process.call("wait", 9 * MS, line=line)
            process.call("allocate", US, gap=5 * MS, line=-1)

    return make


def frees(process, line):
    for _ in range(1000):
        process.call("allocate", 60 * US, 4 * MIB, at=4096, line=line)
        process.call("free", 40 * US, at=4096, line=line)


UP = copies("upload_pageable", 64 * MIB, 10 * MS)
FROM_WORKERS = copies("upload_pageable", 64 * MIB, 10 * MS, flags=PROBED | FAULTED)
DOWN = copies("download_pageable", 64 * MIB, 6 * MS)
SMALL_UP = copies("upload_pageable", 4096, 9 * US, 5000)
SMALL_DOWN = copies("download_pageable", 4096, 10 * US, 1000)
BLOCKING, READS = stalls("upload_pinned", MIB), stalls("download_pinned", 4)


@pytest.fixture
def advise(cli):
    """The program after the printed lines are pasted, the first finding, and all that was said."""

    def run(marked, *makers, inner=(), columns=True):
        marked, stacks = HEAD + marked, {}
        while "$" in marked:
            before = marked.partition("$")[0]
            line, column = before.count("\n") + 1, len(before.rpartition("\n")[2].encode())
            frames = [f"/site-packages/{frame}".split(":") for frame in inner]
            stacks[len(stacks)] = {
                "python": [*([file, 1, name] for file, name in frames), ["app.py", line, "main"]],
                "ends": [*[[1, 1]] * len(frames), [line, column]] if columns else [],
                "native": [["/lib/libtorch_cuda.so", 1]],
            }
            marked = marked.replace("$", "", 1)
        process = Process(stacks)
        for number in stacks:
            makers[number % len(makers)](process, number)
        write_folder(process, sources={"app.py": marked})
        printed = cli("profile", "--load=kept", "--baseline=rows.json", "--json=found.json").err
        text = pasted(printed, "app.py", marked)
        assert text.startswith(IMPORT) == ("ab." in text and "allocbench" not in marked)
        finding = json.loads(Path("found.json").read_text())["findings"][0]
        return text.removeprefix(IMPORT).replace(HEAD, ""), finding, " ".join(printed.split())

    return run


@pytest.mark.parametrize(
    ("maker", "old", "new"),
    [
        (UP, "y = x.cuda()$  # up", "y = ab.to_device(x)  # up"),
        (UP, "x.cuda(1)$", "ab.to_device(x, 1)"),
        (UP, "x.cuda(device=rank)$", "ab.to_device(x, device=rank)"),
        (UP, "x.to('cuda', torch.bfloat16)$", "ab.to_device(x, 'cuda', torch.bfloat16)"),
        (UP, "x.to(dtype=t, device=0)$", "ab.to_device(x, dtype=t, device=0)"),
        (
            UP,
            "x.to(f'cuda:{n}', memory_format=f)$",
            "ab.to_device(x, f'cuda:{n}', memory_format=f)",
        ),
        (
            UP,
            "d = torch.device('cuda', n)\nx, y = x.to(d)$, y.to(d)",
            "d = torch.device('cuda', n)\nx, y = ab.to_device(x, d), y.to(d)",
        ),
        (
            UP,
            "d = torch.device('cuda' if a else 'cpu')\nx.to(d)$",
            "d = torch.device('cuda' if a else 'cpu')\nab.to_device(x, d)",
        ),
        (UP, "x.half().cuda()$.float()", "ab.to_device(x.half()).float()"),
        (UP, "f('é', (a + b).cuda()$)", "f('é', ab.to_device((a + b)))"),
        (UP, "def f():\n\treturn(a).cuda()$", "def f():\n\treturn ab.to_device((a))"),
        (UP, "f(\n    x.cuda()$,\n)", "f(\n    ab.to_device(x),\n)"),
        (DOWN, "y.detach().cpu()$.numpy()", "ab.to_host(y.detach()).numpy()"),
        (DOWN, 'y.to("cpu")$', "ab.to_host(y)"),
    ],
)
def test_a_line_keeps_its_type_device_and_layout(advise, maker, old, new):
    assert advise(old, maker)[0] == new


@pytest.mark.parametrize(
    ("maker", "line"),
    [
        (UP, "x.to(other)$"),  # a tensor's type would come with its device
        (UP, "def f(x, on_gpu):\n    x.to(on_gpu)$"),
        (UP, "x.to(self.device)$"),
        (UP, "x.to(device=y.device)$"),
        (UP, "device = 'cuda' if fast else 'meta'\nx.to(device)$"),
        (UP, "device = 'cuda'\nx.to(device)$\ndevice = torch.half"),
        (UP, "device = 'cuda'\nfor device in both:\n    x.to(device)$"),
        (UP, "device = 'cuda'\ndef move(device):\n    x.to(device)$"),
        (UP, "device = 'cuda'\nfrom settings import *\nx.to(device)$"),
        (UP, "torch.Tensor.cuda(x)$"),
        (UP, "torch.Tensor.to(x, 'cuda')$"),
        (UP, "type(x).to(x, device='cuda')$"),
        (UP, "x.to('cuda', copy=True)$"),
        (UP, "x.to(*where)$"),
        (UP, "x.to('cuda', **options)$"),
        (UP, "x.to('cuda', non_blocking=True)$"),
        (UP, "x.to('cuda', flag)$"),
        (UP, "x.cuda(0, True)$"),
        (UP, "torch.tensor(array, device='cuda')$"),
        (UP, "y.copy_(x)$"),
        (UP, "f'{x.cuda()$}'"),
        (UP, "f('''\n''').cuda()$"),
        (UP, "(x.cuda)()$"),
        (UP, "f('\x1b[2J').cuda()$"),
        (UP, "x.cuda()$ +"),  # not Python, or a newer one
        (DOWN, "y.to(where)$"),
        (DOWN, "y.to('cpu', non_blocking=True)$"),
        (DOWN, "torch.Tensor.cpu(y)$"),
        (DOWN, "y.tolist()$"),
    ],
)
def test_what_is_not_certain_is_said_in_words(advise, maker, line):
    text, finding, printed = advise(line, maker)
    assert (text, finding["cure"]["edits"]) == (line.replace("$", ""), [])
    assert finding["cure"]["words"] in printed
    assert finding["cure"]["words"]


@pytest.mark.parametrize(
    ("maker", "inner", "program", "hazard"),
    [
        (
            READS,
            [],
            "n = 0.0\nfor x in a:\n    n += x.item()$\nprint(n)",
            "refilling a pinned buffer",
        ),
        (BLOCKING, [], LOOP + "    x = x.to('cuda')$", "wait_stream"),
        (frees, EMPTY_CACHE, "torch.cuda.empty_cache()$", "a free waits for the whole GPU"),
        (FROM_WORKERS, LIGHTNING, "trainer.fit(model, DataLoader(data))$", "no longer waits"),
        (SMALL_UP, [], "torch.stack([x.cuda()$ for x in reused()])", "first clone"),
        (SMALL_UP, [], "{k: v.cuda()$ for k, v in reused()}", "first clone"),
        (SMALL_DOWN, [], "torch.stack([x.cpu()$ for x in reused()])", "first clone"),
    ],
)
def test_a_cure_that_drops_a_wait_is_said_in_words_with_its_hazard(
    advise, maker, inner, program, hazard
):
    text, finding, printed = advise(program, maker, inner=inner)
    assert text == program.replace("$", "")
    assert not any(cure["edits"] for cure in (finding["cure"], *finding["other_cures"]))
    assert hazard in printed


@pytest.mark.parametrize(
    ("inner", "maker", "old", "new"),
    [
        (MODULE, UP, "m = Net().to('cuda')$.eval()", "m = ab.to_device(Net(), 'cuda').eval()"),
        (MODULE, SMALL_UP, "m.to(0, dtype=t)$", "ab.to_device(m, 0, dtype=t)"),
        (MODULE, UP, "super().cuda()$", None),
        (MODULE, UP, "torch.nn.Module.cuda(self)$", None),
        ([*MODULE, "lightning/mixin.py:to"], UP, "m.to('cuda')$", None),  # it notes its device
        (["transformers/tokenization.py:to"], UP, "tokens.to('cuda')$", None),
        (["torch/utils/_device.py:__torch_function__"], UP, "x.cuda()$", "ab.to_device(x)"),
    ],
)
def test_the_stack_says_what_was_moved(advise, inner, maker, old, new):
    assert advise(old, maker, inner=inner)[0] == (new or old.replace("$", ""))


@pytest.mark.parametrize(
    ("inner", "maker", "line", "words"),
    [
        (GRAPH, UP, "g.to('cuda')$", "graph.apply(to_device)"),
        (["safetensors/torch.py:load_file"], FROM_WORKERS, "read(p, 0)$", "load(path, device)"),
        (["safetensors/torch.py:load_file"], BLOCKING, "read(p, 0)$", "load(path, device)"),
        (["safetensors/torch.py:save_file"], DOWN, "write(w, p)$", "save(tensors, path, metadata)"),
        ([], UP, "table[rows].cuda()$", "gather(table, index, device)"),
        ([], UP, "torch.stack(items).cuda()$", "stack(tensors, device)"),
    ],
)
def test_the_function_that_suits_the_call_is_named(advise, inner, maker, line, words):
    assert words in advise(line, maker, inner=inner)[1]["cure"]["words"]


def test_a_loaders_batches_may_also_be_pinned_by_the_loader(advise):
    text, finding, _ = advise(LOOP + "    x.cuda()$", FROM_WORKERS)
    assert text == LOOP + "    ab.to_device(x)"
    [other] = finding["other_cures"]
    assert (other["name"], other["edits"]) == ("PyTorch's pin_memory=True", [])


def round_trips(trips, tensors, size_back=64 * MIB):
    """The first `$` downloads some tensors, and the second uploads as many."""

    def make(process, _):
        for _ in range(trips):
            copies("download_pageable", 64 * MIB, 6 * MS, tensors)(process, 0)
            copies("upload_pageable", size_back, 10 * MS, tensors)(process, 1)

    return make, lambda *_: None


@pytest.mark.parametrize(
    ("inner", "makers", "offloads"),
    [
        (MODULE, round_trips(10, 8), True),
        (MODULE, round_trips(80, 1), True),
        ([], round_trips(10, 8), True),
        ([], round_trips(80, 1), False),  # an input and its result
        (MODULE, round_trips(1, 80), False),
        (MODULE, round_trips(10, 8, size_back=32 * MIB), False),
    ],
)
def test_non_blocking_is_named_first_for_what_is_offloaded(advise, inner, makers, offloads):
    program = "m.cpu()$\nm.cuda()$"
    text, _, printed = advise(program, *makers, inner=inner)
    up, down = json.loads(Path("found.json").read_text())["findings"]
    for finding in (up, down):
        assert (finding["cure"]["name"] == "PyTorch's non_blocking=True") == offloads
    if offloads:
        assert text == program.replace("$", "")
        assert "call torch.cuda.synchronize() before" in printed
        assert up["other_cures"][0]["code"] == "ab.to_device(m)"
        assert up["predicted_cure_ns"] == down["predicted_cure_ns"] == 80 * MS  # the pinned rows
        assert up["predicted_saving_ns"]["high"] == pytest.approx(80 * (10 - 1) * MS, rel=0.01)


def test_two_findings_on_one_line_print_the_same_line(advise):
    text, _, printed = advise("y = f(x.cuda()$).cpu()$", UP, DOWN)
    assert text == "y = ab.to_host(f(ab.to_device(x)))"
    assert printed.count(text) == 2
    assert advise("x.cuda()$.cpu()$", UP, DOWN)[0] == "ab.to_host(ab.to_device(x))"


def test_the_files_own_names_are_respected(advise):
    imported = "import allocbench.torch as fast\n"
    assert advise(f"{imported}x.cuda()$", UP)[0] == f"{imported}fast.to_device(x)"
    text = advise("ab = x.cuda()$", UP)[0]
    assert text == "import allocbench.torch as allocbench_torch\nab = allocbench_torch.to_device(x)"


def test_without_columns_only_a_lone_call_is_rewritten(advise):
    assert advise("y = x.cuda()$", UP, columns=False)[0] == "y = ab.to_device(x)"
    assert advise("f(x.cuda())$", UP, columns=False)[1]["cure"]["edits"] == []


def test_a_file_is_read_as_python_reads_it_unless_it_has_changed(tmp_path):
    files = {
        "latin": "# coding: latin-1\r\nx = 'é'\r\n".encode("latin-1"),
        "marked": "\ufeffx = 'é'\n".encode(),
        "binary": b"\xff\xfe\x00",
        "edited": b"x = 1\n",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    os.utime(tmp_path / "edited", (0, time.time() + 100))
    texts = read_sources([*map(str, tmp_path.iterdir()), "<string>"], time.time() + 10)
    found = {Path(file).name: text for file, text in texts.items()}
    assert found == {"latin": "# coding: latin-1\nx = 'é'\n", "marked": "x = 'é'\n"}
