#pragma once

#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <allocbench/cuda/detail/virtual_memory.hpp>
#include <allocbench/memory/whole_gpu.hpp>
#include <allocbench/pool/detail/backing.hpp>
#include <allocbench/pool/detail/captures.hpp>

#include "addresses.hpp"

// The driver's side of sending a pool's mapped chunks to another process: see torch/sharing.py.

namespace allocbench::python {

/// The address and size of each chunk under a block. It leaves the GPU current in this thread.
inline std::vector<std::pair<Address, std::size_t>> chunks_under(int gpu, Address block,
                                                                 std::size_t size) {
  static const auto range_of = ALLOCBENCH_DRIVER_FUNCTION(cuMemGetAddressRange);
  Device::cuda(gpu).make_current();
  std::vector<std::pair<Address, std::size_t>> chunks;
  for (Address next = block; next < block + size;) {
    CUdeviceptr start = 0;
    std::size_t bytes = 0;
    check(detail::as_runtime_error(range_of(&start, &bytes, next)), "cuMemGetAddressRange");
    chunks.emplace_back(start, bytes);
    next = start + bytes;
  }
  return chunks;
}

/// A new file descriptor for the chunk at this address. The caller closes it.
inline int export_chunk(Address chunk) {
  static const auto retain = ALLOCBENCH_DRIVER_FUNCTION(cuMemRetainAllocationHandle);
  static const auto export_as = ALLOCBENCH_DRIVER_FUNCTION(cuMemExportToShareableHandle);
  static const auto release = ALLOCBENCH_DRIVER_FUNCTION(cuMemRelease);
  const detail::RelaxedCapture relaxed;
  detail::VirtualMemory::Handle handle{};
  check(detail::as_runtime_error(retain(&handle, reinterpret_cast<void*>(chunk))),
        "cuMemRetainAllocationHandle");
  const detail::ScopeExit end{[&] { release(handle); }};
  int descriptor = -1;
  check(detail::as_runtime_error(
            export_as(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)),
        "cuMemExportToShareableHandle");
  return descriptor;
}

/// Another process's chunks, mapped side by side in this one.
class ImportedChunks {
 public:
  /// Reserves addresses for `size` bytes of chunks.
  ImportedChunks(int gpu, std::size_t size)
      : device_(Device::cuda(gpu)),
        memory_(virtual_memory_of(device_)),
        addresses_{memory_.reserve(size), size} {
    require_room(addresses_.address != 0);
  }
  ~ImportedChunks() {
    detail::warn_if_throws("unmapping a received tensor", [this] { unmap(); });
    memory_.unreserve(addresses_.address, addresses_.size);
  }
  ImportedChunks(const ImportedChunks&) = delete;
  ImportedChunks& operator=(const ImportedChunks&) = delete;

  Address address() const noexcept { return addresses_.address; }

  /// Maps the next chunk. The descriptor stays the caller's.
  void append(int descriptor, std::size_t size) {
    static const auto import_from = ALLOCBENCH_DRIVER_FUNCTION(cuMemImportFromShareableHandle);
    const detail::PoolCalls calls{device_};
    check(cudaFree(nullptr), "cudaFree");  // The receiving thread may have no context yet.
    detail::VirtualMemory::Handle handle{};
    check(detail::as_runtime_error(import_from(&handle,
                                               reinterpret_cast<void*>(std::intptr_t{descriptor}),
                                               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)),
          "cuMemImportFromShareableHandle");
    const detail::ScopeExit end{[&, this] { memory_.destroy(handle); }};  // The mapping holds it.
    const Address chunk = address() + mapped_;
    require_room(memory_.map(chunk, size, handle));
    mapped_ += size;
    require_room(memory_.allow_access(chunk, size));
  }

  /// Waits for all that this process has queued on the GPU, as any of it may use the chunks.
  void unmap() {
    if (mapped_ == 0) return;
    detail::wait_for_whole_gpu(device_);
    memory_.unmap(address(), std::exchange(mapped_, 0));
  }

 private:
  static detail::VirtualMemory virtual_memory_of(Device device) {
    auto memory = detail::VirtualMemory::on(device, detail::page_bytes);
    if (!memory) throw std::runtime_error("this GPU cannot map a tensor from another process");
    return *std::move(memory);
  }

  static void require_room(bool had_room) {
    if (!had_room) throw OutOfMemory("no room to map a tensor from another process");
  }

  Device device_;
  detail::VirtualMemory memory_;
  detail::AddressRange addresses_;
  std::size_t mapped_ = 0;
};

inline void bind_shared_chunks(nb::module_& module) {
  module.def("chunks_under", chunks_under);
  module.def("export_chunk", export_chunk);
  nb::class_<ImportedChunks>(module, "ImportedChunks")
      .def(nb::init<int, std::size_t>())
      .def_prop_ro("address", &ImportedChunks::address)
      .def("append", &ImportedChunks::append, WithoutGil{})
      .def("unmap", &ImportedChunks::unmap, WithoutGil{});
}

}  // namespace allocbench::python
