#include "reporter.hpp"

#include <cmath>

#include "compat.hpp"
#include "records.hpp"
#include "row_runner.hpp"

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

std::optional<double> take_counter(Run& run, const char* name) {
  const auto counter = run.counters.extract(name);
  return counter ? std::optional<double>{counter.mapped().value} : std::nullopt;
}

}  // namespace

bool Reporter::ReportContext(const Context& context) {
  // Held back, so that a run with no rows prints nothing.
  context_.emplace(context);
  if (progress_ != nullptr) progress_->show_next();
  return true;
}

std::optional<Facts> Reporter::take_facts(Run& run) {
  const std::optional<double> packed = take_counter(run, facts_counter);
  std::optional<double> row = take_counter(run, row_counter);
  clean(run);
  if (!row || has_failed(run)) return std::nullopt;

  // Of a row's aggregates the mean comes first, and only it keeps the counter's value.
  const bool is_aggregate = run.run_type == Run::RT_Aggregate;
  if (is_aggregate && run.aggregate_name == "mean") row_of_aggregates_ = *row;
  const long index = std::lround(is_aggregate ? row_of_aggregates_ : *row) - 1;
  if (!packed || index < 0) {
    const bool has_a_time =
        run.real_accumulated_time > 0 || (is_aggregate && run.aggregate_name != "mean");
    if (!has_a_time) mark_failed(run, needs_measure);
    return std::nullopt;
  }
  if (run.run_name.time_type.find("manual_time") == std::string::npos) {
    mark_failed(run, needs_manual_time);
    return std::nullopt;
  }
  const Facts& facts = session().facts.at(static_cast<std::size_t>(index));
  return is_aggregate ? facts : facts.unpacked(static_cast<unsigned>(*packed));
}

void Reporter::ReportRuns(const std::vector<Run>& runs) {
  std::vector<ReportedRun> reports;
  for (const Run& run : runs) {
    if (progress_ != nullptr) progress_->finished(run.run_name.str());
    const std::string& message = stop_message(run);
    // A comparison in turns counts the rows in the output, to know which one is running.
    if (message.rfind(left_out_prefix, 0) == 0) {
      left_out_[message.substr(left_out_prefix.size())].insert(run.run_name.str());
      if (session().turns.is_on()) reports.push_back({run});
      continue;
    }
    ReportedRun& reported = reports.emplace_back(ReportedRun{run, record_of(run.run_name)});
    const std::optional<double> samples = take_counter(reported.run, samples_counter);
    reported.facts = take_facts(reported.run);
    if (samples && reported.facts && run.run_type != Run::RT_Aggregate)
      reported.samples_ns = session().samples.at(static_cast<std::size_t>(*samples));
    failed_ |= has_failed(reported.run);
  }
  if (progress_ != nullptr) progress_->hide();
  if (!reports.empty() && context_) {
    if (!std::exchange(started_, true)) output_->begin(*context_);
    output_->write(reports);
  }
  if (progress_ != nullptr) progress_->show_next();
}

void Reporter::Finalize() {
  if (progress_ != nullptr) progress_->hide();
  if (started_) output_->end();
}

}  // namespace allocbench::detail
