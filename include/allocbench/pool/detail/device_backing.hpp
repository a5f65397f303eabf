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

/// Nothing on a GPU that shares the host's memory, where the figure leaves out the page cache.
inline std::optional<std::size_t> free_bytes_on(Device device) {
  int integrated = 0;
  check(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, device.index()),
        "cudaDeviceGetAttribute");
  return integrated != 0 ? std::nullopt : std::optional{memory_info(device).free_bytes};
}

/// A reserved range of device addresses, with pages mapped into it on demand.
class VirtualBacking final : public RangeBacking {
 public:
  /// Null where the driver or the GPU cannot do this.
  static std::unique_ptr<Backing> make(Device device, std::size_t capacity) {
    const VirtualMemoryApi api{};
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
    remove(range());
    VirtualBacking::unreserve(range());
  }
  VirtualBacking(const VirtualBacking&) = delete;
  VirtualBacking& operator=(const VirtualBacking&) = delete;

  std::optional<std::size_t> free_bytes() const override {
    return free_bytes_on(Device::cuda(properties_.location.id));
  }

 private:
  static bool had_room(CUresult result, const char* call) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(as_runtime_error(result), call);
    return true;
  }

  std::optional<Memory> create(std::size_t bytes) override {
    CUmemGenericAllocationHandle memory{};
    if (!had_room(api_.create(&memory, bytes, &properties_, 0), "cuMemCreate")) return std::nullopt;
    return memory;
  }

  bool map(Span at, Memory memory) override {
    if (!had_room(api_.map(at.address, at.size, 0, memory, 0), "cuMemMap")) return false;
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult result = api_.set_access(at.address, at.size, &access, 1);
    if (result != CUDA_SUCCESS) unmap(at);
    return had_room(result, "cuMemSetAccess");
  }

  std::uintptr_t reserve(std::size_t bytes) override {
    CUdeviceptr start = 0;
    return had_room(api_.reserve(&start, bytes, page_bytes, 0, 0), "cuMemAddressReserve") ? start
                                                                                          : 0;
  }

  void destroy(Memory memory) noexcept override {
    warn_if_failed(as_runtime_error(api_.release(memory)), "cuMemRelease");
  }
  void unmap(Span mappings) noexcept override {
    warn_if_failed(as_runtime_error(api_.unmap(mappings.address, mappings.size)), "cuMemUnmap");
  }
  void unreserve(Span addresses) noexcept override {
    warn_if_failed(as_runtime_error(api_.unreserve(addresses.address, addresses.size)),
                   "cuMemAddressFree");
  }

  VirtualMemoryApi api_;
  CUmemAllocationProp properties_;
};

/// Segments from cudaMalloc.
class MallocBacking final : public SegmentBacking {
 public:
  explicit MallocBacking(Device device)
      : SegmentBacking([device](std::size_t bytes) { return allocate(device, bytes); }, free),
        device_(device) {}

  std::optional<std::size_t> free_bytes() const override { return free_bytes_on(device_); }

 private:
  static void* allocate(Device device, std::size_t bytes) {
    const DeviceGuard current{device};
    void* pointer = nullptr;
    const cudaError_t status = cudaMalloc(&pointer, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "cudaMalloc");
    return pointer;
  }

  static void free(void* pointer) {
    const RelaxedCapture relaxed;
    warn_if_failed(cudaFree(pointer), "cudaFree");
  }

  Device device_;
};

inline std::unique_ptr<Backing> make_device_backing(Device device, std::size_t capacity,
                                                    bool map_pages) {
  const DeviceGuard guard{device};
  if (map_pages) {
    if (auto backing = VirtualBacking::make(device, capacity)) return backing;
  }
  return std::make_unique<MallocBacking>(device);
}

}  // namespace allocbench::detail
