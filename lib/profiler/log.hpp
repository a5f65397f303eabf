#pragma once

#include <atomic>
#include <cstring>
#include <mutex>
#include <string>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "format.hpp"

namespace allocbench::profiler {

/// One process's two files. Records go into a mapping, so that they outlive a crash with no flush,
/// and only one window of it is held at a time. No descriptor is kept: the program may close it.
class Log {
 public:
  Log(const std::string& folder, std::uint64_t max_records)
      : stem_(folder + '/' + std::to_string(getpid()) + '-' + std::to_string(now_ns())),
        max_records_(max_records),
        header_(static_cast<Header*>(map(0, header_bytes))) {
    if (header_ == nullptr) return;
    std::memcpy(header_->magic, "ABCALLS\n", sizeof header_->magic);
    header_->format = log_format;
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  bool is_open() const { return header_ != nullptr; }

  /// Adds a line of JSON to the file of sites and problems.
  bool describe(const std::string& object) const {
    const int file = open_part(".sites", O_WRONLY | O_APPEND);
    if (file < 0) return false;
    const std::string line = object + '\n';
    const bool whole = write(file, line.data(), line.size()) == static_cast<ssize_t>(line.size());
    close(file);
    return whole;
  }

  void add(const Record& record) {
    const std::lock_guard lock{mutex_};
    const std::uint64_t index = header_->records;
    if (index < max_records_ && index % window_records == 0) move_window(index);
    if (index < max_records_) {
      window_[index % window_records] = record;
      std::atomic_thread_fence(std::memory_order_release);  // Counted only once it is whole.
      header_->records = index + 1;
    } else {
      Dropped& dropped = header_->dropped[record.site];
      dropped.calls += 1;
      dropped.bytes += record.bytes;
      dropped.duration_ns += record.duration_ns;
    }
  }

  /// Calls that come later, as from static destructors, are still recorded.
  void mark_ended() { header_->ended = 1; }

 private:
  static constexpr std::uint64_t window_records = 16384;
  static constexpr std::uint64_t window_bytes = window_records * sizeof(Record);

  int open_part(const char* suffix, int mode) const {
    return open((stem_ + suffix).c_str(), mode | O_CREAT | O_CLOEXEC, 0600);
  }

  void* map(std::uint64_t offset, std::uint64_t bytes) const {
    const int file = open_part(".calls", O_RDWR);
    if (file < 0) return nullptr;
    // Without its blocks taken first, a full disk would end the program with a bus error.
    void* memory = MAP_FAILED;
    const auto start = static_cast<off_t>(offset);
    if (posix_fallocate(file, start, static_cast<off_t>(bytes)) == 0)
      memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, start);
    close(file);
    return memory == MAP_FAILED ? nullptr : memory;
  }

  void move_window(std::uint64_t index) {
    if (window_ != nullptr) munmap(window_, window_bytes);
    window_ = static_cast<Record*>(map(header_bytes + (index * sizeof(Record)), window_bytes));
    if (window_ == nullptr) max_records_ = index;
  }

  std::mutex mutex_;
  std::string stem_;
  std::uint64_t max_records_;
  Header* header_;
  Record* window_ = nullptr;
};

}  // namespace allocbench::profiler
