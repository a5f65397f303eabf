#include "passes.hpp"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <list>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "compat.hpp"
#include "session.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

using Pending = std::list<std::string>;

/// Hands the runs of every pass to one reporter, which it does not finalize.
class Relay final : public benchmark::BenchmarkReporter {
 public:
  /// Rows that are reported leave `pending`, if that is given.
  Relay(benchmark::BenchmarkReporter* to, Pending* pending) : to_(to), pending_(pending) {}

  bool ReportContext(const Context& context) override {
    first_family_ = next_family_;
    return to_->ReportContext(context);
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    std::vector<Run> renumbered = runs;
    for (Run& run : renumbered) {
      run.family_index += first_family_;  // Each pass counts from zero, and compare.py sorts by it.
      next_family_ = std::max(next_family_, run.family_index + 1);
    }
    if (pending_ != nullptr && !runs.empty()) {
      const auto row = std::find(pending_->begin(), pending_->end(), runs[0].run_name.str());
      if (row != pending_->end()) pending_->erase(row);
      session().release_row();  // A plain function makes its buffers before it calls us.
    }
    to_->ReportRuns(renumbered);
  }

  void report_failure(const std::string& name, const std::string& message) {
    Run run{};
    run.run_name.function_name = name;
    run.family_index = next_family_ - first_family_;
    run.per_family_instance_index = 0;
    run.repetition_index = 0;
    run.repetitions = 1;
    mark_failed(run, message);
    if (to_ != nullptr) ReportRuns({run});
  }

 private:
  benchmark::BenchmarkReporter* to_;
  Pending* pending_;
  std::int64_t first_family_ = 0;
  std::int64_t next_family_ = 0;
};

/// Selects the first of these rows: as many as std::regex is sure to take.
std::string filter_for(const Pending& pending) {
  constexpr std::size_t most_characters = 20'000;
  constexpr std::string_view special = R"(.[\()*+?{|^$)";
  std::string choices;
  for (const std::string& name : pending) {
    if (choices.size() > most_characters) break;
    if (!choices.empty()) choices += '|';
    for (const char letter : name) {
      if (special.find(letter) != std::string_view::npos) choices += '\\';
      choices += letter;
    }
  }
  return "^(" + choices + ")$";
}

}  // namespace

std::vector<std::string> selected_names(const std::string& filter) {
  std::stringstream listed;
  std::ostringstream errors;
  benchmark::ConsoleReporter reporter;
  reporter.SetOutputStream(&listed);
  reporter.SetErrorStream(&errors);
  set_list_only(true);
  benchmark::RunSpecifiedBenchmarks(&reporter);
  std::vector<std::string> names;
  for (std::string name; std::getline(listed, name);) names.push_back(name);
  if (!names.empty()) return names;
  if (errors.str().find("Could not compile") != std::string::npos) {
    throw std::invalid_argument("--benchmark_filter: " + in_quotes(filter) +
                                " is not a regular expression");
  }
  throw std::invalid_argument("no row matches the filter " + in_quotes(filter) +
                              "; --benchmark_list_tests lists them");
}

void run_in_passes(const std::vector<std::string>& names, benchmark::BenchmarkReporter& display,
                   benchmark::BenchmarkReporter* file) {
  Pending pending{names.begin(), names.end()};
  Relay to_display{&display, &pending};
  Relay to_file{file, nullptr};
  set_list_only(false);
  for (std::string filter = benchmark::GetBenchmarkFilter(); !pending.empty();
       filter = filter_for(pending)) {
    try {
      const std::size_t rows_before = pending.size();
      benchmark::RunSpecifiedBenchmarks(&to_display, file != nullptr ? &to_file : nullptr, filter);
      if (pending.size() == rows_before) break;
    } catch (...) {
      if (pending.empty()) throw;
      if (stop_interleaving()) {
        std::cerr << "allocbench: a row threw an exception; to tell which, the rows that are left "
                     "run in order\n";
        continue;
      }
      const std::string name = pending.front();
      const std::string message = session().stop_row(name);
      to_display.report_failure(name, message);
      to_file.report_failure(name, message);
      pending.remove(name);  // A filter cannot tell namesakes apart.
    }
  }
  display.Finalize();
  if (file != nullptr) file->Finalize();
}

}  // namespace allocbench::detail
