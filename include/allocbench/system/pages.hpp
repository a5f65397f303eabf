#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

// Host memory straight from the kernel.

namespace allocbench::detail {

inline constexpr std::size_t host_page_bytes = 4096;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// New pages; or a null address, with the call that failed and its errno.
struct Mapping {
  void* address = nullptr;
  const char* call = "";
  int error = 0;
};

inline Mapping map_writable(std::size_t bytes, int flags, int file) noexcept {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  return address == MAP_FAILED ? Mapping{nullptr, "mmap", errno} : Mapping{address};
}

inline void unmap_pages(void* address, std::size_t bytes) noexcept { munmap(address, bytes); }

inline Mapping map_private(std::size_t bytes) noexcept {
  return map_writable(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

/// This machine's, which may be larger than `host_page_bytes`.
inline std::size_t kernel_page_bytes() noexcept { return static_cast<std::size_t>(getpagesize()); }

/// Aligned to a huge page. What is left after the last whole one has small pages.
inline Mapping map_huge(std::size_t bytes) noexcept {
  bytes += (0 - bytes) % kernel_page_bytes();
  const Mapping padded = map_private(bytes + huge_page_bytes);
  if (padded.address == nullptr) return padded;
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(padded.address)) % huge_page_bytes;
  char* start = static_cast<char*>(padded.address) + head;
  if (head != 0) unmap_pages(padded.address, head);
  unmap_pages(start + bytes, huge_page_bytes - head);
  madvise(start, bytes, MADV_HUGEPAGE);  // A hint: small pages work too.
  return {start};
}

inline void* start_of_page(void* address) noexcept {
  return static_cast<char*>(address) -
         (reinterpret_cast<std::uintptr_t>(address) % kernel_page_bytes());
}

/// Asks for huge pages within memory that came from elsewhere, for the part not yet touched.
inline void prefer_huge_pages(void* memory, std::size_t bytes) noexcept {
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(memory)) % huge_page_bytes;
  if (bytes < head + huge_page_bytes) return;
  madvise(static_cast<char*>(memory) + head, (bytes - head) / huge_page_bytes * huge_page_bytes,
          MADV_HUGEPAGE);
}

/// Whether the page in the middle of this memory has been touched.
inline bool looks_resident(void* memory, std::size_t bytes) noexcept {
  unsigned char state = 0;
  return mincore(start_of_page(static_cast<char*>(memory) + (bytes / 2)), 1, &state) != 0 ||
         (state & 1) != 0;
}

/// Takes the faults of writing this memory, and changes no data. Before Linux 5.14 it does nothing.
inline void populate_pages(void* memory, std::size_t bytes) noexcept {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older C libraries lack.
  auto* start = static_cast<char*>(start_of_page(memory));
  madvise(start, static_cast<std::size_t>(static_cast<char*>(memory) + bytes - start),
          populate_write);
}

/// A file in POSIX shared memory whose name is removed at once. Its mappings outlive it.
class SharedFile {
 public:
  SharedFile() {
    static std::atomic<unsigned> serial{0};
    do {
      const std::string path =
          "/allocbench-" + std::to_string(getpid()) + "-" + std::to_string(serial++);
      file_ = shm_open(path.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
      error_ = file_ < 0 ? errno : 0;
      if (file_ >= 0) shm_unlink(path.c_str());
    } while (error_ == EEXIST);
  }
  ~SharedFile() {
    if (file_ >= 0) close(file_);
  }
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  /// The errno from opening it, or zero.
  int error() const noexcept { return error_; }

  /// Claims the pages first, which turns a later bus error into an error here.
  Mapping map(std::size_t bytes) const noexcept {
    int code = 0;
    do {
      code = posix_fallocate(file_, 0, static_cast<off_t>(bytes));
    } while (code == EINTR);
    if (code != 0) return {nullptr, "posix_fallocate", code};
    return map_writable(bytes, MAP_SHARED, file_);
  }

 private:
  int file_ = -1;
  int error_ = 0;
};

}  // namespace allocbench::detail
