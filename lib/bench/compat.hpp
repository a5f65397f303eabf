#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

// Google Benchmark has no version macro, so its differences are found by feature.

namespace allocbench::detail {

template <class State, class = void>
inline constexpr bool has_skips = false;
template <class State>
inline constexpr bool has_skips<State, std::void_t<decltype(std::declval<State&>().skipped())>> =
    true;

/// Skips, and suffixes on --benchmark_min_time, both came in 1.8.
inline constexpr bool is_benchmark_1_8 = has_skips<benchmark::State>;

/// Opens the message of a row that is left out, which 1.7 can only report as an error.
inline constexpr std::string_view left_out_prefix = "cannot run here: ";

inline bool is_left_out(const std::string& message) {
  return message.rfind(left_out_prefix, 0) == 0;
}

template <class State>
bool has_stopped(const State& state) {
  if constexpr (has_skips<State>) {
    return state.skipped();
  } else {
    return state.error_occurred();
  }
}

template <class State>
void skip(State& state, const std::string& message) {
  if constexpr (has_skips<State>) {
    state.SkipWithMessage(message);
  } else {
    state.SkipWithError(message.c_str());
  }
}

template <class Run>
const std::string& stop_message(const Run& run) {
  if constexpr (is_benchmark_1_8) {
    return run.skip_message;
  } else {
    return run.error_message;
  }
}

template <class Run>
bool has_failed(const Run& run) {
  if constexpr (is_benchmark_1_8) {
    return run.skipped == decltype(run.skipped)::SkippedWithError;
  } else {
    return run.error_occurred;
  }
}

template <class Run>
void mark_failed(Run& run, const std::string& message) {
  if constexpr (is_benchmark_1_8) {
    run.skipped = decltype(run.skipped)::SkippedWithError;
    run.skip_message = message;
  } else {
    run.error_occurred = true;
    run.error_message = message;
  }
}

/// The benchmark's name without its arguments. Empty before 1.8.
template <class State>
std::string function_name(const State& state) {
  if constexpr (is_benchmark_1_8) {
    return state.name();
  } else {
    return {};
  }
}

const std::vector<std::int64_t>& arguments_of(const benchmark::State& state);
/// Whether the loop over `state` has begun.
bool has_started(const benchmark::State& state);

/// Runs the program again with fixed addresses, where the stock main would.
void reenter_as_stock_main(int argc, char** argv);

/// From --benchmark_min_time; zero if that is a count.
double min_time_ns();

/// Whether --benchmark_filter selects the row with this whole name.
bool is_selected(const std::string& name);

/// Has RunSpecifiedBenchmarks list the rows, or run them, whatever the command line said.
void set_list_only(bool list_only);

/// Has later runs take the rows in order. Returns whether they were interleaved until now.
bool stop_interleaving();

/// The reporter for --benchmark_format.
std::shared_ptr<benchmark::BenchmarkReporter> stock_display_reporter();

}  // namespace allocbench::detail
