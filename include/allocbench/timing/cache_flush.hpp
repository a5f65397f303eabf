#pragma once

#include <cstddef>

#include <allocbench/cuda/stream.hpp>

namespace allocbench {

/// Empties a GPU's L2 cache. Its buffer comes from cudaMalloc, never from an allocator under test.
class CacheFlush {
 public:
  explicit CacheFlush(StreamRef stream);
  ~CacheFlush();
  CacheFlush(const CacheFlush&) = delete;
  CacheFlush& operator=(const CacheFlush&) = delete;

  /// Queues the flush on the stream. Throws CudaError.
  /// Where part of the cache is set aside for persisting accesses, this also waits for the stream.
  void queue() const;

 private:
  StreamRef stream_;
  std::size_t bytes_;
  void* buffer_ = nullptr;
};

}  // namespace allocbench
