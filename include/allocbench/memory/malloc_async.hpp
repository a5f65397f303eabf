#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include <allocbench/memory/allocator.hpp>

namespace allocbench {

/// CUDA's stream-ordered allocator, on a private pool: the device's default pool is left alone.
class MallocAsync {
 public:
  static constexpr std::uint64_t keep_everything = std::numeric_limits<std::uint64_t>::max();
  /// CUDA's own default: unused memory goes back to the driver at each synchronisation.
  static constexpr std::uint64_t keep_nothing = 0;

  explicit MallocAsync(Device device = Device::cuda(),
                       std::uint64_t release_threshold = keep_everything)
      : device_(device.resolved()) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device_.index();
    cudaMemPool_t pool = nullptr;
    check(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
    pool_.reset(pool);
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &release_threshold),
          "cudaMemPoolSetAttribute");
  }

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("MallocAsync", bytes, alignment);
    if (bytes == 0) return nullptr;
    const auto guard = stream.or_on(device_).scope();
    void* pointer = nullptr;
    detail::check_allocation(cudaMallocFromPoolAsync(&pointer, bytes, pool_.get(), stream),
                             "cudaMallocAsync", bytes, device_);
    return pointer;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    detail::warn_if_throws("MallocAsync", [&] {
      const auto guard = stream.or_on(device_).scope();
      check(cudaFreeAsync(pointer, stream), "cudaFreeAsync");
    });
  }

  /// Gives back the memory that is unused and known to be idle. It does not wait for any stream.
  void trim() { check(cudaMemPoolTrimTo(pool_.get(), 0), "cudaMemPoolTrimTo"); }

  Device device() const noexcept { return device_; }

  std::size_t reserved_bytes() const {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent, &bytes),
          "cudaMemPoolGetAttribute");
    return bytes;
  }

 private:
  struct Destroy {
    void operator()(cudaMemPool_t pool) const noexcept {
      warn_if_failed(cudaMemPoolDestroy(pool), "cudaMemPoolDestroy");
    }
  };
  Device device_;
  std::unique_ptr<CUmemPoolHandle_st, Destroy> pool_;
};

}  // namespace allocbench
