#pragma once

#include <string>
#include <vector>

#include <benchmark/benchmark.h>

namespace allocbench::detail {

/// The names of the rows that `filter` selects, in order. Throws std::invalid_argument if there
/// are none, or if it is not a regular expression.
std::vector<std::string> selected_names(const std::string& filter);

/// Runs the rows `names`, which --benchmark_filter selects. `file` may be null.
///
/// An exception from a benchmark that we do not wrap ends Google Benchmark's pass over the rows.
/// That row is then reported as failed, and further passes run the rows after it. The reporters
/// see one run.
void run_in_passes(const std::vector<std::string>& names, benchmark::BenchmarkReporter& display,
                   benchmark::BenchmarkReporter* file);

}  // namespace allocbench::detail
