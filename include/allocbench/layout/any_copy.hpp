#pragma once

#include <allocbench/cuda/stream.hpp>
#include <allocbench/layout/element_type.hpp>
#include <allocbench/layout/strided.hpp>

// For element types that are known only at run time. Link allocbench::layout.

namespace allocbench {

/// As `copy` in copy.cuh. Moves and common conversions have the same kernels, and the other
/// conversions share slower ones.
void copy_any(const Strided<void>& to, ElementType to_type, const Strided<const void>& from,
              ElementType from_type, StreamRef stream);

}  // namespace allocbench
