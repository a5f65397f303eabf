#pragma once

#include <string>
#include <vector>

namespace allocbench::detail {

/// In seconds. Batches make a short run enough.
inline constexpr const char* default_min_time = "0.025";

/// The flags of Google Benchmark that `run` must know, from the arguments or the environment.
struct BenchmarkFlags {
  std::string filter;
  std::string format;
  std::string out;
  std::string out_format;
  std::string min_time;  ///< Spelled as the linked version wants it.
  bool list_only = false;
  bool format_was_given = false;
  bool interleaved = false;
  bool min_time_was_given = false;
};

/// Throws std::invalid_argument for values that Google Benchmark would answer with its usage text
/// and status 0, or with an abort.
BenchmarkFlags read_benchmark_flags(const std::vector<std::string>& arguments);

/// benchmark::Initialize, to be called once. Later flags override earlier ones. Throws for any that
/// is unknown.
void initialize_benchmark(const std::string& program, std::vector<std::string> arguments);

}  // namespace allocbench::detail
