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
    const std::size_t start = round_up(bytes_, alignment);
    bytes_ = start + bytes;
    ends_.push_back(bytes_);
    items_.push_back({start, std::move(item)});
    return start;
  }

  std::size_t bytes() const noexcept { return bytes_; }

  /// Calls `visit(item, portion)` for each item that a range meets, in order.
  template <class Visit>
  void for_each(std::size_t offset, std::size_t bytes, const Visit& visit) const {
    std::size_t i = std::upper_bound(ends_.begin(), ends_.end(), offset) - ends_.begin();
    for (; i < items_.size() && items_[i].start < offset + bytes; ++i) {
      const std::size_t start = std::max(offset, items_[i].start);
      const std::size_t end = std::min(offset + bytes, ends_[i]);
      visit(items_[i].item, Portion{start - items_[i].start, start - offset, end - start});
    }
  }

 private:
  struct PlacedItem {
    std::size_t start;
    Item item;
  };

  std::vector<std::size_t> ends_;  ///< Apart from the items, so that a search touches few lines.
  std::vector<PlacedItem> items_;
  std::size_t bytes_ = 0;
};

}  // namespace allocbench::detail
