#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <allocbench/memory/allocator.hpp>

namespace allocbench::detail {

/// What a range of a payload has in common with one of its items.
struct Share {
  std::size_t in_item;   ///< Where it starts, within the item.
  std::size_t in_range;  ///< And within the range.
  std::size_t bytes;
};

/// Items that are laid end to end as one payload.
template <class Item>
class Spans {
 public:
  /// Returns where it starts. `bytes` is not zero.
  std::size_t add(Item item, std::size_t bytes, std::size_t alignment = 1) {
    const std::size_t start = round_up(bytes_, alignment);
    bytes_ = start + bytes;
    spans_.push_back({start, bytes_, std::move(item)});
    return start;
  }

  std::size_t bytes() const noexcept { return bytes_; }

  /// Calls `visit(item, share)` for each item that a range meets, in order.
  template <class Visit>
  void for_each(std::size_t offset, std::size_t bytes, const Visit& visit) const {
    auto span = std::partition_point(spans_.begin(), spans_.end(),
                                     [&](const Span& each) { return each.end <= offset; });
    for (; span != spans_.end() && span->start < offset + bytes; ++span) {
      const std::size_t start = std::max(offset, span->start);
      const std::size_t end = std::min(offset + bytes, span->end);
      visit(span->item, Share{start - span->start, start - offset, end - start});
    }
  }

 private:
  struct Span {
    std::size_t start;
    std::size_t end;
    Item item;
  };

  std::vector<Span> spans_;
  std::size_t bytes_ = 0;
};

}  // namespace allocbench::detail
