#pragma once

// CCCL before 3.1 hides its memory resources without this.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include <cuda/memory_resource>

#include <allocbench/memory/allocator.hpp>

namespace allocbench {

/// An allocator as a memory resource of CCCL, and so of RMM:
/// `rmm::device_buffer buffer{bytes, stream, ab::MemoryResource{pool}}`.
///
/// Copies share the allocator, and are equal.
template <class Allocator>
class MemoryResource {
  static_assert(is_gpu_reachable(detail::kind_of<Allocator>),
                "a memory resource needs device or pinned memory");

 public:
  /// `allocator` must outlive every copy.
  explicit MemoryResource(Allocator& allocator) noexcept
      : allocator_(std::shared_ptr<void>{}, &allocator) {}
  /// The last copy destroys the allocator, which suits `set_current_device_resource`.
  explicit MemoryResource(std::shared_ptr<Allocator> allocator) noexcept
      : allocator_(std::move(allocator)) {}

  void* allocate(cuda::stream_ref stream, std::size_t bytes,
                 std::size_t alignment = default_alignment) {
    return allocator_->allocate(stream.get(), bytes, alignment);
  }
  void deallocate(cuda::stream_ref stream, void* pointer, std::size_t bytes,
                  std::size_t alignment = default_alignment) noexcept {
    AllocatorRef{*allocator_}.deallocate(stream.get(), pointer, bytes, alignment);
  }

  /// Memory that any stream may use at once.
  void* allocate_sync(std::size_t bytes, std::size_t alignment = default_alignment) {
    const StreamRef stream{cudaStreamPerThread, AllocatorRef{*allocator_}.device()};
    void* pointer = allocator_->allocate(stream, bytes, alignment);
    try {
      stream.synchronize();
    } catch (...) {
      deallocate_sync(pointer, bytes, alignment);
      throw;
    }
    return pointer;
  }
  /// The work on the memory must be done.
  void deallocate_sync(void* pointer, std::size_t bytes,
                       std::size_t alignment = default_alignment) noexcept {
    deallocate(cudaStreamPerThread, pointer, bytes, alignment);
  }

  // The same four, as CCCL spelt them before 3.1.
  void* allocate_async(std::size_t bytes, std::size_t alignment, cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                        cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, bytes, alignment);
  }
  void* allocate(std::size_t bytes, std::size_t alignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment) noexcept {
    deallocate_sync(pointer, bytes, alignment);
  }

  friend bool operator==(const MemoryResource& a, const MemoryResource& b) noexcept {
    return a.allocator_ == b.allocator_;
  }
  friend bool operator!=(const MemoryResource& a, const MemoryResource& b) noexcept {
    return !(a == b);
  }

  friend void get_property(const MemoryResource& /*resource*/,
                           cuda::mr::device_accessible /*property*/) noexcept {}
  template <class A = Allocator>
  friend std::enable_if_t<detail::kind_of<A> == MemoryKind::pinned> get_property(
      const MemoryResource& /*resource*/, cuda::mr::host_accessible /*property*/) noexcept {}

 private:
  std::shared_ptr<Allocator> allocator_;
};

}  // namespace allocbench
