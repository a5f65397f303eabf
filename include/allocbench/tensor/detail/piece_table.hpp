#pragma once

#include <cstdint>

namespace allocbench::detail {

/// Copies within one GPU, as three arrays of `count` entries in device memory.
struct PieceTable {
  void* const* sources;
  void* const* targets;
  const std::uint64_t* sizes;
  std::uint32_t count;
};

}  // namespace allocbench::detail
