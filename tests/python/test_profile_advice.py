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
        (UP, "x.cuda(1, True)$", "ab.to_device(x, 1, non_blocking=True)"),
        (UP, "x.to('cuda', torch.bfloat16)$", "ab.to_device(x, 'cuda', dtype=torch.bfloat16)"),
        (UP, "x.to(dtype=t, device=where)$", "ab.to_device(x, where, dtype=t)"),
        (
            UP,
            "x.to(self.device, memory_format=f)$",
            "ab.to_device(x, self.device, memory_format=f)",
        ),
        (UP, "x.half().cuda()$", "ab.to_device(x, dtype=torch.float16)"),
        (UP, "x.half().to(gpu, t)$", "ab.to_device(x.half(), gpu, dtype=t)"),
        (UP, "x.cuda()$.half()", "ab.to_device(x).half()"),
        (UP, "f('é', (a + b).cuda()$)", "f('é', ab.to_device(a + b))"),
        (UP, "x, y = x.to(device)$, y.to(device)", "x, y = ab.to_device(x, device), y.to(device)"),
        (
            UP,
            "if a:\n\ty = (x\n\t  .t()\n\t  .cuda()$)",
            "if a:\n\ty = (ab.to_device(x\n\t  .t()))",
        ),
        (UP, "torch.stack(items).to('cuda:1')$", "ab.stack(items, 'cuda:1')"),
        (UP, "torch.stack(items, dim=1).cuda()$", "ab.to_device(torch.stack(items, dim=1))"),
        (UP, "torch.stack(a).to(dev, t)$", "ab.to_device(torch.stack(a), dev, dtype=t)"),
        (UP, "torch.as_tensor(a, device=d)$", "ab.to_device(torch.as_tensor(a), d)"),
        (UP, "batches[i].cuda()$", "ab.to_device(batches[i])"),
        (DOWN, "y.detach().cpu()$.numpy()", "ab.to_host(y.detach()).numpy()"),
        (DOWN, "y.to(torch.device('cpu'), t)$", "ab.to_host(y, dtype=t)"),
        (SMALL_UP, "torch.stack([x.to(dev)$ for x in a])", "torch.stack(list(a)).to(dev)"),
        (SMALL_UP, "[x.cuda()$ for x in a]", "ab.to_device(list(a))"),
        (SMALL_UP, "{k: v.to(dev)$ for k, v in a.items()}", "ab.to_device(dict(a.items()), dev)"),
        (SMALL_DOWN, "torch.stack([x.cpu()$ for x in a])", "torch.stack(list(a)).cpu()"),
    ],
)
def test_a_line_keeps_its_type_device_and_layout(advise, maker, old, new):
    assert advise(old, maker)[0] == new


@pytest.mark.parametrize(
    ("maker", "line"),
    [
        (UP, "x.to(other)$"),  # a tensor's type would come with its device
        (UP, "on_gpu = torch.zeros(1)\nx.to(on_gpu)$"),
        (UP, "x.to(device, copy=True)$"),
        (UP, "x.to(*where)$"),
        (UP, "x.to(device, **options)$"),
        (UP, "torch.tensor(array, device=device)$"),
        (UP, "y.copy_(x)$"),
        (UP, "f'{x.cuda()$}'"),
        (UP, "f('''\n''').cuda()$"),
        (UP, "f('\x1b[2J').cuda()$"),
        (UP, "x.cuda()$ +"),  # not Python, or a newer one
        (DOWN, "y.to(where)$"),
        (DOWN, "y.tolist()$"),
        (SMALL_UP, "[x.to(dev, torch.half)$ for x in a]"),  # a list's whole numbers would stay
        (SMALL_UP, "[x.cuda()$ for x in a if x.numel()]"),
        (SMALL_UP, "[x.cuda()$ for x, _ in a]"),
        (SMALL_UP, "[x.to(x.gpu)$ for x in a]"),
        (SMALL_UP, "{v: k.cuda()$ for k, v in a}"),
        (BLOCKING, "for i in r:\n    buffer.cuda()$\n    buffer.zero_()"),
        (BLOCKING, LOOP + "    x.cuda()$\n    x.zero_()"),
        (BLOCKING, LOOP + "    x.to(device, dtype=torch.half)$"),
        (READS, "n = 0\nfor x in a:\n    n += x.item()$"),  # it would become a float
        (READS, "n = 0.0\nfor x in a:\n    n += x.item()$\n    print(n)"),
        (READS, "for x in a:\n    print(x.item()$)"),
    ],
)
def test_what_is_not_certain_is_said_in_words(advise, maker, line):
    text, finding, printed = advise(line, maker)
    assert (text, finding["cure"]["edits"]) == (line.replace("$", ""), [])
    assert finding["cure"]["words"] in printed
    assert finding["cure"]["words"]


@pytest.mark.parametrize(
    ("inner", "maker", "old", "new"),
    [
        (MODULE, UP, "m = Net().to(device)$.eval()", "m = ab.to_device(Net(), device).eval()"),
        (MODULE, SMALL_UP, "m.to('cuda', t)$", "ab.to_device(m, 'cuda', dtype=t)"),
        (MODULE, UP, "super().to(device)$", None),
        ([*MODULE, "lightning/mixin.py:to"], UP, "m.to(device)$", None),  # it notes its device
        (["transformers/tokenization.py:to"], UP, "tokens.to(device)$", None),
        (GRAPH, UP, "g.to(device)$", "g.apply(lambda each: ab.to_device(each, device))"),
        (GRAPH, UP, "g.to(device, 'x')$", None),
        (["torch/utils/_device.py:__torch_function__"], UP, "x.cuda()$", "ab.to_device(x)"),
        (
            ["safetensors/torch.py:load_file"],
            FROM_WORKERS,
            "from safetensors.torch import load_file as read\nw = read(name, 'cuda:1')$",
            "from safetensors.torch import load_file as read\nw = ab.load(name, device='cuda:1')",
        ),
        (
            ["safetensors/torch.py:save_file"],
            DOWN,
            "import safetensors.torch\nsafetensors.torch.save_file(w, filename=p, metadata=m)$",
            "import safetensors.torch\nab.save(w, p, metadata=m)",
        ),
        (
            ["torch/cuda/memory.py:empty_cache"],
            frees,
            "if a: torch.cuda.empty_cache()$",
            "if a: pass",
        ),
    ],
)
def test_the_stack_says_what_was_moved(advise, inner, maker, old, new):
    assert advise(old, maker, inner=inner)[0] == (new or old.replace("$", ""))


@pytest.mark.parametrize(
    "program",
    [
        LOOP + "    x, y = x.to(device)$, y.to(device)",
        "from tqdm import tqdm\nloader = DataLoader(data, num_workers=4)\n"
        "for i, batch in enumerate(tqdm(loader)):\n    x, y = batch\n    x = x.cuda()$",
        "def train(batches):\n    for batch in batches:\n"
        "        batch = {k: v.cuda()$ for k, v in batch.items()}\n"
        "def main():\n    loader = DataLoader(data, num_workers=4)\n    train(loader)",
        "def make():\n    return DataLoader(\n        data,\n        num_workers=4,  # so\n    )\n"
        "batches = iter(make())\nnext(batches)['image'].cuda()$",
    ],
)
def test_a_loaders_batches_are_pinned_by_the_loader(advise, program):
    text, finding, printed = advise(program, FROM_WORKERS)
    assert text == program.replace("$", "").replace("workers=4", "workers=4, pin_memory=True")
    assert finding["other_cures"][0]["name"] == "allocbench.torch.to_device"
    assert finding["predicted_saving_ns"]["low"] == 0
    assert "safetensors" not in printed


@pytest.mark.parametrize(
    "program",
    [
        LOOP.replace(", num_workers=4", "") + "    x.cuda()$",
        LOOP.replace("num_workers=4", "**options") + "    x.cuda()$",
        LOOP + "    x = x * 2\n    x.cuda()$",
        LOOP + "    if y:\n        x = augment(x)\n    x.cuda()$",
        LOOP + "    for _ in y:\n        x.cuda()$\n        x = augment(x)",
        LOOP + "    x.to(device, torch.half)$",
    ],
)
def test_a_batch_that_pinning_would_not_help_goes_through_ours(advise, program):
    text = advise(program, FROM_WORKERS)[0]
    assert "ab.to_device(x" in text
    assert "pin_memory" not in text


def test_a_trainers_batches_are_pinned_by_its_loader(advise):
    program = "loader = DataLoader(data, (8), pin_memory=False)\ntrainer.fit(model, loader)$"
    assert "(8), pin_memory=True)" in advise(program, FROM_WORKERS, inner=LIGHTNING)[0]
    program = program.replace(", pin_memory=False", "")
    assert "(8), pin_memory=True)" in advise(program, FROM_WORKERS, inner=LIGHTNING)[0]
    words = advise("trainer.fit(model, module)$", FROM_WORKERS, inner=LIGHTNING)[1]["cure"]["words"]
    assert "pin_memory=True" in words


@pytest.mark.parametrize(
    ("index", "gathers"),
    [
        ("i = torch.randint(9, (4,))\nif a:", True),
        ("order = torch.randperm(9)\ni = order[:4]\nif a:", True),
        ("for i in torch.randperm(9).split(4):", True),
        ("for i in torch.randperm(9):", False),
        ("i = torch.rand(9) > 0.5\nif a:", False),
        ("i = torch.randperm(9, device='cuda')\nif a:", False),
    ],
)
def test_rows_are_gathered_only_by_row_numbers(advise, index, gathers):
    text, finding, printed = advise(f"t = torch.randn(9, 9)\n{index}\n    t[i].cuda()$", UP)
    assert text.endswith("ab.gather(t, i)" if gathers else "ab.to_device(t[i])")
    assert "gather" in printed
    assert ("host's work before each copy" in str(finding["range_because"])) == gathers


def test_pinned_batches_need_not_block(advise):
    program = LOOP + "    x = x.to(device)$\n    y = y.cuda()$\n    x.zero_()"
    new = "x.to(device, non_blocking=True)\n    y = y.cuda(non_blocking=True)\n"
    assert new in advise(program, BLOCKING)[0]


def test_weights_that_safetensors_pinned_itself_are_loaded_by_ours(advise):
    head, inner = "from safetensors.torch import load_file\n", ["safetensors/torch.py:load_file"]
    text = advise(head + "load_file(name, 'cuda')$", BLOCKING, inner=inner)[0]
    assert text == head + "ab.load(name, device='cuda')"
    printed = advise(head + "load_file(*arguments)$", BLOCKING, inner=inner)[2]
    assert ("load(path, device)" in printed, "non_blocking" in printed) == (True, False)


def test_a_sum_stays_on_the_gpu_until_it_is_read(advise):
    program = "n = 0.0\nfor x in a:\n    n += (x * 2).item()$\nprint(n / 3)"
    new = "n = 0.0\nfor x in a:\n    n += (x * 2).detach().double()\nprint(float(n) / 3)"
    assert advise(program, READS)[0] == new


def test_two_findings_on_one_line_print_the_same_line(advise):
    text, _, printed = advise("y = f(x.cuda()$).cpu()$", UP, DOWN)
    assert text == "y = ab.to_host(f(ab.to_device(x)))"
    assert printed.count(text) == 2


def test_the_files_own_names_are_respected(advise):
    imported = "from allocbench import torch as fast\n"
    assert advise(f"{imported}x.cuda()$", UP)[0] == f"{imported}fast.to_device(x)"
    text = advise("ab = x.cuda()$", UP)[0]
    assert text == "import allocbench.torch as allocbench_torch\nab = allocbench_torch.to_device(x)"


def test_without_columns_only_a_lone_call_is_rewritten(advise):
    assert advise("f(x.cuda()$)", UP, columns=False)[0] == "f(ab.to_device(x))"
    assert advise("f(x.cuda()$, y.cuda())", UP, columns=False)[1]["cure"]["edits"] == []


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
