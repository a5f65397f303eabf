#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include "timing/facts.hpp"

namespace allocbench::detail {

/// A repetition or an aggregate, on its way out.
struct Entry {
  benchmark::BenchmarkReporter::Run run;
  std::optional<Facts> facts;  ///< Only the rows that we measured have them.
};

/// One form of the results. `begin` comes just before the first entries, if there are any.
class Output {
 public:
  using Context = benchmark::BenchmarkReporter::Context;

  Output() = default;
  virtual ~Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  virtual void begin(const Context& context) = 0;
  virtual void write(const std::vector<Entry>& entries) = 0;
  virtual void end() = 0;
};

/// One of Google Benchmark's formats, as its own reporter writes it: "console", "json" or "csv".
/// What that format puts beside the results goes to `errors`.
std::unique_ptr<Output> make_stock_output(const std::string& format, bool is_display,
                                          std::ostream& results, std::ostream& errors);

}  // namespace allocbench::detail
