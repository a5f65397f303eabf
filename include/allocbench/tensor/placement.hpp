#pragma once

#include <memory>
#include <optional>

#include <allocbench/memory/cuda_malloc.hpp>
#include <allocbench/memory/host.hpp>
#include <allocbench/memory/watcher.hpp>
#include <allocbench/memory/whole_gpu.hpp>

namespace allocbench {

/// The stateless allocator of each kind of memory: CudaMalloc, Pinned, Shared or HugePageable.
inline AllocatorRef plain_allocator(MemoryKind kind) noexcept {
  static HugePageable pageable;
  static Pinned pinned;
  static Shared shared;
  static CudaMalloc device;
  if (kind == MemoryKind::device) return device;
  if (kind == MemoryKind::pinned) return pinned;
  return kind == MemoryKind::shared ? AllocatorRef{shared} : AllocatorRef{pageable};
}

/// Where a tensor is made. Its constructors are the last arguments of `empty` and its relatives.
class Placement {
 public:
  /// From an allocator, in the order of a stream.
  Placement(StreamRef stream, AllocatorRef allocator) : allocator_(allocator) {
    const Device device = stream.or_on(allocator.device()).device();
    if (allocator.device().has_index() && allocator.device() != device) {
      throw std::invalid_argument("the stream is on " + device.name() +
                                  " but the allocator is on " + allocator.device().name() +
                                  ": use a stream of the allocator's device");
    }
    stream_ = stream.or_on(device);
    keep_stream_ = detail::share(stream);
  }
  /// Plain memory of a kind, in the order of a stream.
  Placement(StreamRef stream, MemoryKind kind = MemoryKind::device)
      : Placement(stream, plain_allocator(kind)) {}
  /// Host memory with no stream; or device memory on the current GPU's default stream.
  Placement(MemoryKind kind) : allocator_(plain_allocator(kind)) {
    if (kind == MemoryKind::device) stream_ = StreamRef{nullptr, Device::current()};
  }
  /// Pageable memory for "cpu"; otherwise that GPU's default stream.
  Placement(Device device)
      : Placement(device.is_cpu() ? Placement{MemoryKind::pageable}
                                  : Placement{StreamRef{nullptr, device.resolved()}}) {}

  MemoryKind kind() const noexcept { return allocator_.kind(); }
  Device device() const {
    return stream_ && kind() == MemoryKind::device ? stream_->device() : Device::cpu();
  }
  const std::optional<StreamRef>& stream() const noexcept { return stream_; }

  void* allocate(std::size_t bytes) const {
    void* pointer = allocator_.allocate(stream_or_default(), bytes);
    if (detail::memory_watcher != nullptr && kind() == MemoryKind::device)
      detail::memory_watcher->allocated(pointer, bytes);
    return pointer;
  }
  /// Returns once the CPU may write what `allocate` has given. Throws CaptureError if that would
  /// take a wait for a capturing stream.
  void wait_until_host_ready() const {
    if (allocator_.is_host_ready()) return;
    stream_or_default().refuse_capture("Filling this allocator's pinned memory");
    stream_or_default().synchronize();
  }
  void deallocate(void* pointer, std::size_t bytes) const noexcept {
    if (detail::memory_watcher != nullptr) detail::memory_watcher->freed(pointer);
    allocator_.deallocate(stream_or_default(), pointer, bytes);
  }
  /// Frees memory that any stream of its GPU may still use. If this throws, it is not freed.
  void abandon(void* pointer, std::size_t bytes) const {
    if (detail::memory_watcher != nullptr) detail::memory_watcher->freed(pointer);
    if (allocator_.try_abandon(pointer)) return;
    if (stream_ && is_gpu_reachable(kind())) detail::wait_for_whole_gpu(stream_->device());
    allocator_.deallocate(stream_or_default(), pointer, bytes);
  }

 private:
  StreamRef stream_or_default() const noexcept {
    return stream_.value_or(StreamRef{cudaStreamPerThread});
  }

  AllocatorRef allocator_;
  std::optional<StreamRef> stream_;
  std::shared_ptr<detail::StreamState> keep_stream_;
};

}  // namespace allocbench
