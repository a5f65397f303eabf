#include "reporter.hpp"

#include <cmath>
#include <iostream>

#include <unistd.h>

#include "compat.hpp"
#include "text.hpp"

namespace allocbench::detail {
namespace {

using Run = benchmark::BenchmarkReporter::Run;

void clean(Run& run) {
  for (auto counter = run.counters.begin(); counter != run.counters.end();) {
    counter =
        std::isfinite(counter->second.value) ? std::next(counter) : run.counters.erase(counter);
  }
  // Iterations are nominal, so the process's CPU time over them would mean nothing.
  const auto host = run.counters.find("host_ns");
  if (host == run.counters.end()) return;
  const bool is_ratio =
      run.run_type == Run::RT_Aggregate && run.aggregate_unit == benchmark::kPercentage;
  run.cpu_accumulated_time =
      host->second.value * (is_ratio ? 1 : 1e-9 * static_cast<double>(run.iterations));
}

}  // namespace

Progress::Progress(std::vector<std::string> names)
    : names_(std::move(names)), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show_next() {
  while (next_ < names_.size() && finished_.count(names_[next_]) != 0) ++next_;
  if (!on_terminal_ || next_ == names_.size()) return;
  std::cerr << "\r\x1B[K[" << finished_.size() + 1 << '/' << names_.size() << "] "
            << printable(names_[next_].substr(0, 64)) << std::flush;
}

void Progress::finished(const std::string& name) { finished_.insert(name); }

void Progress::hide() const {
  if (on_terminal_) std::cerr << "\r\x1B[K" << std::flush;
}

bool Reporter::ReportContext(const Context& context) {
  // Held back, so that a run with no rows prints nothing.
  context_.emplace(context);
  if (progress_ != nullptr) progress_->show_next();
  return true;
}

void Reporter::ReportRuns(const std::vector<Run>& runs) {
  std::vector<Run> kept;
  for (const Run& run : runs) {
    if (progress_ != nullptr) progress_->finished(run.run_name.str());
    const std::string& message = stop_message(run);
    if (message.rfind(left_out_prefix, 0) == 0) {
      left_out_[message.substr(left_out_prefix.size())].insert(run.run_name.str());
      continue;
    }
    failed_ |= has_failed(run);
    clean(kept.emplace_back(run));
  }
  if (progress_ != nullptr) progress_->hide();
  // CSV takes its columns from the first runs that it sees.
  if (is_csv_) {
    held_.insert(held_.end(), kept.begin(), kept.end());
  } else {
    pass_on(kept);
  }
  if (progress_ != nullptr) progress_->show_next();
}

void Reporter::pass_on(const std::vector<Run>& runs) {
  if (runs.empty() || !context_) return;
  if (!started_) {
    inner_.SetOutputStream(&GetOutputStream());
    inner_.SetErrorStream(&GetErrorStream());
    inner_.ReportContext(*context_);
    started_ = true;
  }
  inner_.ReportRuns(runs);
  GetOutputStream().flush();
}

void Reporter::Finalize() {
  if (progress_ != nullptr) progress_->hide();
  pass_on(held_);
  if (started_) inner_.Finalize();
  written_ = GetOutputStream().flush().good();
}

}  // namespace allocbench::detail
