#pragma once

#include <functional>
#include <optional>
#include <string>

#include <allocbench/bench/row.hpp>

#include "result.hpp"

namespace allocbench::detail {

/// The GPU that rows use. Throws CannotRun, with the reason, if there is none.
Device selected_gpu();

/// Frees what the last row still owns.
void release_current_row() noexcept;

/// Whether any row has failed in this process.
bool any_row_failed() noexcept;

/// Takes one row through the calls that Google Benchmark makes for it: calibration rounds with
/// growing iteration counts, then repetitions.
class RowRunner {
 public:
  /// Runs one call's `body`. If that throws, this call and all later ones report the failure.
  void run(benchmark::State& state, const std::function<void()>& body);

  // Only from inside `body`:

  Row& row();
  /// Where a Workload that outlasts a call is kept, until the row's memory is released.
  std::optional<Workload>& prepared();
  void measure(benchmark::State& state, Workload& workload);
  /// Answers a calibration round with the last result, if that sampled long enough for it.
  bool answer_again(benchmark::State& state);

 private:
  void stop(benchmark::State& state);
  void publish(benchmark::State& state);

  benchmark::IterationCount last_request_ = 0;
  bool fixed_ = false;
  bool answered_ = false;
  Result last_;
  std::optional<std::string> stopped_because_;
  bool left_out_ = false;
};

/// Fails a call without touching any row's state.
void fail(benchmark::State& state, const std::string& message);

}  // namespace allocbench::detail
