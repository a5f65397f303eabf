"""Prints PyTorch's times for the creation and copy cases, in ns, to set beside bench_alloc's.

Each is on the total clock, so it includes Python's overhead. It needs the installed package.
"""

import itertools
from collections.abc import Callable

import torch

import allocbench

COPY_BYTES = 256 << 20


def nanoseconds(operation: Callable[[], object]) -> float:
    return allocbench.measure(operation, gated=False, min_time=0.1).time_ns


def time_creation(side: int) -> None:
    shape = (side, side)
    cases: dict[str, Callable[[], object]] = {
        "empty": lambda: torch.empty(shape, device="cuda"),
        "zeros": lambda: torch.zeros(shape, device="cuda"),
        "full": lambda: torch.full(shape, 1.5, device="cuda"),
        "normal": lambda: torch.randn(shape, device="cuda"),
        "upload": lambda: torch.full(shape, 1.5).cuda(),
    }
    for name, operation in cases.items():
        print(f"create/{name}/pytorch/{side}x{side} {nanoseconds(operation):.0f}")


def filled(kind: str) -> torch.Tensor:
    tensor = torch.rand(COPY_BYTES // 4, device="cuda")
    if kind == "device":
        return tensor
    host = tensor.cpu()
    if kind == "pinned":
        return host.pin_memory()
    return host.share_memory_() if kind == "shared" else host


def time_copy(source_kind: str, target_kind: str) -> None:
    source, target = filled(source_kind), filled(target_kind)
    taken = nanoseconds(lambda: target.copy_(source, non_blocking=True))
    print(f"copy/{source_kind}_to_{target_kind}/pytorch/256MiB {taken:.0f}")


def main() -> None:
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    for side in (2048, 8192):
        time_creation(side)
    for kinds in itertools.product(("pageable", "pinned", "shared", "device"), repeat=2):
        if "device" in kinds:
            time_copy(*kinds)


if __name__ == "__main__":
    main()
