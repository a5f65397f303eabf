#include <algorithm>
#include <cmath>
#include <numeric>

#include <allocbench/timing/series.hpp>

namespace allocbench {

void Series::add(double nanoseconds) {
  values_.push_back(nanoseconds);
  sum_ += nanoseconds;
}

double Series::mean() const noexcept {
  return values_.empty() ? 0 : sum_ / static_cast<double>(values_.size());
}

double Series::quantile(double share) const {
  std::vector<double> sorted = values_;
  std::sort(sorted.begin(), sorted.end());
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const std::size_t above = std::min(below + 1, sorted.size() - 1);
  return sorted[below] +
         ((sorted[above] - sorted[below]) * (position - static_cast<double>(below)));
}

std::optional<double> Series::noise() const {
  if (size() < 3) return std::nullopt;
  const double median = quantile(0.5);
  const double spread = std::max(quantile(0.75) - quantile(0.25), std::abs(mean() - median));
  return median > 0 ? spread / median : 0;
}

double Series::standard_error() const noexcept {
  double squares = 0;
  for (const double value : values_) squares += (value - mean()) * (value - mean());
  return std::sqrt(squares / static_cast<double>(size() * (size() - 1)));
}

void Series::lower_by(double nanoseconds) {
  for (double& value : values_) value = std::max(value - nanoseconds, 0.0);
  sum_ = std::accumulate(values_.begin(), values_.end(), 0.0);
}

void Series::drop(const std::vector<std::size_t>& positions) {
  std::size_t kept = 0;
  for (std::size_t position = 0; position < size(); ++position) {
    if (!std::binary_search(positions.begin(), positions.end(), position))
      values_[kept++] = values_[position];
  }
  values_.resize(kept);
  sum_ = std::accumulate(values_.begin(), values_.end(), 0.0);
}

}  // namespace allocbench
