#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "output.hpp"

// The rule for a winner. The Python ranks by the same: tests/bench/figures.txt holds the cases for
// both.

namespace allocbench::detail {

/// What ranking needs of a row. Its figures are the means of its repetitions.
struct RankedRow {
  RowRecord record;
  std::string clock{};  ///< This and `cache` are empty if we did not measure the row.
  std::string cache{};
  std::string fate{};  ///< "failed", "skipped", or nothing if it has a time.
  std::string error{};
  bool is_disturbed = false;
  double repetitions = 0;
  double time = 0;
  double noise = 0;
  std::map<std::string, double> other_times{};  ///< By clock.

  /// Counts in one repetition, or their mean.
  void add(const ReportedRun& reported);
  /// Zero if that clock was not read.
  double time_on(const std::string& other) const;
};
using RankedRows = std::vector<const RankedRow*>;

/// Of the rows at one point, those whose times can fairly be compared: the best row of each
/// strategy, on the clock and cache that most candidates have. The fastest comes first.
RankedRows contest_of(const RankedRows& rows);

/// Whether `first` is faster by more than one run can be out by, on its clock or on `clock`.
bool beats(const RankedRow& first, const RankedRow& second, std::string clock = "");

/// The fastest row of a point is beaten on the clock that it was not ranked by.
struct Upset {
  const RankedRow* gpu_winner;
  const RankedRow* callers_winner;
  std::string gpu_clock;
  std::string callers_clock;
  bool on_gpu;  ///< Where it is beaten.
  double ratio;
};

/// From the candidates of one point, fastest first.
std::optional<Upset> upset_of(const RankedRows& ranked);

}  // namespace allocbench::detail
