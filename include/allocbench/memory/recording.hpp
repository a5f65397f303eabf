#pragma once

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <string>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/system/thread_id.hpp>

namespace allocbench {

/// Wraps an allocator and logs every call in RMM's format, for `bench_alloc --trace`. Thread-safe.
template <class Allocator>
class Recording {
 public:
  static constexpr MemoryKind memory_kind = detail::kind_of<Allocator>;
  static constexpr bool host_ready_at_once = detail::is_host_ready<Allocator>;

  /// Replaces the file at `path`. `upstream` must outlive this.
  Recording(Allocator& upstream, const std::string& path)
      : upstream_(upstream), path_(path), file_(path) {
    file_ << "Thread,Time,Action,Pointer,Size,Stream\n";
    flush();
  }
  ~Recording() {
    detail::warn_if_throws("Recording", [&] { flush(); });
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    void* pointer = nullptr;
    try {
      pointer = upstream_.allocate(stream, bytes, alignment);
    } catch (const std::bad_alloc&) {
      log("allocate failure", nullptr, bytes, stream);
      throw;
    }
    log("allocate", pointer, bytes, stream);
    return pointer;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t alignment = default_alignment) noexcept {
    // First, or another thread could log getting this pointer while it still reads as live.
    detail::warn_if_throws("Recording", [&, this] { log("free", pointer, bytes, stream); });
    upstream_.deallocate(stream, pointer, bytes, alignment);
  }

  /// Writes out what is buffered. Throws if any of the log could not be written.
  void flush() {
    const std::lock_guard<std::mutex> lock{mutex_};
    if (!file_.flush()) {
      throw std::runtime_error("cannot write the trace '" + path_ +
                               "': check the folder and its free space");
    }
  }

  Device device() const noexcept { return upstream_.device(); }

 private:
  void log(const char* action, void* pointer, std::size_t bytes, StreamRef stream) {
    using std::chrono::microseconds;
    const long long now = std::chrono::duration_cast<microseconds>(
                              std::chrono::system_clock::now().time_since_epoch())
                              .count();
    const long long seconds = now / 1000000 % 86400;
    char line[160];
    std::snprintf(line, sizeof line,
                  "%ld,%02lld:%02lld:%02lld.%06lld,%s,0x%" PRIxPTR ",%zu,0x%" PRIxPTR "\n",
                  detail::thread_id(), seconds / 3600, seconds / 60 % 60, seconds % 60,
                  now % 1000000, action, reinterpret_cast<std::uintptr_t>(pointer), bytes,
                  reinterpret_cast<std::uintptr_t>(stream.get()));
    const std::lock_guard<std::mutex> lock{mutex_};
    file_ << line;
  }

  AllocatorRef upstream_;
  std::string path_;
  std::mutex mutex_;
  std::ofstream file_;
};

}  // namespace allocbench
