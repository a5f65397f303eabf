#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include <allocbench/timing/series.hpp>

namespace allocbench::detail {

/// Samples that would make the mean untrue of a long run.
struct Unrepresentative {
  std::vector<std::size_t> positions{};  ///< Ascending.
  /// If they are a pause, how far they are over the median, together. Otherwise zero.
  double pause_ns = 0;
};

/// Where a few high samples raise the mean, tells a pause from a cost that recurs, by sampling on.
/// A pause does not come again, and is left out. A cost that recurs is kept, and the first few
/// samples go so that the rest cover a whole number of its periods.
///
/// `series` took `wall_ns` to sample. `sample_more` adds one to it, or returns false.
Unrepresentative explain_spikes(const Series& series, double wall_ns,
                                const std::function<bool()>& sample_more);

}  // namespace allocbench::detail
