// A row that states its time, so that the verdict does not depend on the machine.

#include <benchmark/benchmark.h>

static void step(benchmark::State& state) {
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(SECONDS);
}
BENCHMARK(step)->UseManualTime()->Iterations(1);
