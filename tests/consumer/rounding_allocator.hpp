#pragma once

#include <cstddef>

#include <allocbench/memory/malloc_async.hpp>

/// Rounds requests up to a power of two, in the hope that freed blocks fit later requests better.
class RoundingAllocator {
 public:
  explicit RoundingAllocator(allocbench::Device device) : upstream_(device) {}

  void* allocate(cudaStream_t stream, std::size_t bytes, std::size_t alignment) {
    return upstream_.allocate(stream, rounded(bytes), alignment);
  }
  void deallocate(cudaStream_t stream, void* pointer, std::size_t bytes, std::size_t alignment) {
    upstream_.deallocate(stream, pointer, rounded(bytes), alignment);
  }
  /// Optional: it gives the rows their `peak_reserved_bytes`.
  std::size_t reserved_bytes() const { return upstream_.reserved_bytes(); }

 private:
  static std::size_t rounded(std::size_t bytes) {
    if (bytes > std::size_t{1} << 30) return bytes;
    std::size_t power = 256;
    while (power < bytes) power *= 2;
    return power;
  }

  allocbench::MallocAsync upstream_;
};
