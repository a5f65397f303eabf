"""usage: sharing_programs.py PROGRAM default|compact|unmapped. It prints "right", or fails."""

import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import torch
import torch.multiprocessing

MIB = 1 << 20
OPTIONS = {"default": {}, "compact": {"compact": True}, "unmapped": {"map_pages": False}}
spawn = torch.multiprocessing.get_context("spawn")


def use_pool(*_):
    """Only senders call this, so a receiver has not imported allocbench."""
    import allocbench.torch

    allocbench.torch.use_pool(**OPTIONS[sys.argv[2]])


def stitched():
    """In a compact pool, a block that is made of two others' chunks."""
    blocks = [torch.empty(64 * MIB, dtype=torch.uint8, device="cuda") for _ in range(4)]
    del blocks[::2]
    return torch.empty(32 * MIB, dtype=torch.int32, device="cuda"), blocks


def change_and_hold(inbox, outbox):
    small, view, large, empty, sparse = inbox.get()
    outbox.put((small.tolist(), large.sum().item(), empty.shape, sparse.to_dense().tolist()))
    view += 10
    large[-1] = 5
    torch.cuda.synchronize()
    outbox.put(small.tolist())
    inbox.get()
    outbox.put(large.sum().item())
    del small, view, large, sparse
    outbox.put("let go")


def queue():
    use_pool()
    inbox, outbox = spawn.Queue(), spawn.Queue()
    spawn.Process(target=change_and_hold, args=(inbox, outbox), daemon=True).start()
    large, _between = stitched()
    count, small = len(large), torch.arange(4, device="cuda")
    sparse = torch.eye(2, device="cuda").to_sparse()
    torch.cuda._sleep(100_000_000)
    inbox.put((small, small[2:], large.fill_(1), torch.empty(0, device="cuda"), sparse))
    assert outbox.get(timeout=90) == ([0, 1, 2, 3], count, (0,), [[1, 0], [0, 1]])
    assert outbox.get(timeout=90) == small.tolist() == [0, 1, 12, 13]
    assert large[-1] == 5

    del large
    held = torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    torch.zeros(count, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    inbox.put("freed")
    assert outbox.get(timeout=90) == count + 4
    assert outbox.get(timeout=90) == "let go"
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() <= held - 4 * count
    print("right")


def batch_on_gpu(numbers):
    return torch.full((MIB,), numbers[0], device="cuda")


def loader():
    batches = torch.utils.data.DataLoader(
        range(40),
        num_workers=2,
        collate_fn=batch_on_gpu,
        worker_init_fn=use_pool,
        multiprocessing_context=spawn,
        timeout=90,
    )
    assert [batch.unique().item() for batch in batches] == list(range(40))
    print("right")


def double():
    use_pool()
    pickle.load(sys.stdin.buffer).mul_(2)
    torch.cuda.synchronize()


def strangers():
    """Processes that multiprocessing did not start, and that both open one message."""
    use_pool()
    before, sent, after = (torch.full((1000,), value, device="cuda") for value in (1, 3, 5))
    message = bytes(ForkingPickler.dumps(sent))
    for _ in range(2):
        subprocess.run([sys.executable, __file__, "double", "default"], input=message, check=True)
    assert [each.sum().item() for each in (before, sent, after)] == [1000, 12000, 5000]
    print("right")


def check_layer(layer):
    assert layer.weight.requires_grad
    assert layer(torch.ones(3, device="cuda")).tolist() == [6, 6]
    print("right")


def late_child():
    """The child opens its arguments while its parent is already waiting for it at exit."""
    global layer
    use_pool()
    layer = torch.nn.Linear(3, 2, bias=False, device="cuda")
    torch.nn.init.constant_(layer.weight, 2)
    spawn.Process(target=check_layer, args=(layer,)).start()


def send_and_end():
    use_pool()
    sys.stdout.buffer.write(ForkingPickler.dumps(torch.ones(3, device="cuda")))


def ended_sender():
    message = subprocess.check_output([sys.executable, __file__, "send_and_end", "default"])
    try:
        pickle.loads(message)
    except RuntimeError as error:
        print("right" if "has ended" in str(error) else error)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
