#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/cuda/peer.hpp>

namespace allocbench::detail {

/// The driver's calls that make one GPU's memory, and map it where the caller likes. Those that can
/// run out of memory then return nothing, false or zero.
class VirtualMemory {
 public:
  using Handle = CUmemGenericAllocationHandle;

  /// Empty where the driver or the GPU cannot map pages of this size.
  static std::optional<VirtualMemory> on(Device device, std::size_t page) {
    VirtualMemory memory;
    memory.page_bytes_ = page;
    return memory.prepare(device) ? std::optional{memory} : std::nullopt;
  }

  std::uintptr_t reserve(std::size_t bytes) const {
    CUdeviceptr start = 0;
    return had_room(reserve_(&start, bytes, page_bytes_, 0, 0), "cuMemAddressReserve") ? start : 0;
  }
  bool offers_rdma() const noexcept { return offers_rdma_; }
  std::optional<Handle> create(std::size_t bytes, bool for_rdma) const {
    CUmemAllocationProp properties = properties_;
    properties.allocFlags.gpuDirectRDMACapable = for_rdma ? 1 : 0;
    Handle handle{};
    if (!had_room(create_(&handle, bytes, &properties, 0), "cuMemCreate")) return std::nullopt;
    return handle;
  }
  bool map(std::uintptr_t address, std::size_t bytes, Handle handle) const {
    return had_room(map_(address, bytes, 0, handle, 0), "cuMemMap");
  }
  /// For the GPU and its peers. One that is full, or has too many, must not cost the GPU its
  /// memory.
  bool allow_access(std::uintptr_t address, std::size_t bytes) const {
    return set_access_(address, bytes, access_.data(), access_.size()) == CUDA_SUCCESS ||
           had_room(set_access_(address, bytes, access_.data(), 1), "cuMemSetAccess");
  }

  void unmap(std::uintptr_t address, std::size_t bytes) const noexcept {
    warn_if_failed(as_runtime_error(unmap_(address, bytes)), "cuMemUnmap");
  }
  void destroy(Handle handle) const noexcept {
    warn_if_failed(as_runtime_error(release_(handle)), "cuMemRelease");
  }
  void unreserve(std::uintptr_t address, std::size_t bytes) const noexcept {
    warn_if_failed(as_runtime_error(unreserve_(address, bytes)), "cuMemAddressFree");
  }

 private:
  bool prepare(Device device) {
    const auto attribute = ALLOCBENCH_DRIVER_FUNCTION(cuDeviceGetAttribute);
    const auto granularity = ALLOCBENCH_DRIVER_FUNCTION(cuMemGetAllocationGranularity);
    if (!(attribute && granularity && reserve_ && create_ && map_ && set_access_ && unmap_ &&
          release_ && unreserve_))
      return false;
    const auto supports = [&](CUdevice_attribute feature) {
      int value = 0;
      return attribute(&value, feature, device.index()) == CUDA_SUCCESS && value != 0;
    };
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device.index();
    // NCCL and UCX need both to register a buffer.
    offers_rdma_ = supports(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    if (supports(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
      properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

    // cudaDeviceEnablePeerAccess does nothing for mapped pages, and we would not hear of it.
    const CUmemAccessDesc own{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    access_.push_back(own);
    for (int peer = 0; peer < Device::count(); ++peer) {
      if (peer != device.index() && PeerAccess::possible(Device::cuda(peer), device))
        access_.emplace_back(own).location.id = peer;
    }
    std::size_t least = 0;
    return granularity(&least, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
           least != 0 && page_bytes_ % least == 0;
  }

  static bool had_room(CUresult result, const char* call) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(as_runtime_error(result), call);
    return true;
  }

  decltype(cuMemAddressReserve)* reserve_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemAddressReserve);
  decltype(cuMemCreate)* create_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemCreate);
  decltype(cuMemMap)* map_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemMap);
  decltype(cuMemSetAccess)* set_access_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemSetAccess);
  decltype(cuMemUnmap)* unmap_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemUnmap);
  decltype(cuMemRelease)* release_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemRelease);
  decltype(cuMemAddressFree)* unreserve_ = ALLOCBENCH_DRIVER_FUNCTION(cuMemAddressFree);
  std::size_t page_bytes_ = 0;
  bool offers_rdma_ = false;
  CUmemAllocationProp properties_{};
  std::vector<CUmemAccessDesc> access_;
};

}  // namespace allocbench::detail
