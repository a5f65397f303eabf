#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "output.hpp"

namespace allocbench::detail {

/// Ranks the candidates that have one group and equal parameters.
///
/// `allocbench summary` ranks by the same rule: tests/bench/figures.txt holds the cases for both.
class Winners {
 public:
  /// One repetition of a row, or their mean.
  void add(const ReportedRun& reported);

  /// For each contest with rivals, in the order in which they ran: its title, such as
  /// "create/zeros 2048x2048", and "pool (6.36 µs); 1.18× as fast as malloc_async".
  std::vector<std::pair<std::string, std::string>> verdicts() const;

 private:
  struct Candidate {
    std::string strategy;
    std::optional<Facts> facts;
    double sum_ns = 0;
    double sum_noise = 0;
    double repetitions = 0;
    bool is_doubtful = false;

    double time() const { return sum_ns / repetitions; }
    double noise() const { return sum_noise / repetitions; }
  };
  struct Contest {
    std::string title;
    /// By Google Benchmark's numbers for the row, which follow the order of registration.
    std::map<std::pair<std::int64_t, std::int64_t>, Candidate> candidates{};
  };

  static std::vector<Candidate> ranked(const Contest& contest);
  static std::string verdict(const std::vector<Candidate>& ranked);

  std::vector<Contest> contests_;
  std::map<std::pair<std::string, std::vector<Parameter>>, std::size_t> contest_at_;
};

}  // namespace allocbench::detail
