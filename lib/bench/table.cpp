#include "table.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <sstream>

#include "compat.hpp"
#include "text/text.hpp"
#include "units.hpp"
#include "winners.hpp"

namespace allocbench::detail {
namespace {

using Run = benchmark::BenchmarkReporter::Run;

constexpr std::size_t screen_columns = 120;
constexpr std::size_t most_name_columns = 47;

struct Column {
  const char* title;
  std::size_t width;
};
constexpr Column figure_columns[] = {{"time", 9},  {"clock", 7},        {"host", 9}, {"device", 9},
                                     {"graph", 9}, {"rate/memory", 13}, {"noise", 7}};
using Cells = std::array<std::string, std::size(figure_columns)>;

std::string short_name(std::string name) {
  constexpr std::string_view suffix = "/manual_time";
  if (const std::size_t at = name.rfind(suffix); at != std::string::npos)
    name.erase(at, suffix.size());
  return printable(name);
}

std::optional<double> counter(const Run& run, const std::string& name) {
  const auto found = run.counters.find(name);
  return found != run.counters.end() ? std::optional<double>{found->second.value} : std::nullopt;
}

double nanoseconds(const Run& run) {
  return run.GetAdjustedRealTime() * 1e9 / benchmark::GetTimeUnitMultiplier(run.time_unit);
}

std::string for_shell(const std::string& word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view{"_-./=:,"}.find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return word;
  std::string quoted = "'";
  for (const char c : printable(word)) quoted += c == '\'' ? "'\\''" : std::string{c};
  return quoted + "'";
}

Cells figures_of(const Entry& entry) {
  const Run& run = entry.run;
  if (run.report_big_o) return {three_digits(run.GetAdjustedRealTime())};
  if (run.report_rms || run.aggregate_unit == benchmark::kPercentage)
    return {percent_text(run.real_accumulated_time)};
  const auto cell = [&](const char* name, std::string (*text)(double)) {
    const auto value = counter(run, name);
    return value ? text(*value) : "";
  };
  const std::string rate = cell("bytes_per_second", rate_text);
  if (!entry.facts) return {time_text(nanoseconds(run)), "", "", "", "", rate};
  const bool allocates = counter(run, "peak_bytes").value_or(0) >= 1;
  const std::string memory = cell(allocates ? "peak_bytes" : "peak_reserved_bytes", bytes_text);
  return {time_text(nanoseconds(run)),  name(entry.facts->clock),    cell("host_ns", time_text),
          cell("device_ns", time_text), cell("graph_ns", time_text), rate.empty() ? memory : rate,
          cell("noise", percent_text)};
}

/// The counters that have no column, less those that only a closer look needs.
std::vector<std::string> other_counters(const Entry& entry) {
  static const std::set<std::string> ours = {"host_ns",
                                             "device_ns",
                                             "total_ns",
                                             "graph_ns",
                                             "noise",
                                             "samples",
                                             "p50_ns",
                                             "p99_ns",
                                             "cpu_probe_ns",
                                             "max_ns",
                                             "peak_bytes",
                                             "peak_live_bytes",
                                             "peak_reserved_bytes"};
  std::vector<std::string> texts;
  for (const auto& [name, value] : entry.run.counters) {
    if (name == "bytes_per_second" || (entry.facts && ours.count(name) != 0)) continue;
    std::ostringstream text;
    text << printable(name) << '=' << value.value;
    texts.push_back(text.str());
  }
  return texts;
}

class Table final : public Output {
 public:
  Table(TableSettings settings, std::ostream& screen)
      : settings_(std::move(settings)), screen_(screen) {
    for (const std::string& name : settings_.names)
      name_width_ = std::max(name_width_, columns(short_name(name)) + std::size("_median") - 1);
    name_width_ = std::min(name_width_, most_name_columns);
  }

  void begin(const Context& context) override {
    RunContext& run = settings_.context;
    std::string machine = run["gpu_name"] == "none" ? "no GPU" : run["gpu_name"];
    if (run.count("pcie_link") != 0) machine += ", PCIe " + run["pcie_link"];
    line("", "allocbench " + run["allocbench_version"] + " on " + machine + ", CUDA " +
                 run["cuda_runtime"] + ", " +
                 counted(static_cast<std::size_t>(context.cpu_info.num_cpus), "CPU") + "; " +
                 run["option_dtype"] + " elements, " + run["option_cache"] + " cache");
    if (run["gpu_sharing_check"].rfind("unknown", 0) == 0)
      line("", "Whether another process uses the GPU is " + run["gpu_sharing_check"]);
    if (context.cpu_info.scaling == benchmark::CPUInfo::Scaling::ENABLED)
      line("", "The CPU changes its clock with the load, so host times will vary");
    Cells titles;
    for (std::size_t i = 0; i < titles.size(); ++i) titles[i] = figure_columns[i].title;
    screen_ << '\n' << figures_line("row", titles) << "  notes\n";
  }

  void write(const std::vector<Entry>& entries) override {
    for (const Entry& entry : entries) {
      const std::string name = short_name(entry.run.benchmark_name());
      if (const std::string& message = stop_message(entry.run); !message.empty()) {
        line(name_cell(name) + "  ",
             (has_failed(entry.run) ? "FAILED: " : "skipped: ") + printable(message));
        continue;
      }
      const std::string figures = figures_line(name, figures_of(entry));
      const std::string remarks = remarks_on(entry);
      if (columns(figures) + 2 + columns(remarks) <= screen_columns) {
        line(figures + "  ", remarks);
      } else {
        line(figures, "");
        line("    ", remarks);
      }
      rank(entry);
    }
    screen_.flush();
  }

  void end() override {
    if (!footnotes_.empty()) screen_ << '\n';
    for (std::size_t i = 0; i < footnotes_.size(); ++i) line(mark(i) + ' ', footnotes_[i]);

    const std::vector<Winners::Finding> findings = winners_.findings();
    std::size_t width = 0;
    for (const auto& finding : findings) width = std::max(width, columns(finding.group));
    width = std::min(width, most_name_columns);
    if (!findings.empty()) screen_ << "\nFastest\n";
    for (const auto& [group, verdict] : findings) {
      const bool fits = columns(group) <= width;
      if (!fits) line("  ", group);
      line("  " + padded(fits ? group : "", width + 2), verdict);
    }
    suggest_next();
    screen_.flush();
  }

 private:
  /// Writes `text` after `lead`, and wraps it under itself.
  void line(std::string lead, std::string_view text) {
    const std::size_t indent = columns(lead);
    const std::size_t room = screen_columns - std::min(indent, screen_columns - 1);
    do {
      std::size_t length = text.size();
      if (columns(text) > room) {
        length = room;
        while (length > 1 && (static_cast<unsigned char>(text[length]) & 0xC0) == 0x80) --length;
        if (const std::size_t blank = text.rfind(' ', length); blank - 1 < length) length = blank;
      }
      const std::string whole = lead + std::string{text.substr(0, length)};
      screen_ << whole.substr(0, whole.find_last_not_of(' ') + 1) << '\n';
      text = trimmed(text.substr(length));
      lead.assign(indent, ' ');
    } while (!text.empty());
  }

  /// A name that is too long gets a line of its own first.
  std::string name_cell(const std::string& name) {
    const bool fits = columns(name) <= name_width_;
    if (!fits) line("", name);
    return padded(fits ? name : "", name_width_);
  }

  std::string figures_line(const std::string& name, const Cells& cells) {
    std::string text = name_cell(name);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::size_t width = figure_columns[i].width;
      text += std::string(width - std::min(columns(cells[i]), width - 1), ' ') + cells[i];
    }
    return text;
  }

  static std::string mark(std::size_t index) { return '[' + std::to_string(index + 1) + ']'; }

  std::string footnote(const std::string& text) {
    auto found = std::find(footnotes_.begin(), footnotes_.end(), text);
    if (found == footnotes_.end()) found = footnotes_.insert(found, text);
    return mark(static_cast<std::size_t>(found - footnotes_.begin()));
  }

  /// Warnings in words; what many rows have in common, as a footnote.
  std::string remarks_on(const Entry& entry) {
    const Run& run = entry.run;
    if (run.run_type == Run::RT_Aggregate && run.aggregate_name != "mean") return {};
    std::vector<std::string> remarks;
    std::string marks;
    if (const auto& facts = entry.facts) {
      for (const auto& [note, detail] : facts->notes) {
        if (note == Note::ungated || note == Note::not_captured) {
          marks += footnote(facts->text(note));
        } else if (note != Note::noisy) {  // The noise has a column.
          remarks.push_back(facts->text(note));
        }
      }
      if (!facts->own_note.empty()) marks += footnote(facts->own_note);
    }
    if (!marks.empty()) remarks.push_back(marks);
    if (!run.report_label.empty()) remarks.push_back(printable(run.report_label));
    for (std::string& text : other_counters(entry)) remarks.push_back(std::move(text));
    std::string text;
    for (const std::string& remark : remarks) text += (text.empty() ? "" : " ") + remark;
    return text;
  }

  /// By its repetitions, or by their mean where only aggregates are shown.
  void rank(const Entry& entry) {
    const Run& run = entry.run;
    if (!entry.facts || (run.run_type == Run::RT_Aggregate && run.aggregate_name != "mean")) return;
    const std::string& arguments = run.run_name.args;
    winners_.add(printable(run.run_name.function_name + (arguments.empty() ? "" : "/") + arguments),
                 *entry.facts, nanoseconds(run), counter(run, "noise").value_or(0));
  }

  /// Commands are not wrapped, so that they can be copied.
  void suggest_next() {
    if (!settings_.saved_to.empty()) {
      screen_ << "\nNext, read the findings:\n  allocbench report " << for_shell(settings_.saved_to)
              << " -o report.html\n";
      return;
    }
    screen_ << "\nNext, save a baseline for `allocbench compare` and `allocbench report`:\n ";
    for (const std::string& word : settings_.command) screen_ << ' ' << for_shell(word);
    screen_ << " --benchmark_out=baseline.json\n";
  }

  TableSettings settings_;
  std::ostream& screen_;
  std::size_t name_width_ = 3;
  std::vector<std::string> footnotes_;
  Winners winners_;
};

}  // namespace

std::unique_ptr<Output> make_table(TableSettings settings, std::ostream& screen) {
  return std::make_unique<Table>(std::move(settings), screen);
}

}  // namespace allocbench::detail
