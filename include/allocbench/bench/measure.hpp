#pragma once

#include <utility>

#include <benchmark/benchmark.h>

#include <allocbench/timing/workload.hpp>

namespace allocbench {

/// Times `workload` on a stream of yours, the default one included, in any benchmark function. Call
/// it once, in place of the usual loop, and register the function with `UseManualTime()`.
///
/// It warms up, samples, verifies, and sets the row's time and counters. If the workload throws or
/// CUDA fails, the row fails and `measure` returns as usual.
void measure(benchmark::State& state, StreamRef stream, Workload workload);

/// For whatever converts to a `cudaStream_t`.
inline void measure(benchmark::State& state, cudaStream_t stream, Workload workload) {
  measure(state, StreamRef{stream}, std::move(workload));
}

}  // namespace allocbench
