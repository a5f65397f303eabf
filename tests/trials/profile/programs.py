"""PyTorch programs with one fault each, which take turns as those of programs.cu do.

Usage: programs.py NAME SCRATCH_FOLDER. Each loads its kernels first, which no cure speeds up.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch


def cures():
    import allocbench.torch

    return allocbench.torch


def torch_uploads():
    batches = [torch.ones(64, 3, 224, 224) for _ in range(12)]
    torch.ones_like(batches[0], device="cuda").square().mean().item()

    def run(cured):
        for batch in batches:
            x = cures().to_device(batch) if cured else batch.cuda()
            x.square().mean().item()

    return run


def torch_downloads():
    x = torch.ones(64, 3, 224, 224, device="cuda")
    x.square()

    def run(cured):
        for _ in range(4):
            y = x.square()
            y = cures().to_host(y) if cured else y.cpu()

    return run


def torch_items():
    x = torch.arange(2000.0, device="cuda")
    x.square()

    def run(cured):
        for _ in range(3):
            y = x.square()
            values = y.tolist() if cured else y
            sum(float(values[i]) for i in range(len(x)))

    return run


def torch_small_uploads():
    tensors = [torch.ones(256) for _ in range(1000)]
    torch.stack([tensor.cuda() for tensor in tensors]).sum().item()

    def run(cured):
        for _ in range(4):
            rows = torch.stack(tensors if cured else [tensor.cuda() for tensor in tensors])
            rows.cuda().sum().item()

    return run


def torch_empty_cache():
    torch.ones(8, device="cuda").square().sum().item()

    def run(cured):
        for _ in range(100):
            torch.ones(8 << 20, device="cuda").square().sum().item()
            if not cured:
                torch.cuda.empty_cache()

    return run


def torch_hidden():
    """GPU-bound: the next batch goes up on a side stream, behind the matrix products."""
    batch, side = torch.ones(64, 3, 224, 224), torch.cuda.Stream()
    weights = torch.zeros(8192, 8192, device="cuda")
    weights @ weights

    def run(cured):
        for _ in range(5):
            weights @ weights
            with torch.cuda.stream(side):
                cures().to_device(batch) if cured else batch.cuda()
            torch.cuda.synchronize()

    return run


def torch_training():
    """Host-bound, and with nothing to cure: it is here for the slowdown."""
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(32, 64), torch.randn(32, 64)

    def run(_cured):
        for _ in range(5):
            loss = torch.nn.functional.mse_loss(model(inputs.cuda()), targets.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()

    run(False)
    return run


def transformers_model():
    """Loads a Llama of about 1 GB with random weights, and generates from it."""
    from transformers import LlamaConfig, LlamaForCausalLM

    folder = Path(sys.argv[2], "model")
    prompt = torch.ones(1, 8, dtype=torch.long, device="cuda")
    config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=8)
    with torch.device("cuda"):
        original = LlamaForCausalLM(config).bfloat16()
    original.generate(prompt, max_new_tokens=4)
    with suppress(FileExistsError):  # the other process is saving it
        folder.mkdir()
        original.save_pretrained(folder)

    def run(cured):
        model = LlamaForCausalLM.from_pretrained(folder)
        if cured:
            weights = cures().load(folder / "model.safetensors", device="cuda")
            model.load_state_dict(weights, assign=True)
        model.to("cuda")
        model.generate(prompt, max_new_tokens=4)

    return run


if __name__ == "__main__":
    one_round = globals()[sys.argv[1]]()
    torch.cuda.synchronize()
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        if cured := line == "cured\n":
            cures()  # importing is not timed
        start = time.perf_counter()
        one_round(cured)
        torch.cuda.synchronize()
        print(time.perf_counter() - start, flush=True)
