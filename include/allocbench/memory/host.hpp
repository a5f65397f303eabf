#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/memory/detail/host_limits.hpp>

// Allocators of host memory. Pageable and Shared make no CUDA call and ignore the stream: the
// library's copies are done with such memory when they return.

namespace allocbench {
namespace detail {

inline constexpr std::size_t host_page_bytes = 4096;

[[noreturn]] inline void refuse_host(const char* call, std::size_t bytes,
                                     const std::string& cause) {
  throw OutOfMemory(std::string{call} + ": cannot get " + describe_bytes(bytes) + ": " + cause);
}

inline std::string describe_errno(int code) { return std::generic_category().message(code); }

inline void* map_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) refuse_host("mmap", bytes, describe_errno(errno));
  return pages;
}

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
    munmap(pointer, bytes);
  }

 private:
  /// From this size malloc maps a block too, unless earlier work has left a hole for it.
  static constexpr std::size_t min_mapped_bytes = std::size_t{32} << 20;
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
    const int file = open_unnamed(bytes);
    // Claiming the pages now turns a later bus error into an error here.
    int code = 0;
    do {
      code = posix_fallocate(file, 0, static_cast<off_t>(bytes));
    } while (code == EINTR);
    void* pointer = MAP_FAILED;
    if (code == 0) {
      pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      code = errno;
    }
    close(file);
    if (pointer != MAP_FAILED) return pointer;
    detail::refuse_host("Shared", bytes,
                        detail::describe_errno(code) + "; enlarge /dev/shm or ask for less");
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer != nullptr) munmap(pointer, bytes);
  }

 private:
  static int open_unnamed(std::size_t bytes) {
    static std::atomic<unsigned> serial{0};
    for (;;) {
      const std::string path =
          "/allocbench-" + std::to_string(getpid()) + "-" + std::to_string(serial++);
      const int file = shm_open(path.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
      if (file >= 0) {
        shm_unlink(path.c_str());
        return file;
      }
      if (errno != EEXIST) detail::refuse_host("shm_open", bytes, detail::describe_errno(errno));
    }
  }
};

/// cudaHostAlloc, usable from every GPU. Freeing waits for the device.
class Pinned {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Pinned", bytes, alignment);
    if (bytes == 0) return nullptr;
    stream.refuse_capture("cudaHostAlloc");
    return allocate_now(bytes);
  }

  static void* allocate_now(std::size_t bytes) {
    detail::require_host_memory("Pinned", bytes);
    void* pointer = nullptr;
    detail::check_pinning(cudaHostAlloc(&pointer, bytes, cudaHostAllocPortable), "cudaHostAlloc",
                          bytes);
    return pointer;
  }

  void deallocate(StreamRef /*stream*/, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer != nullptr) warn_if_failed(cudaFreeHost(pointer), "cudaFreeHost");
  }
};

/// Transparent huge pages, then cudaHostRegister: pinned memory that is quicker to get in bulk.
/// Sizes are rounded up to 2 MiB. Freeing waits for the stream.
class HugeRegistered {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("HugeRegistered", bytes, alignment, huge_page);
    if (bytes == 0) return nullptr;
    stream.refuse_capture("cudaHostRegister");
    bytes = detail::round_up(bytes, huge_page);
    detail::require_host_memory("HugeRegistered", bytes);
    void* mapped = detail::map_pages(bytes + huge_page);
    const auto address = reinterpret_cast<std::uintptr_t>(mapped);
    const std::size_t head = detail::round_up(address, huge_page) - address;
    char* start = static_cast<char*>(mapped) + head;
    if (head != 0) munmap(mapped, head);
    munmap(start + bytes, huge_page - head);
    madvise(start, bytes, MADV_HUGEPAGE);  // A hint: small pages work too.
    const cudaError_t status = cudaHostRegister(start, bytes, cudaHostRegisterPortable);
    if (status != cudaSuccess) munmap(start, bytes);
    detail::check_pinning(status, "cudaHostRegister", bytes);
    return start;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    detail::warn_if_throws("HugeRegistered", [&] { stream.synchronize(); });
    warn_if_failed(cudaHostUnregister(pointer), "cudaHostUnregister");
    munmap(pointer, detail::round_up(bytes, huge_page));
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;
};

}  // namespace allocbench
