#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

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

}  // namespace allocbench::detail
