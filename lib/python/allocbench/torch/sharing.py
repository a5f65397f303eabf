"""Sends the pool's tensors to other processes, with no copy, as torch.multiprocessing does.

CUDA's IPC handles cover only memory from cudaMalloc. A mapped chunk is shared by a file descriptor,
which can pass only through a socket. So a message carries a `_Handle` where PyTorch's would be, and
the receiver fetches the descriptors from a thread of the sender. The rest is PyTorch's: the event
that orders the two, and the counter that keeps the block until every receiver has let go.
"""

import contextlib
import functools
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import astuple, dataclass
from multiprocessing import AuthenticationError, reduction
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import torch

from allocbench._support.native import native
from allocbench._support.text import notice

_share_by_pytorch = torch.UntypedStorage._share_cuda_
_open_by_pytorch = torch.UntypedStorage._new_shared_cuda
_WAITING_RECEIVERS = 128


def install() -> None:
    """Lets this process send and receive the pool's storages. Others go PyTorch's way."""
    torch.UntypedStorage._share_cuda_ = _share
    torch.UntypedStorage._new_shared_cuda = staticmethod(_open)


@dataclass(frozen=True)
class _Handle:
    socket: str
    key: bytes
    address: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_handle, astuple(self)


def _unpickle_handle(socket: str, key: bytes, address: int) -> _Handle:
    install()  # A receiver need not have heard of allocbench.
    return _Handle(socket, key, address)


def _share(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    device, handle, *rest = _share_by_pytorch(storage)
    if handle == b"":  # The allocator's answer for mapped chunks.
        handle = _Handle(*_start_server(), storage.data_ptr())
    return (device, handle, *rest)


@functools.cache
def _start_server() -> tuple[str, bytes]:
    """The socket has no file, so it lasts as long as the process. It admits only the key."""
    socket, key = f"\0allocbench-{secrets.token_hex(16)}", secrets.token_bytes(32)
    listener = Listener(socket, backlog=_WAITING_RECEIVERS, authkey=key)
    threading.Thread(target=_serve, args=(listener,), name="allocbench", daemon=True).start()
    return socket, key


def _serve(listener: Listener) -> None:
    while True:
        # A receiver that goes away must not end the service for the others.
        with contextlib.suppress(OSError, EOFError, AuthenticationError), listener.accept() as peer:
            try:
                _send_chunks(peer)
            except RuntimeError as error:
                notice(f"cannot send a tensor: {error}. Try use_pool(map_pages=False)")


def _send_chunks(peer: Connection) -> None:
    chunks = native.chunks_under(*peer.recv())
    peer.send(chunks)
    for address, _ in chunks:
        descriptor = native.export_chunk(address)
        try:
            reduction.send_handle(peer, descriptor, 0)
        finally:
            os.close(descriptor)


def _fetch_chunks(device: int, handle: _Handle, size: int) -> "tuple[native.ImportedChunks, int]":
    """The chunks, and the block's address in them."""
    with Client(handle.socket, authkey=handle.key) as sender:
        sender.send((device, handle.address, size))
        addresses, sizes = zip(*sender.recv(), strict=True)
        chunks = native.ImportedChunks(device, sum(sizes))
        for chunk_size in sizes:
            descriptor = reduction.recv_handle(sender)
            try:
                chunks.append(descriptor, chunk_size)
            finally:
                os.close(descriptor)
    return chunks, chunks.address + handle.address - addresses[0]


class _ReceivedBlock:
    """Lives as long as the storage that is made of it, and then tells the sender."""

    def __init__(self, device: int, handle: _Handle, size: int, release: Callable[[], object]):
        self._release = release
        self._chunks: native.ImportedChunks | None = None
        try:
            self._chunks, address = _fetch_chunks(device, handle, size)
        except (ConnectionError, EOFError) as error:
            raise RuntimeError(
                "the process that sent this CUDA tensor has ended, or could not share it: it must "
                "live as long as its tensors are in use"
            ) from error
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }

    def __del__(self) -> None:
        if self._chunks is not None:
            self._chunks.unmap()
        self._release()


def _open(device: int, handle: bytes | _Handle, *rest: Any) -> Any:
    if not isinstance(handle, _Handle):
        return _open_by_pytorch(device, handle, *rest)
    size, _, counter, counter_offset, event, has_event = rest
    release = functools.partial(
        torch.UntypedStorage._release_ipc_counter_cuda, counter, counter_offset
    )
    with torch.cuda.device(device):
        block = _ReceivedBlock(device, handle, size, release)
        if has_event:
            torch.cuda.Event.from_ipc_handle(device, event).wait()
        return torch.as_tensor(block, device=torch.device("cuda", device)).untyped_storage()
