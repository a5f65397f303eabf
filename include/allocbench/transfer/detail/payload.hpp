#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <allocbench/memory/allocator.hpp>

namespace allocbench::detail {

/// What a range of a payload has in common with one of its items.
struct Portion {
  std::size_t in_item;   ///< Where it starts, within the item.
  std::size_t in_range;  ///< And within the range.
  std::size_t bytes;
};

/// Items that are laid end to end, to cross the link together.
template <class Item>
class Payload {
 public:
  /// Returns where it starts. `bytes` is not zero.
  std::size_t add(Item item, std::size_t bytes, std::size_t alignment = 1) {
    const std::size_t start = add_gap(bytes, alignment);
    items_.push_back({start, bytes_, std::move(item)});
    return start;
  }

  /// Likewise, for bytes that no item stands for.
  std::size_t add_gap(std::size_t bytes, std::size_t alignment) noexcept {
    bytes_ = round_up(bytes_, alignment) + bytes;
    return bytes_ - bytes;
  }

  std::size_t bytes() const noexcept { return bytes_; }

  /// Calls `visit(item, portion)` for each item that a range meets, in order.
  template <class Visit>
  void for_each(std::size_t offset, std::size_t bytes, const Visit& visit) const {
    auto placed = std::partition_point(items_.begin(), items_.end(),
                                       [&](const PlacedItem& each) { return each.end <= offset; });
    for (; placed != items_.end() && placed->start < offset + bytes; ++placed) {
      const std::size_t start = std::max(offset, placed->start);
      const std::size_t end = std::min(offset + bytes, placed->end);
      visit(placed->item, Portion{start - placed->start, start - offset, end - start});
    }
  }

 private:
  struct PlacedItem {
    std::size_t start;
    std::size_t end;
    Item item;
  };

  std::vector<PlacedItem> items_;
  std::size_t bytes_ = 0;
};

}  // namespace allocbench::detail
