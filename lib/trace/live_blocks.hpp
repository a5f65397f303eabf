#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace allocbench::trace_detail {

/// The blocks that are live at some point of a log, by pointer. Open addressing, because a node
/// for each of millions of blocks would dominate the time of a load.
class LiveBlocks {
 public:
  struct Block {
    std::uint64_t pointer = 0;  ///< Null marks an unused place.
    std::uint32_t event = 0;    ///< The index of its allocation.
    std::uint32_t line = 0;
  };

  LiveBlocks();

  /// Null if `pointer` is not live; valid until the next change.
  [[nodiscard]] const Block* find(std::uint64_t pointer) const;
  /// The block's pointer must be neither null nor live.
  void insert(const Block& block);
  /// `pointer` must be live.
  void erase(std::uint64_t pointer);

 private:
  [[nodiscard]] std::size_t home(std::uint64_t pointer) const;
  /// Where `pointer` is, or else the unused place where it belongs.
  [[nodiscard]] std::size_t place(std::uint64_t pointer) const;
  [[nodiscard]] std::size_t wrap(std::size_t index) const { return index & (table_.size() - 1); }

  std::vector<Block> table_;  ///< Its size is a power of two.
  std::size_t count_ = 0;
  std::uint64_t seed_;
};

}  // namespace allocbench::trace_detail
