"""allocbench.torch.copy beside PyTorch and the compilers, as shares of a flat copy's speed.

python3 tests/trials/pytorch_layouts.py [cases] [compilers] [random] [casts] [small]
"""

import itertools
import math
import os
import random
import statistics
import sys

import torch
from torch import bfloat16, float16, float32, float64, int32, int64, uint8

import allocbench.torch
from allocbench._support.native import native

COPIES = {"ours": allocbench.torch.copy, "copy_": torch.Tensor.copy_}
# The layout family's cases: a shape, then axes or a view, then the source's and the result's type.
CASES = {
    "transpose_f32": ((8192, 8192), (1, 0), float32, float32),
    "transpose_bf16": ((16384, 8192), (1, 0), bfloat16, bfloat16),
    "transpose_u8": ((16384, 16384), (1, 0), uint8, uint8),
    "transpose_f64": ((8192, 4096), (1, 0), float64, float64),
    "transpose_odd_bf16": ((50257, 2561), (1, 0), bfloat16, bfloat16),
    "records_to_columns": ((22000000, 3), (1, 0), float32, float32),
    "nchw_to_nhwc": ((128, 256, 56, 56), (0, 2, 3, 1), float16, float16),
    "nhwc_to_nchw": ((128, 56, 56, 256), (0, 3, 1, 2), float16, float16),
    "nchw_to_nhwc_7x7": ((1024, 2048, 7, 7), (0, 2, 3, 1), float16, float16),
    "rgb_to_planes": ((64, 1080, 1280, 3), (0, 3, 1, 2), uint8, uint8),
    "rgb_to_planes_f16": ((512, 224, 224, 3), (0, 3, 1, 2), uint8, float16),
    "split_heads": ((8, 4096, 32, 128), (0, 2, 1, 3), bfloat16, bfloat16),
    "split_heads_64": ((32, 2048, 32, 64), (0, 2, 1, 3), bfloat16, bfloat16),
    "keys_transposed": ((8, 4096, 32, 128), (0, 2, 3, 1), bfloat16, bfloat16),
    "patches": ((512, 3, 14, 16, 14, 16), (0, 2, 4, 3, 5, 1), float32, float32),
    "pixel_shuffle": ((16, 32, 2, 2, 256, 256), (0, 1, 4, 2, 5, 3), float16, float16),
    "rank_6_reversed": ((15, 15, 32, 15, 24, 24), (5, 4, 3, 2, 1, 0), float32, float32),
    "q_of_qkv": ((32768, 3, 4096), lambda x: x[:, 0], bfloat16, bfloat16),
    "crop": ((64, 3, 720, 1280), lambda x: x[..., 3:716, 5:1274], float16, float16),
    "repeat_kv": ((8, 8, 1, 4096, 128), lambda x: x.expand(-1, -1, 4, -1, -1), bfloat16, bfloat16),
    "f32_to_bf16": ((8192, 8192), (0, 1), float32, bfloat16),
    "bf16_to_f32": ((8192, 8192), (0, 1), bfloat16, float32),
    "u8_to_f32": ((8192, 8192), (0, 1), uint8, float32),
    "bf16_to_fp8": ((16384, 8192), (0, 1), bfloat16, torch.float8_e4m3fn),
    "i64_to_i32": ((8192, 4096), (0, 1), int64, int32),
    "transpose_f32_to_bf16": ((8192, 8192), (1, 0), float32, bfloat16),
}
WIDTHS = (uint8, torch.int16, int32, int64)


def gpu_us(call, *arguments):
    read = allocbench.measure(lambda: call(*arguments), clock="device", memory=False, min_time=0)
    return read.device_ns / 1e3


def host_us(call, *arguments):
    options = {"clock": "host", "gated": False, "memory": False, "min_time": 0.003}
    return allocbench.measure(lambda: call(*arguments), **options).host_ns / 1e3


def dense(shape, dtype, offset=0):
    values = torch.randint(0, 100, (math.prod(shape) + offset,), dtype=uint8, device="cuda")
    return values.to(dtype)[offset:].view(shape)


def shares(whole, source, to, copies):
    payload = (min(whole.nbytes, source.nbytes) + to.nbytes) // 2
    limit = gpu_us(torch.Tensor.copy_, dense([payload], uint8), dense([payload], uint8))
    return {name: limit / gpu_us(copy, to, source) for name, copy in copies.items()}


def summarise(title, rows):
    print(title)
    for name in dict.fromkeys(name for row in rows.values() for name in row):
        found = {case: row[name] for case, row in rows.items() if name in row}
        least = min(found, key=found.get)
        print(
            f"  {name}: mean {statistics.mean(found.values()):.3f}, geometric "
            f"{statistics.geometric_mean(found.values()):.3f}, over {len(found)}; "
            f"least {found[least]:.3f} ({least})"
        )
    gains = {case: row["ours"] / row["copy_"] for case, row in rows.items()}
    least = min(gains, key=gains.get)
    print(f"  ours over copy_: least {gains[least]:.3f} ({least})")


def xla_us(whole, axes, dtype):
    """XLA hides its stream, so this is the total clock over a long queue."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    torch.cuda.synchronize()
    source = jax.numpy.from_dlpack(whole)
    copy = jax.jit(
        lambda x: x.transpose(axes).astype(getattr(jax.numpy, str(dtype).removeprefix("torch.")))
    )
    read = allocbench.measure(lambda: copy(source), batch=30, gated=False, min_time=0)
    return read.total_ns / 1e3


def cases(with_compilers=False):
    rows = {}
    for name, (shape, view, source_type, to_type) in CASES.items():
        whole = dense(shape, source_type)
        source = view(whole) if callable(view) else whole.permute(view)
        to = dense(source.shape, to_type)
        copies = dict(COPIES)
        if with_compilers:
            torch.compiler.reset()
            copies["torch.compile"] = torch.compile(lambda a, b: a.copy_(b), dynamic=False)
        rows[name] = row = shares(whole, source, to, copies)
        if with_compilers and not callable(view):
            limit = row["ours"] * gpu_us(COPIES["ours"], to, source)
            row["XLA"] = limit / xla_us(whole, view, to_type)
        print(name, *(f"{peer} {share:.2f}" for peer, share in row.items()))
    summarise("the cases", rows)


def random_permutations():
    """Of 128 MiB, with odd extents. Each side starts 0 to 3 elements into its buffer."""
    draw = random.Random(25)
    rows = {}
    while len(rows) < 200:
        rank, dtype = draw.randint(2, 6), draw.choice(WIDTHS)
        weights = [draw.uniform(0.25, 1.25) for _ in range(rank)]
        elements = (128 << 20) / dtype.itemsize
        shape = [int(elements ** (weight / sum(weights))) | 1 for weight in weights]
        axes = draw.sample(range(rank), rank)
        if axes == sorted(axes):
            continue
        whole = dense(shape, dtype, draw.randrange(4))
        source = whole.permute(axes)
        to = dense(source.shape, dtype, draw.randrange(4))
        rows[dtype, tuple(shape), tuple(axes)] = shares(whole, source, to, COPIES)
    summarise("random permutations", rows)
    for dtype in WIDTHS:
        summarise(f"of {dtype}", {case: row for case, row in rows.items() if case[0] is dtype})


def casts():
    types = [getattr(torch, name) for name in native.ELEMENT_TYPES]
    rows = {}
    for source_type, to_type in itertools.product(types, types):
        source = dense([1 << 26], source_type)
        rows[source_type, to_type] = shares(source, source, dense([1 << 26], to_type), COPIES)
    summarise("flat casts", rows)


def small():
    print("bytes, case: GPU µs, ours and copy_; host µs likewise")
    for size, name in itertools.product(
        (12, 16, 18, 20, 21, 22), ("u8", "f32", "odd", "cast", "flat")
    ):
        source_type = uint8 if name == "u8" else float32
        elements = (1 << size) // source_type.itemsize
        rows = (1 << (elements.bit_length() // 2)) + (name == "odd")
        source = dense((rows, -(-elements // rows)), source_type)
        source = source if name in ("cast", "flat") else source.t()
        to = dense(source.shape, bfloat16 if name == "cast" else source_type)
        times = [gpu_us(copy, to, source) for copy in COPIES.values()]
        times += [host_us(copy, to, source) for copy in COPIES.values()]
        print(1 << size, name, *(f"{each:.2f}" for each in times))


if __name__ == "__main__":
    PARTS = {
        "cases": cases,
        "compilers": lambda: cases(True),
        "random": random_permutations,
        "casts": casts,
        "small": small,
    }
    print(torch.cuda.get_device_name(), torch.__version__)
    for part in sys.argv[1:] or list(PARTS)[1:]:
        PARTS[part]()
