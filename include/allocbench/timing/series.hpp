#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace allocbench {

/// Samples of one clock, in nanoseconds for each unit of work.
class Series {
 public:
  void add(double nanoseconds);
  std::size_t size() const noexcept { return values_.size(); }
  /// Needs a sample.
  double last() const noexcept { return values_.back(); }
  /// Zero if there are no samples.
  double mean() const noexcept;
  /// Needs a sample, and `share` from 0 to 1.
  double quantile(double share) const;
  /// Interquartile range over median. Nothing with fewer than three samples.
  std::optional<double> noise() const;

 private:
  std::vector<double> values_;
  double sum_ = 0;
};

}  // namespace allocbench
