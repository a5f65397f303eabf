#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include <allocbench/memory/view.hpp>

// Checks for a Workload's `poison` and `verify`, on memory of any kind. With a stream they follow
// its order, compare on its GPU and wait for it; with none they take host memory only.

namespace allocbench {

/// The data is not what it should be. The message gives the offset of the first wrong byte.
class Mismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An endless run of random bytes, from `offset` on. It is computed, so it needs no memory.
struct Pattern {
  std::uint64_t seed = 1;
  std::size_t offset = 0;
};

void fill_pattern(Bytes memory, Pattern pattern, std::optional<StreamRef> stream);
void poison(Bytes memory, std::optional<StreamRef> stream);

void verify_pattern(ConstBytes memory, Pattern pattern, std::optional<StreamRef> stream);
/// `memory` must repeat the `element_bytes` (1 to 8) at `element`.
void verify_filled(ConstBytes memory, const void* element, std::size_t element_bytes,
                   std::optional<StreamRef> stream);
/// `expected` is device memory.
void verify_equal(ConstBytes memory, ConstBytes expected, StreamRef stream);
/// `keys` is host memory, and must hold the pattern's first `keys.size()` integers in ascending
/// order. It compares fingerprints, so it relies on no sort.
void verify_sorted_pattern(View<const int> keys, std::uint64_t seed);

}  // namespace allocbench
