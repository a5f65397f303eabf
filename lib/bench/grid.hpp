#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "winners.hpp"

namespace allocbench::detail {

/// The points of one group's rows, in order along their axes. Quantities run from the smallest,
/// and other values in the order in which they came.
struct RowGrid {
  struct Axis {
    std::string name;
    std::vector<std::string> values{""};  ///< The first stands for a row that has none.
    bool is_numeric = true;
  };
  /// Of a point: its index among the values of each axis.
  using Place = std::vector<std::size_t>;

  explicit RowGrid(const RankedRows& rows);

  /// The parameters for people: "4KiB", or "m:128 n:256".
  std::string text(const Place& point) const;

  std::vector<Axis> axes;
  std::map<Place, RankedRows> points;
};

/// At most so many, evenly spaced from the first to the last.
template <class Item>
std::vector<Item> spread(std::vector<Item> items, std::size_t most) {
  if (items.size() <= most) return items;
  std::vector<Item> some;
  some.reserve(most);
  for (std::size_t i = 0; i < most; ++i) some.push_back(items[i * (items.size() - 1) / (most - 1)]);
  return some;
}

}  // namespace allocbench::detail
