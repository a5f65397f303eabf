#pragma once

#include <vector>

#include <allocbench/tensor/copy.hpp>

namespace support {

inline void fill(allocbench::StreamRef stream, void* pointer, std::size_t bytes, int value) {
  allocbench::check(cudaMemsetAsync(pointer, value, bytes, stream), "cudaMemsetAsync");
}

inline std::vector<char> contents(allocbench::StreamRef stream, void* pointer, std::size_t bytes) {
  const auto host = allocbench::download(
      allocbench::View<char>{static_cast<char*>(pointer), allocbench::Shape{bytes},
                             allocbench::MemoryKind::device},
      stream);
  return {host.begin(), host.end()};
}

/// Compares every byte, quickly.
inline bool holds(allocbench::StreamRef stream, void* pointer, std::size_t bytes, int value) {
  return contents(stream, pointer, bytes) == std::vector<char>(bytes, static_cast<char>(value));
}

}  // namespace support
