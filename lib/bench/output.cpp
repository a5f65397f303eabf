#include "output.hpp"

#include <iomanip>
#include <sstream>

#include "compat.hpp"

namespace allocbench::detail {
namespace {

using Run = benchmark::BenchmarkReporter::Run;

/// Our label, then the user's.
Run labelled(const Entry& entry) {
  Run run = entry.run;
  if (entry.facts)
    run.report_label =
        entry.facts->label() + (run.report_label.empty() ? "" : "; ") + run.report_label;
  return run;
}

class StockOutput : public Output {
 public:
  StockOutput(std::shared_ptr<benchmark::BenchmarkReporter> reporter, std::ostream& results,
              std::ostream& errors)
      : reporter_(std::move(reporter)), results_(results) {
    reporter_->SetOutputStream(&results);
    reporter_->SetErrorStream(&errors);
  }

  void begin(const Context& context) override { reporter_->ReportContext(context); }

  void write(const std::vector<Entry>& entries) override {
    std::vector<Run> runs;
    runs.reserve(entries.size());
    for (const Entry& entry : entries) runs.push_back(labelled(entry));
    reporter_->ReportRuns(runs);
    results_.flush();
  }

  void end() override {
    reporter_->Finalize();
    results_.flush();
  }

 protected:
  std::shared_ptr<benchmark::BenchmarkReporter> reporter_;
  std::ostream& results_;
};

/// CSV takes its columns from the first runs that it sees, so it gets them all at once.
class CsvOutput final : public StockOutput {
 public:
  using StockOutput::StockOutput;

  void write(const std::vector<Entry>& entries) override {
    held_.insert(held_.end(), entries.begin(), entries.end());
  }

  void end() override {
    StockOutput::write(held_);
    StockOutput::end();
  }

 private:
  std::vector<Entry> held_;
};

/// Adds the facts to each entry, as one more member.
class JsonOutput final : public StockOutput {
 public:
  using StockOutput::StockOutput;

  void write(const std::vector<Entry>& entries) override {
    for (const Entry& entry : entries) {
      std::ostringstream written;
      reporter_->SetOutputStream(&written);
      reporter_->ReportRuns({labelled(entry)});
      reporter_->SetOutputStream(&results_);
      std::string text = written.str();
      if (entry.facts) text.insert(text.rfind('\n', text.rfind('}')), member(*entry.facts));
      results_ << text;
    }
    results_.flush();
  }

 private:
  /// Notes hold no control characters, so quoting is all the escaping that they need.
  static std::string member(const Facts& facts) {
    std::ostringstream json;
    json << ",\n      " << R"("allocbench": {"clock": ")" << name(facts.clock) << R"(", "cache": ")"
         << name(facts.cache) << R"(", "notes": [)";
    const char* separator = "";
    for (const std::string& note : facts.texts())
      json << std::exchange(separator, ", ") << std::quoted(note);
    return json.str() + "]}";
  }
};

std::shared_ptr<benchmark::BenchmarkReporter> file_reporter(const std::string& format) {
  if (format == "json") return std::make_shared<benchmark::JSONReporter>();
  if (format == "console")
    return std::make_shared<benchmark::ConsoleReporter>(benchmark::ConsoleReporter::OO_None);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return std::unique_ptr<benchmark::BenchmarkReporter>{new benchmark::CSVReporter};
#pragma GCC diagnostic pop
}

}  // namespace

std::unique_ptr<Output> make_stock_output(const std::string& format, bool is_display,
                                          std::ostream& results, std::ostream& errors) {
  const auto reporter = is_display ? stock_display_reporter() : file_reporter(format);
  if (format == "json") return std::make_unique<JsonOutput>(reporter, results, errors);
  if (format == "csv") return std::make_unique<CsvOutput>(reporter, results, errors);
  return std::make_unique<StockOutput>(reporter, results, errors);
}

}  // namespace allocbench::detail
