#pragma once

#include <allocbench/cuda/stream.hpp>
#include <allocbench/layout/strided.hpp>
#include <allocbench/memory/element_type.hpp>

// For element types that are known only at run time. Link allocbench::layout.

namespace allocbench {

/// As `copy` in copy.cuh. Moves and common conversions have the same kernels, and the other
/// conversions share slower ones. Both sides are on the stream's GPU.
void copy_any(const Strided<void>& to, ElementType to_type, const Strided<const void>& from,
              ElementType from_type, StreamRef stream);

}  // namespace allocbench
