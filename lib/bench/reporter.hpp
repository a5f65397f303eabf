#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include "output.hpp"
#include "progress.hpp"

namespace allocbench::detail {

/// Stands between Google Benchmark and an Output. It drops rows that cannot run here, joins each
/// run with its record and facts, fails those that were registered wrongly, and keeps NaN out.
class Reporter final : public benchmark::BenchmarkReporter {
 public:
  explicit Reporter(std::unique_ptr<Output> output, Progress* progress = nullptr)
      : output_(std::move(output)), progress_(progress) {}

  bool ReportContext(const Context& context) override;
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

  bool has_output() const noexcept { return started_; }
  bool has_failures() const noexcept { return failed_; }
  /// Row names, by the reason that they were left out.
  const std::map<std::string, std::set<std::string>>& left_out() const noexcept {
    return left_out_;
  }

 private:
  /// Takes our counters out of `run`, and fails it if it was registered wrongly.
  std::optional<Facts> take_facts(Run& run);

  std::unique_ptr<Output> output_;
  Progress* progress_;
  std::optional<Context> context_;
  std::map<std::string, std::set<std::string>> left_out_;
  double row_of_aggregates_ = 0;
  bool started_ = false;
  bool failed_ = false;
};

}  // namespace allocbench::detail
