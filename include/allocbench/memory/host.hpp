#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/system/limits.hpp>
#include <allocbench/system/pages.hpp>

// Allocators of host memory. Pageable and Shared make no CUDA call and ignore the stream: the
// library's copies are done with such memory when they return.

namespace allocbench {
namespace detail {

/// Linux grants more than it has, and kills the process that touches it. This refuses instead.
/// Small requests are let through, as asking would cost more than they do.
inline void require_host_memory(const char* what, std::size_t bytes) {
  if (bytes < (std::size_t{64} << 20)) return;
  const std::size_t available = available_host_bytes();
  if (bytes + (bytes / 32) <= available) return;
  throw OutOfMemory(std::string{what} + ": out of host memory: asked for " + describe_bytes(bytes) +
                    " with " + describe_bytes(available) +
                    " available; release memory or ask for less");
}

[[noreturn]] inline void refuse_host(const char* call, std::size_t bytes,
                                     const std::string& cause) {
  throw OutOfMemory(std::string{call} + ": cannot get " + describe_bytes(bytes) + ": " + cause);
}

inline std::string describe_errno(int code) { return std::generic_category().message(code); }

inline void* pages_or_refuse(const Mapping& mapping, std::size_t bytes) {
  if (mapping.address == nullptr) refuse_host(mapping.call, bytes, describe_errno(mapping.error));
  return mapping.address;
}

inline void* map_pages(std::size_t bytes) { return pages_or_refuse(map_private(bytes), bytes); }

inline void check_pinning(cudaError_t status, const char* call, std::size_t bytes) {
  if (status != cudaErrorMemoryAllocation) return check(status, call);
  cudaGetLastError();
  refuse_host(call, bytes, "out of memory that can be pinned");
}

}  // namespace detail

/// Ordinary heap memory, at a cost that does not depend on what ran before. In a loop, a block
/// under 32 MiB is recycled and a larger one is fresh pages, as from malloc in a new process.
class Pageable {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pageable;

  void* allocate(StreamRef /*stream*/, std::size_t bytes,
                 std::size_t alignment = default_alignment) {
    detail::check_request("Pageable", bytes, alignment, detail::host_page_bytes);
    if (bytes == 0) return nullptr;
    detail::require_host_memory("Pageable", bytes);
    if (bytes >= min_mapped_bytes) return detail::map_pages(bytes);
    // posix_memalign recycles a block only once a larger one has been freed, so align by hand.
    alignment = std::max(alignment, sizeof(void*));
    void* block = std::malloc(bytes + alignment);
    if (block == nullptr) detail::refuse_host("malloc", bytes, detail::describe_errno(ENOMEM));
    const std::size_t gap = alignment - (reinterpret_cast<std::uintptr_t>(block) % alignment);
    void* pointer = static_cast<char*>(block) + gap;
    static_cast<void**>(pointer)[-1] = block;
    return pointer;
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    if (bytes < min_mapped_bytes) return std::free(static_cast<void**>(pointer)[-1]);
    detail::unmap_pages(pointer, bytes);
  }

  /// From this size malloc maps a block too, unless earlier work has left a hole for it.
  static constexpr std::size_t min_mapped_bytes = std::size_t{32} << 20;
};

/// Pageable, except that fresh pages are transparent huge pages, which take 512 times fewer faults.
class HugePageable {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pageable;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    if (bytes < Pageable::min_mapped_bytes) return Pageable{}.allocate(stream, bytes, alignment);
    detail::check_request("Pageable", bytes, alignment, detail::host_page_bytes);
    detail::require_host_memory("Pageable", bytes);
    return detail::pages_or_refuse(detail::map_huge(bytes), bytes);
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t alignment = default_alignment) noexcept {
    Pageable{}.deallocate(stream, pointer, bytes, alignment);
  }
};

/// POSIX shared memory, visible to children after a fork. Its name is removed at once, so nothing
/// outlives the process.
class Shared {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::shared;

  void* allocate(StreamRef /*stream*/, std::size_t bytes,
                 std::size_t alignment = default_alignment) {
    detail::check_request("Shared", bytes, alignment, detail::host_page_bytes);
    if (bytes == 0) return nullptr;
    detail::require_host_memory("Shared", bytes);
    const detail::SharedFile file;
    if (file.error() != 0)
      detail::refuse_host("shm_open", bytes, detail::describe_errno(file.error()));
    const detail::Mapping mapping = file.map(bytes);
    if (mapping.address != nullptr) return mapping.address;
    detail::refuse_host(
        "Shared", bytes,
        detail::describe_errno(mapping.error) + "; enlarge /dev/shm or ask for less");
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer != nullptr) detail::unmap_pages(pointer, bytes);
  }
};

/// cudaHostAlloc, usable from every GPU. Freeing waits for the device.
class Pinned {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;
  static constexpr bool host_ready_at_once = true;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Pinned", bytes, alignment);
    if (bytes == 0) return nullptr;
    stream.refuse_capture("cudaHostAlloc");
    return allocate_now(bytes);
  }

  static void* allocate_now(std::size_t bytes) {
    detail::require_host_memory("Pinned", bytes);
    const detail::OwnCaptureOnly harmless;
    void* pointer = nullptr;
    detail::check_pinning(cudaHostAlloc(&pointer, bytes, cudaHostAllocPortable), "cudaHostAlloc",
                          bytes);
    return pointer;
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    const detail::OwnCaptureOnly harmless;
    warn_if_failed(cudaFreeHost(pointer), "cudaFreeHost");
  }
};

/// Transparent huge pages, then cudaHostRegister: pinned memory that is quicker to get in bulk.
/// Sizes are rounded up to 2 MiB. Freeing waits for the stream.
class HugeRegistered {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;
  static constexpr bool host_ready_at_once = true;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("HugeRegistered", bytes, alignment, huge_page);
    if (bytes == 0) return nullptr;
    stream.refuse_capture("cudaHostRegister");
    bytes = detail::round_up(bytes, huge_page);
    detail::require_host_memory("HugeRegistered", bytes);
    void* start = detail::pages_or_refuse(detail::map_huge(bytes), bytes);
    const detail::OwnCaptureOnly harmless;
    const cudaError_t status = cudaHostRegister(start, bytes, cudaHostRegisterPortable);
    if (status != cudaSuccess) detail::unmap_pages(start, bytes);
    detail::check_pinning(status, "cudaHostRegister", bytes);
    return start;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    const detail::OwnCaptureOnly harmless;
    detail::warn_if_throws("HugeRegistered", [&] { stream.synchronize(); });
    warn_if_failed(cudaHostUnregister(pointer), "cudaHostUnregister");
    detail::unmap_pages(pointer, detail::round_up(bytes, huge_page));
  }

 private:
  static constexpr std::size_t huge_page = detail::huge_page_bytes;
};

}  // namespace allocbench
