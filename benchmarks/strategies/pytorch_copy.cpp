#include <memory>
#include <stdexcept>
#include <string>

#include <dlfcn.h>

#define USE_CUDA
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <allocbench/bench/row.hpp>

#include "layout_peers.hpp"

namespace allocbench::built_in {
namespace {

/// From PyTorch's C interface. Its kernels take a second to load, so only these rows load them.
template <class Function>
Function* torch_function(const std::string& name) {
  static void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY);
  void* address = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
  if (address == nullptr) throw CannotRun("cannot load " + name + " from libtorch_cuda.so");
  return reinterpret_cast<Function*>(address);
}
#define ALLOCBENCH_TORCH(name) torch_function<decltype(name)>(#name)

void check_torch(AOTITorchError status) {
  if (status != AOTI_TORCH_SUCCESS) throw std::runtime_error("PyTorch refused the copy");
}

std::shared_ptr<AtenTensorOpaque> torch_view(const void* data, const Shape& shape,
                                             const Strides& strides, ElementType type,
                                             Device device) {
  AtenTensorHandle tensor = nullptr;
  check_torch(ALLOCBENCH_TORCH(aoti_torch_create_tensor_from_blob)(
      const_cast<void*>(data), static_cast<std::int64_t>(shape.rank()),
      detail::extents_of(shape).data(), strides.data(), 0,
      torch_function<std::int32_t()>("aoti_torch_dtype_" + std::string{name(type)})(),
      ALLOCBENCH_TORCH(aoti_torch_device_type_cuda)(), device.index(), &tensor));
  return {tensor, ALLOCBENCH_TORCH(aoti_torch_delete_tensor_object)};
}

}  // namespace

std::function<void()> pytorch_copy(const ViewCopy& copy, StreamRef stream) {
  const Shape& shape = copy.from.shape;
  const Device device = stream.device();
  return [to = torch_view(copy.to, shape, dense_strides(shape), copy.to_type, device),
          from = torch_view(copy.from.data, shape, copy.from.strides, copy.from_type, device),
          enter = ALLOCBENCH_TORCH(aoti_torch_create_cuda_stream_guard),
          leave = ALLOCBENCH_TORCH(aoti_torch_delete_cuda_stream_guard),
          copy_into = ALLOCBENCH_TORCH(aoti_torch_copy_), stream, device] {
    CUDAStreamGuardHandle guard = nullptr;
    check_torch(enter(stream.get(), device.index(), &guard));
    const AOTITorchError status = copy_into(to.get(), from.get(), /*non_blocking=*/1);
    check_torch(leave(guard));
    check_torch(status);
  };
}

}  // namespace allocbench::built_in
