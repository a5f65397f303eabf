#pragma once

#include <cstdint>
#include <optional>

#include <allocbench/bench/options.hpp>
#include <allocbench/bench/verify.hpp>

namespace allocbench {

/// `memory` must hold what `normal` makes from `seed`: standard normal values of a floating-point
/// `dtype`. Up to 4,096 elements, the first and last among them, are checked for their mean and
/// variance, and one by one against a reference that shares no code with `normal`. Throws Mismatch.
/// Device memory needs a stream.
void verify_normal(ConstBytes memory, ElementType dtype, std::uint64_t seed,
                   std::optional<StreamRef> stream);

}  // namespace allocbench
