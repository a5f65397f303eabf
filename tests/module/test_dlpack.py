import gc
import os

import numpy
import pytest

dlpack = pytest.importorskip("allocbench.dlpack")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

IMAGE = numpy.random.default_rng(1).integers(256, size=(2, 1024, 1024, 3), dtype=numpy.uint8)
LAYOUTS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 3, 1),
    "gaps": lambda x: x[1:, ::3, 5:, :2],
    "backwards": lambda x: x[::-1, :, ::-2],
    "scalar": lambda x: x[1, 2, 3, 1, ...],
    "empty": lambda x: x[:, :0],
}


def through_torch(array):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        return torch.from_dlpack(array).flip(2).cpu().numpy()


def through_cupy(array):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        return cupy.from_dlpack(array)[:, :, ::-1].get()


def through_jax(array):
    jax = pytest.importorskip("jax")
    return numpy.asarray(jax.numpy.flip(jax.numpy.from_dlpack(array), 2))


def through_cvcuda(array):
    cvcuda, torch = pytest.importorskip("cvcuda"), pytest.importorskip("torch")
    stream = cvcuda.Stream()
    flipped = cvcuda.flip(cvcuda.as_tensor(array, "NHWC"), 1, stream=stream)
    stream.sync()
    return torch.as_tensor(flipped.cuda()).cpu().numpy()


@pytest.mark.parametrize("flip", [through_torch, through_cupy, through_jax, through_cvcuda])
def test_each_library_waits_for_an_upload_on_a_busy_stream(busy_stream, flip):
    # Small enough that the upload returns with its stream still busy.
    image = IMAGE[:, :64, :64]
    flip(dlpack.upload(numpy.zeros_like(image)))  # loading its kernels would wait for the GPU
    stream = busy_stream()
    array = dlpack.upload(image, stream=stream.cuda_stream)
    assert not stream.query()
    assert numpy.array_equal(flip(array), image[:, :, ::-1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_goes_up_and_comes_down(gpu, layout):
    cupy = pytest.importorskip("cupy")
    whole = IMAGE.astype(numpy.float32)
    expected = LAYOUTS[layout](whole)
    numpy.testing.assert_array_equal(
        cupy.from_dlpack(dlpack.upload(expected)).get(), expected, strict=True
    )
    there = LAYOUTS[layout](cupy.asarray(whole))
    numpy.testing.assert_array_equal(
        numpy.from_dlpack(dlpack.download(there)), expected, strict=True
    )


def test_a_download_waits_for_its_producer_and_keeps_a_type_that_numpy_lacks(busy_stream):
    import torch

    there = torch.zeros(3, 1 << 20, dtype=torch.bfloat16, device="cuda").add_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy_stream()):
        back = torch.from_dlpack(dlpack.download(there.add_(3).T))
    assert torch.equal(back, torch.full((1 << 20, 3), 3, dtype=torch.bfloat16))


def test_memory_lasts_until_the_consumer_is_done_with_it(busy_stream):
    import torch

    pool = dlpack.pool(0)
    gc.collect()
    live = pool.stats()["live_bytes"]
    tensor = torch.from_dlpack(dlpack.upload(IMAGE))
    result = tensor.clone().zero_()
    torch.cuda.synchronize()
    assert pool.stats()["live_bytes"] == live + IMAGE.nbytes
    with torch.cuda.stream(stream := busy_stream()):
        result.copy_(tensor)
    del tensor
    assert pool.stats()["live_bytes"] == live
    others = [dlpack.upload(numpy.zeros_like(IMAGE)) for _ in range(4)]
    stream.synchronize()
    assert numpy.array_equal(result.cpu().numpy(), IMAGE), others


def test_handing_out_arrays_for_ever_takes_bounded_memory(gpu):
    import torch

    dlpack.pool(0).trim()
    for _ in range(200):
        torch.from_dlpack(dlpack.upload(IMAGE))
    assert dlpack.pool(0).stats()["reserved_bytes"] < 40 * IMAGE.nbytes


@pytest.mark.parametrize("dtype", ["uint8", "complex128"])
def test_elements_of_any_size_go_in_any_number_of_axes(gpu, dtype):
    cupy = pytest.importorskip("cupy")
    whole = IMAGE.ravel()[: 3**11].astype(dtype).reshape((3,) * 11)
    there = cupy.from_dlpack(dlpack.upload(whole.T))
    numpy.testing.assert_array_equal(there.get(), whole.T, strict=True)
    numpy.testing.assert_array_equal(numpy.from_dlpack(dlpack.download(there.T)), whole)


def test_a_host_array_is_exported_in_place_unless_a_copy_is_asked_for():
    values = numpy.arange(6.0).reshape(2, 3)
    array = dlpack.Array(values, values.ctypes.data, dlpack._take(values), (1, 0))
    same = [numpy.from_dlpack(array, device="cpu", copy=copy) for copy in (None, False, True)]
    assert [numpy.shares_memory(each, values) for each in same] == [True, True, False]
    assert all(numpy.array_equal(each, values) for each in same)
    with pytest.raises(BufferError, match="needs a copy"):
        array.__dlpack__(dl_device=(2, 0), copy=False)
    with pytest.raises(BufferError, match="cannot export"):
        array.__dlpack__(dl_device=(4, 0))


def test_a_gpu_array_is_copied_where_its_consumer_asks(gpu):
    import torch

    array = dlpack.upload(IMAGE)
    assert numpy.array_equal(numpy.from_dlpack(array, device="cpu"), IMAGE)
    own = torch.from_dlpack(array.__dlpack__(copy=True, max_version=(1, 0)))
    assert own.data_ptr() != torch.from_dlpack(array).data_ptr()
    assert numpy.array_equal(own.cpu().numpy(), IMAGE)


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="list does not speak DLPack"):
        dlpack.upload([1, 2])
    with pytest.raises(ValueError, match="download needs an array on a GPU"):
        dlpack.download(IMAGE)
    with pytest.raises(TypeError, match="given by its handle"):
        dlpack.upload(IMAGE, device=0, stream="default")
    with pytest.raises(ValueError, match="negative GPU index"):
        dlpack.upload(IMAGE, device=-1)
