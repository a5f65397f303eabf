#include "spikes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "stopwatch.hpp"

namespace allocbench::detail {
namespace {

/// Spikes that add less than this to the mean are left alone.
constexpr double least_spike_share = 0.05;
/// A pause must stay away for so many times the samples, and the time, in which it came.
constexpr std::size_t watch_factor = 4;
constexpr std::size_t shortest_watch = 16;
constexpr double longest_watch_ns = 3000 * millisecond;
constexpr std::size_t enough_recurrences = 3;

std::vector<std::size_t> positions_over(const Series& series, double height) {
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < series.size(); ++position) {
    if (series[position] > height) positions.push_back(position);
  }
  return positions;
}

/// The first samples, without which `size` samples are a whole number of periods.
std::vector<std::size_t> odd_part(const std::vector<std::size_t>& spikes, std::size_t size) {
  const double period =
      static_cast<double>(spikes.back() - spikes.front()) / static_cast<double>(spikes.size() - 1);
  std::vector<std::size_t> positions(
      static_cast<std::size_t>(std::lround(std::fmod(static_cast<double>(size), period))));
  std::iota(positions.begin(), positions.end(), std::size_t{0});
  return positions;
}

}  // namespace

Unrepresentative explain_spikes(const Series& series, double wall_ns,
                                const std::function<bool()>& sample_more) {
  const std::size_t first_size = series.size();
  if (first_size < 3) return {};
  const double median = series.quantile(0.5);
  const double height = median + ((series.quantile(1) - median) / 3);
  const std::vector<std::size_t> first_spikes = positions_over(series, height);
  double excess_ns = 0;
  for (const std::size_t position : first_spikes) excess_ns += series[position] - median;
  if (excess_ns <= least_spike_share * series.mean() * static_cast<double>(first_size)) return {};

  std::size_t more = 0;
  std::size_t recurrences = 0;
  const Stopwatch watch;
  while (recurrences < enough_recurrences && watch.nanoseconds() < longest_watch_ns &&
         (more < std::max(shortest_watch, watch_factor * first_size) ||
          watch.nanoseconds() < watch_factor * wall_ns)) {
    // A method that shrinks its batch starts its series again.
    if (!sample_more() || series.size() != first_size + ++more) return {};
    recurrences += series.last() > height ? 1 : 0;
  }
  if (recurrences != 0) return {odd_part(positions_over(series, height), series.size())};
  if (more < shortest_watch) return {};
  return {first_spikes, excess_ns};
}

}  // namespace allocbench::detail
