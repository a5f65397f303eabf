#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <allocbench/bench/record.hpp>
#include <allocbench/suite/suite.hpp>

namespace allocbench {

/// What a family's function registers its rows through. It lasts only as long as that call.
class Family {
 public:
  using Prepare = std::function<Workload(Row&)>;

  Family(const Suite& suite, std::string path, std::vector<Size> sizes)
      : suite_(suite), path_(std::move(path)), sizes_(std::move(sizes)) {}

  /// Registers the row `family/case_name/strategy/size`, of the group `family/case_name`. Its one
  /// parameter is `size`, unless that is "all". `prepare` is as for `register_row`.
  void add(const std::string& case_name, const std::string& strategy, const std::string& size,
           Prepare prepare, Role role = Role::candidate) const;
  /// The same, named after an entry of the suite. The row is left out on a GPU that lacks the
  /// entry's `feature`, and has the note "presized" if the allocator is. An allocator that does not
  /// reuse its blocks is not ranked.
  void add(const std::string& case_name, const AllocatorEntry& allocator, const std::string& size,
           Prepare prepare) const;
  void add(const std::string& case_name, const RouteEntry& route, const std::string& size,
           Prepare prepare) const;

  /// The user's sizes, or else `defaults`, which are written as for --sizes.
  std::vector<Size> sizes(std::string_view defaults) const;
  /// The allocators of device memory, or those of host memory.
  std::vector<AllocatorEntry> allocators(bool on_device = true) const;
  const std::vector<RouteEntry>& routes() const noexcept { return suite_.routes(); }

 private:
  const Suite& suite_;
  std::string path_;
  std::vector<Size> sizes_;
};

/// With anything that cannot be in a part of a row's name replaced by an underscore.
std::string as_name(std::string text);

/// A shape's element is --dtype.
std::size_t bytes_of(const Size& size);
/// How many elements of `width` bytes a size holds. Leaves the row out if that is not whole.
std::size_t count_of(const Size& size, std::size_t width);

/// A fresh allocator that the row owns, for `bytes` that are freed before the next are asked for.
AllocatorRef allocator_for(Row& row, const AllocatorEntry& entry, std::size_t bytes);

}  // namespace allocbench
