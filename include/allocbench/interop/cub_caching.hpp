#pragma once

#include <atomic>
#include <mutex>

#include <cub/util_allocator.cuh>
#include <cub/version.cuh>

#include <allocbench/memory/allocator.hpp>

namespace allocbench {

/// CUB's caching allocator, with power-of-two bins from 256 bytes to 2 GiB and no cap on the
/// cache. (Its defaults cache nothing above 2 MiB.)
///
/// CUB tells streams apart by handle, so finish a stream's work before destroying it, and do not
/// use cudaStreamPerThread from several threads.
class CubCaching {
 public:
  explicit CubCaching(Device device = Device::cuda()) : device_(device.resolved()) {}
  ~CubCaching() { warn_if_failed(cache_.FreeAllCached(), "CachingDeviceAllocator::FreeAllCached"); }
  CubCaching(const CubCaching&) = delete;
  CubCaching& operator=(const CubCaching&) = delete;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("CubCaching", bytes, alignment);
    if (bytes == 0) return nullptr;
    void* pointer = nullptr;
    note(stream);
    detail::check_allocation(cache_.DeviceAllocate(device_.index(), &pointer, bytes, stream),
                             "CachingDeviceAllocator::DeviceAllocate", bytes, device_);
    return pointer;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    detail::warn_if_throws("CubCaching", [&, this] {
      note(stream);
      if (several_streams_) retag(pointer, stream);
      // Given a device, CUB switches to it and back even if it is current.
      const DeviceGuard guard{device_};
      check(cache_.DeviceFree(pointer), "CachingDeviceAllocator::DeviceFree");
    });
  }

  Device device() const noexcept { return device_; }

  std::size_t reserved_bytes() {
    const std::lock_guard<std::mutex> lock{mutex()};
    const auto& totals = cache_.cached_bytes[device_.index()];
    return totals.free + totals.live;
  }

 private:
  using Cache = cub::CachingDeviceAllocator;

  std::mutex& mutex() noexcept {
#if CUB_VERSION < 200100  // CUDA 12.0 and 12.1
    return cache_.mutex.mtx;
#else
    return cache_.mutex;
#endif
  }

  void note(cudaStream_t stream) noexcept {
    if (several_streams_ || last_stream_ == stream) return;
    if (last_stream_.exchange(stream) != no_stream()) several_streams_ = true;
  }
  cudaStream_t no_stream() noexcept { return reinterpret_cast<cudaStream_t>(this); }

  /// CUB's free takes no stream: it would guard the block with the allocating one.
  void retag(void* pointer, cudaStream_t stream) {
    const std::lock_guard<std::mutex> lock{mutex()};
    const auto block = cache_.live_blocks.find(Cache::BlockDescriptor{pointer, device_.index()});
    if (block == cache_.live_blocks.end()) return;
    // The set is ordered by device and pointer, so this leaves it sorted.
    const_cast<Cache::BlockDescriptor&>(*block).associated_stream = stream;
  }

  Device device_;
  std::atomic<cudaStream_t> last_stream_{no_stream()};
  std::atomic<bool> several_streams_{false};
  Cache cache_{2, 8, 31, Cache::INVALID_SIZE, /*skip_cleanup=*/true};
};

}  // namespace allocbench
