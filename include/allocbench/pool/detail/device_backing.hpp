#pragma once

#include <memory>

#include <allocbench/cuda/detail/virtual_memory.hpp>
#include <allocbench/memory/allocator.hpp>
#include <allocbench/pool/detail/backing.hpp>
#include <allocbench/pool/detail/captures.hpp>

namespace allocbench::detail {

/// A reserved range of device addresses, with pages mapped into it on demand.
class VirtualBacking final : public RangeBacking {
 public:
  VirtualBacking(VirtualMemory memory, AddressRange range)
      : RangeBacking(range), gpu_(std::move(memory)) {}
  ~VirtualBacking() override {
    remove(range());
    gpu_.unreserve(range().address, range().size);
  }

  /// A driver may offer RDMA and then fail pages that are made for it, as under WSL2.
  std::uintptr_t acquire(std::size_t bytes, std::size_t chunk_bytes) override {
    const auto attempt = [&, this](bool for_rdma) {
      for_rdma_ = for_rdma;
      return RangeBacking::acquire(bytes, chunk_bytes);
    };
    try {
      const std::uintptr_t address = gpu_.offers_rdma() ? attempt(true) : 0;
      if (address != 0) return address;
    } catch (const CudaError&) {
      return attempt(false);
    }
    return attempt(false);
  }

 private:
  std::uintptr_t reserve(std::size_t bytes) override { return gpu_.reserve(bytes); }
  std::optional<Memory> create(std::size_t bytes) override { return gpu_.create(bytes, for_rdma_); }
  bool map(AddressRange at, Memory memory) override {
    return gpu_.map(at.address, at.size, memory);
  }
  bool allow_access(AddressRange at) override { return gpu_.allow_access(at.address, at.size); }
  void unmap(AddressRange at) noexcept override { gpu_.unmap(at.address, at.size); }
  void destroy(Memory memory) noexcept override { gpu_.destroy(memory); }
  void unreserve(AddressRange at) noexcept override { gpu_.unreserve(at.address, at.size); }

  VirtualMemory gpu_;
  bool for_rdma_ = false;
};

inline std::unique_ptr<Backing> make_malloc_backing(Device device) {
  const auto allocate = [](std::size_t bytes) -> void* {
    void* pointer = nullptr;
    const cudaError_t status = cudaMalloc(&pointer, bytes);
    if (status != cudaErrorMemoryAllocation) check(status, "cudaMalloc");
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess ? pointer : nullptr;
  };
  return std::make_unique<SegmentBacking>(allocate, [device](void* pointer) {
    warn_if_throws("giving a segment back", [&] {
      const PoolCalls calls{device};
      check(cudaFree(pointer), "cudaFree");
    });
  });
}

inline std::unique_ptr<Backing> make_device_backing(Device device, std::size_t capacity,
                                                    bool map_pages) {
  const PoolCalls calls{device};
  const ContextMark context = ContextMark::primary(device.index());
  const auto memory = map_pages ? VirtualMemory::on(device, page_bytes) : std::nullopt;
  // Trimming leaves gaps, so the range is larger than the memory.
  const std::size_t size = round_up(4 * capacity, page_bytes);
  std::unique_ptr<Backing> backing = make_malloc_backing(device);
  if (const std::uintptr_t start = memory ? memory->reserve(size) : 0; start != 0)
    backing = std::make_unique<VirtualBacking>(*memory, AddressRange{start, size});
  backing->context = context;
  // On a GPU that shares the host's memory, the figure leaves out the page cache.
  if (device.attribute(cudaDevAttrIntegrated) == 0)
    backing->free_bytes = [device] { return memory_info(device).free_bytes; };
  return backing;
}

}  // namespace allocbench::detail
