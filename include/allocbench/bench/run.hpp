#pragma once

#include <functional>

namespace allocbench {

/// A whole main: reads our flags and Google Benchmark's, calls `register_rows` with `options()`
/// set, and runs. Returns 0 if all is well, 1 if a row failed, and 2 for unusable arguments or
/// input. An exception from a benchmark fails its row alone, unless the row has `Threads`. An
/// existing --benchmark_out file is replaced only by a complete one.
int run(int argc, char** argv, const std::function<void()>& register_rows = {});

}  // namespace allocbench
