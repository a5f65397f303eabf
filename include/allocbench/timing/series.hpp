#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace allocbench {

/// Samples of one clock, in nanoseconds for each unit of work, in the order they were taken.
class Series {
 public:
  void add(double nanoseconds);
  std::size_t size() const noexcept { return values_.size(); }
  double operator[](std::size_t position) const noexcept { return values_[position]; }
  const std::vector<double>& values() const noexcept { return values_; }
  /// Needs a sample.
  double last() const noexcept { return values_.back(); }
  /// Zero if there are no samples.
  double mean() const noexcept;
  /// Needs a sample, and `share` from 0 to 1.
  double quantile(double share) const;
  /// The interquartile range, or the distance from the median to the mean if that is greater, over
  /// the median. Nothing with fewer than three samples.
  std::optional<double> noise() const;
  /// Of the mean. Needs two samples.
  double standard_error() const noexcept;
  /// Takes so much from each sample, and leaves none below zero.
  void lower_by(double nanoseconds);
  /// Drops the samples at `positions`, which must be in ascending order.
  void drop(const std::vector<std::size_t>& positions);

 private:
  std::vector<double> values_;
  double sum_ = 0;
};

}  // namespace allocbench
