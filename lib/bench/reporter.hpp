#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

namespace allocbench::detail {

/// Shows which row is running, on standard error if that is a terminal.
class Progress {
 public:
  explicit Progress(std::vector<std::string> names);
  void show_next();
  void finished(const std::string& name);
  void hide() const;

 private:
  std::vector<std::string> names_;
  std::set<std::string> finished_;
  std::size_t next_ = 0;
  bool on_terminal_;
};

/// Stands before one of Google Benchmark's reporters. It drops rows that cannot run here, counts
/// failures, keeps NaN out of JSON, and gives CSV every column.
class Reporter final : public benchmark::BenchmarkReporter {
 public:
  Reporter(benchmark::BenchmarkReporter& inner, bool is_csv, Progress* progress = nullptr)
      : inner_(inner), is_csv_(is_csv), progress_(progress) {}

  bool ReportContext(const Context& context) override;
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

  bool has_output() const noexcept { return started_; }
  /// Whether all the output reached its stream, which Google Benchmark closes unchecked.
  bool is_written() const noexcept { return written_; }
  bool has_failures() const noexcept { return failed_; }
  /// Row names, by the reason that they were left out.
  const std::map<std::string, std::set<std::string>>& left_out() const noexcept {
    return left_out_;
  }

 private:
  void pass_on(const std::vector<Run>& runs);

  benchmark::BenchmarkReporter& inner_;
  bool is_csv_;
  Progress* progress_;
  std::optional<Context> context_;
  std::vector<Run> held_;
  std::map<std::string, std::set<std::string>> left_out_;
  bool started_ = false;
  bool written_ = false;
  bool failed_ = false;
};

}  // namespace allocbench::detail
