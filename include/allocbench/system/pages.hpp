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

/// Aligned to a huge page, of which `bytes` must be a multiple.
inline Mapping map_huge(std::size_t bytes) noexcept {
  const Mapping padded = map_private(bytes + huge_page_bytes);
  if (padded.address == nullptr) return padded;
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(padded.address)) % huge_page_bytes;
  char* start = static_cast<char*>(padded.address) + head;
  if (head != 0) unmap_pages(padded.address, head);
  unmap_pages(start + bytes, huge_page_bytes - head);
  madvise(start, bytes, MADV_HUGEPAGE);  // A hint: small pages work too.
  return {start};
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
