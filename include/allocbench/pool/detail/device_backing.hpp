#pragma once

#include <memory>

#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/memory/allocator.hpp>
#include <allocbench/pool/detail/backing.hpp>

namespace allocbench::detail {

/// The driver's virtual memory calls.
struct VirtualMemoryApi {
  decltype(cuMemGetAllocationGranularity)* granularity =
      driver_function<decltype(cuMemGetAllocationGranularity)>("cuMemGetAllocationGranularity");
  decltype(cuMemAddressReserve)* reserve =
      driver_function<decltype(cuMemAddressReserve)>("cuMemAddressReserve");
  decltype(cuMemAddressFree)* unreserve =
      driver_function<decltype(cuMemAddressFree)>("cuMemAddressFree");
  decltype(cuMemCreate)* create = driver_function<decltype(cuMemCreate)>("cuMemCreate");
  decltype(cuMemRelease)* release = driver_function<decltype(cuMemRelease)>("cuMemRelease");
  decltype(cuMemMap)* map = driver_function<decltype(cuMemMap)>("cuMemMap");
  decltype(cuMemUnmap)* unmap = driver_function<decltype(cuMemUnmap)>("cuMemUnmap");
  decltype(cuMemSetAccess)* set_access =
      driver_function<decltype(cuMemSetAccess)>("cuMemSetAccess");

  bool complete() const noexcept {
    return granularity && reserve && unreserve && create && release && map && unmap && set_access;
  }
};

/// A reserved range of device addresses, with pages mapped into it on demand.
class VirtualBacking final : public RangeBacking {
 public:
  /// Null where the driver or the GPU cannot do this.
  static std::unique_ptr<Backing> create(Device device, std::size_t capacity) {
    const VirtualMemoryApi api;
    if (!api.complete()) return nullptr;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device.index();
    std::size_t page = 0;
    if (api.granularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS ||
        page == 0 || page_bytes % page != 0) {
      return nullptr;
    }
    // Trimming leaves gaps, so the range is larger than the memory.
    const std::size_t size = round_up(4 * capacity, page_bytes);
    CUdeviceptr start = 0;
    if (api.reserve(&start, size, page_bytes, 0, 0) != CUDA_SUCCESS) return nullptr;
    return std::make_unique<VirtualBacking>(api, properties, Span{start, size});
  }

  VirtualBacking(const VirtualMemoryApi& api, const CUmemAllocationProp& properties, Span range)
      : RangeBacking(range), api_(api), properties_(properties) {}
  ~VirtualBacking() override {
    RangeBacking::release_within(range());
    warn_if_failed(as_runtime_error(api_.unreserve(range().address, range().size)),
                   "cuMemAddressFree");
  }
  VirtualBacking(const VirtualBacking&) = delete;
  VirtualBacking& operator=(const VirtualBacking&) = delete;

 private:
  bool map(Span piece) override {
    CUmemGenericAllocationHandle memory{};
    CUresult result = api_.create(&memory, piece.size, &properties_, 0);
    if (result == CUDA_SUCCESS) {
      result = api_.map(piece.address, piece.size, 0, memory, 0);
      // From here the mapping alone keeps the memory.
      warn_if_failed(as_runtime_error(api_.release(memory)), "cuMemRelease");
    }
    if (result == CUDA_SUCCESS) {
      const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      result = api_.set_access(piece.address, piece.size, &access, 1);
      if (result != CUDA_SUCCESS) unmap(piece);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(as_runtime_error(result), "mapping device memory");
    return true;
  }

  void unmap(Span piece) noexcept override {
    warn_if_failed(as_runtime_error(api_.unmap(piece.address, piece.size)), "cuMemUnmap");
  }

  VirtualMemoryApi api_;
  CUmemAllocationProp properties_;
};

inline std::unique_ptr<Backing> make_device_backing(Device device, std::size_t capacity,
                                                    bool map_pages) {
  const DeviceGuard guard{device};
  if (map_pages) {
    if (auto backing = VirtualBacking::create(device, capacity)) return backing;
  }
  return std::make_unique<SegmentBacking>(
      [device](std::size_t bytes) -> void* {
        const DeviceGuard current{device};
        void* pointer = nullptr;
        const cudaError_t status = cudaMalloc(&pointer, bytes);
        if (status == cudaErrorMemoryAllocation) {
          cudaGetLastError();
          return nullptr;
        }
        check(status, "cudaMalloc");
        return pointer;
      },
      [](void* pointer) {
        const RelaxedCapture relaxed;
        warn_if_failed(cudaFree(pointer), "cudaFree");
      });
}

}  // namespace allocbench::detail
