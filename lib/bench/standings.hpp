#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "output.hpp"
#include "winners.hpp"

namespace allocbench::detail {

/// Who wins where in one group, in the words of `allocbench summary`: tests/bench/figures.txt holds
/// the cases for both.
struct Standings {
  std::string title;
  /// Each is a heading, and then a cell for each point or for a sample of many.
  std::vector<std::vector<std::string>> columns;
  std::size_t keys = 0;  ///< How many of the columns name the point.
  std::vector<std::string> remarks{};
};

/// Gathers the rows of a run.
class Scoreboard {
 public:
  /// One repetition of a row, their mean, or its failure.
  void add(const ReportedRun& reported);

  /// Of each group that has rivals, in the order of registration.
  std::vector<Standings> standings() const;

 private:
  /// By Google Benchmark's numbers for the row.
  std::map<std::pair<std::int64_t, std::int64_t>, RankedRow> rows_;
};

}  // namespace allocbench::detail
