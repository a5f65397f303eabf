#pragma once

#include <cstddef>

namespace allocbench::detail {

/// Hears of the device memory that one thread takes and gives back. A block may be told of twice:
/// as a tensor, and as the cudaMalloc behind it.
class MemoryWatcher {
 public:
  virtual void allocated(const void* pointer, std::size_t bytes) = 0;
  virtual void freed(const void* pointer) noexcept = 0;

 protected:
  ~MemoryWatcher() = default;
};

/// Null except during the one untimed call in which a row's memory is read.
inline thread_local MemoryWatcher* memory_watcher = nullptr;

}  // namespace allocbench::detail
