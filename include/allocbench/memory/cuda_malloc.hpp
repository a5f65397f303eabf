#pragma once

#include <allocbench/memory/allocator.hpp>

namespace allocbench {

/// cudaMalloc and cudaFree on the stream's device. Freeing waits for the whole device.
class CudaMalloc {
 public:
  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("CudaMalloc", bytes, alignment);
    if (bytes == 0) return nullptr;
    stream.refuse_capture("cudaMalloc");
    const Device device = stream.device();
    const DeviceGuard guard{device};
    void* pointer = nullptr;
    detail::check_allocation(cudaMalloc(&pointer, bytes), "cudaMalloc", bytes, device);
    return pointer;
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer != nullptr) warn_if_failed(cudaFree(pointer), "cudaFree");
  }
};

}  // namespace allocbench
