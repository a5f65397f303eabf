#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <allocbench/bench/record.hpp>

#include "timing/facts.hpp"

namespace allocbench::detail {

/// A repetition or an aggregate, on its way out.
struct ReportedRun {
  benchmark::BenchmarkReporter::Run run;
  RowRecord record{};
  std::optional<Facts> facts{};      ///< Only the rows that we measured have them.
  std::vector<double> samples_ns{};  ///< Only with --samples.

  /// The time of one iteration.
  double nanoseconds() const {
    return run.GetAdjustedRealTime() * 1e9 / benchmark::GetTimeUnitMultiplier(run.time_unit);
  }
  std::optional<double> counter(const std::string& name) const {
    const auto found = run.counters.find(name);
    return found != run.counters.end() ? std::optional<double>{found->second.value} : std::nullopt;
  }
};

/// One form of the results. `begin` comes just before the first reports, if there are any.
class Output {
 public:
  using Context = benchmark::BenchmarkReporter::Context;

  Output() = default;
  virtual ~Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  virtual void begin(const Context& context) = 0;
  virtual void write(const std::vector<ReportedRun>& reports) = 0;
  virtual void end() = 0;
};

/// One of Google Benchmark's formats, as its own reporter writes it: "console", "json" or "csv".
/// What that format puts beside the results goes to `errors`.
std::unique_ptr<Output> make_stock_output(const std::string& format, bool is_display,
                                          std::ostream& results, std::ostream& errors);

}  // namespace allocbench::detail
