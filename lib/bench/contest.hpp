#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include <allocbench/bench/sweep.hpp>

#include "row_runner.hpp"

namespace allocbench::detail {

/// The rows of one point of a sweep.
///
/// Google Benchmark runs one row at a time, but these must take turns. So whichever is asked for a
/// result that it does not have races all that the filter selects, and the others keep their
/// results until they are asked. No buffer outlasts the race.
class Contest {
 public:
  /// `cache` overrides the workloads' own.
  Contest(Point point, std::optional<Cache> cache, bool one_at_a_time);

  /// Before any has run.
  void add_row(const std::string& name, Role role, std::function<void(SweepRow&)> strategy);
  const std::string& name(std::size_t row) const { return members_[row].runner.name(); }

  /// Answers one of Google Benchmark's calls.
  void run(std::size_t row, benchmark::State& state);

 private:
  struct Member {
    RowRunner runner;
    Role role;
    std::function<void(SweepRow&)> strategy;
    std::list<Result> waiting{};           ///< One for each repetition that it has not reported.
    std::optional<std::string> failure{};  ///< It is reported after those.
  };
  class Attempt;

  void measure(Member& own, const Request& request);

  Point point_;
  std::optional<Cache> cache_;
  std::vector<Member> members_;
  const char* apart_because_;  ///< Null while they take turns.
};

}  // namespace allocbench::detail
