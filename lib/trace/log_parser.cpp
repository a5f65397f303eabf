#include "log_parser.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fields.hpp"
#include "header.hpp"
#include "last_row.hpp"
#include "log_entry.hpp"
#include "message.hpp"
#include "time_span.hpp"
#include "trace_builder.hpp"
#include "values.hpp"

namespace allocbench::trace_detail {
namespace {

constexpr const char* header_advice =
    "; an RMM log starts with the line Thread,Time,Action,Pointer,Size,Stream";

bool is_blank_or_comment(std::string_view text) {
  text = trim(text);
  if (text.find_first_not_of(" \t,;|\"") == std::string_view::npos) return true;
  return text.front() == '#' &&
         !is_spreadsheet_error(text.substr(0, text.find_first_of(delimiters)));
}

class LogParser {
 public:
  explicit LogParser(const TraceLimits& limits) : limits_(limits), builder_(trace_, limits) {}

  void add(const Line& line) {
    if (!header_ && line.number - 1 > limits_.lines_before_header) {
      refuse_without_header(InputError("no header within the limit of " +
                                       std::to_string(limits_.lines_before_header) + " lines" +
                                       header_advice));
    }
    if (is_blank_or_comment(line.text)) return;
    if (header_) {
      add_under_header(line, *header_);
    } else {
      add_above_header(line);
    }
  }

  Trace finish() {
    if (!header_) {
      refuse_without_header(InputError(std::string{"no header found"} + header_advice));
    }
    if (trace_.allocations == 0) {
      if (incomplete_row_) throw InputError(*incomplete_row_);
      const std::string notice = trace_.notice();
      throw InputError("the log has no allocations" + (notice.empty() ? "" : " (" + notice + ")") +
                       "; turn logging on before the program allocates, and flush it at the end");
    }
    trace_.last_line_cut = incomplete_row_.has_value();
    trace_.recorded_seconds = span_.seconds();
    return std::move(trace_);
  }

 private:
  void add_above_header(const Line& line) {
    if (auto header = Header::parse(line.text)) {
      if (header->defect().empty()) {
        header_ = std::move(header);
        return;
      }
      // It may yet turn out to be a title that happens to name columns.
      defective_header_.emplace(line.number, header->defect());
    } else if (resembles_whole_row(line.text)) {
      refuse_without_header(
          InputError(line.number, std::string{"a row comes before any header"} + header_advice));
    }
    ignore(line);
  }

  [[noreturn]] void refuse_without_header(const InputError& otherwise) const {
    throw defective_header_.value_or(otherwise);
  }

  void add_under_header(const Line& line, const Header& header) {
    split_fields(line.text, header.delimiter(), fields_);
    const bool wide_enough = fields_.size() >= header.width();
    if (wide_enough && parse_action(fields_[header.position(Column::action)])) {
      add_row(line, header);
      return;
    }
    if (auto repeated = Header::parse(line.text)) {
      if (!repeated->defect().empty()) throw InputError(line.number, repeated->defect());
      header_ = std::move(repeated);
    } else if (line.text.find('\0') != std::string_view::npos) {
      set_aside(line, "holds NUL bytes");
    } else if (!resembles_part_of_row(line.text)) {
      ignore(line);
    } else if (wide_enough) {
      add_row(line, header);  // Its action is unknown or cut short.
    } else {
      set_aside(line, "has " + field_counts(header));
    }
  }

  void add_row(const Line& line, const Header& header) {
    if (incomplete_row_) throw InputError(*incomplete_row_);
    const auto surplus = fields_.begin() + static_cast<std::ptrdiff_t>(header.width());
    if (std::any_of(surplus, fields_.end(), [](auto field) { return !field.empty(); })) {
      throw damaged(line, "has " + field_counts(header));
    }
    const bool open_ended = !line.terminated && fields_.size() == header.width();
    if (open_ended && lacks_last_value(fields_, header)) {
      set_aside(line, "is cut short");
      return;
    }
    const LogEntry entry = parse_entry(fields_, header, line.number);
    Ending ending = Ending::whole;
    if (open_ended && line.text.back() != '"') {
      ending = judge_ending(entry, fields_.back(), header, stream_spellings_,
                            builder_.live_bytes_at(entry.pointer));
    }
    if (ending == Ending::cut) {
      set_aside(line, "is cut short");
      return;
    }
    const std::uint32_t streams_before = trace_.stream_count;
    if (!builder_.add(entry)) return;
    const std::size_t time = header.position(Column::time);
    span_.add(time == Header::absent ? "" : fields_[time]);
    trace_.last_line_doubtful = ending == Ending::doubtful;
    // The default stream has two handles, so its second does not raise the count.
    if (trace_.stream_count != streams_before || entry.stream <= legacy_default_stream) {
      stream_spellings_.try_emplace(entry.stream, fields_[header.position(Column::stream)]);
    }
  }

  /// An incomplete row is where the recording stopped if it is the last, and damage otherwise.
  void set_aside(const Line& line, const std::string& problem) {
    if (incomplete_row_) throw InputError(*incomplete_row_);
    incomplete_row_ = damaged(line, problem);
  }

  void ignore(const Line& line) {
    // Too little of a row may be left to recognise it: the start of its thread or its time.
    if (header_ && !line.terminated && !incomplete_row_ &&
        line.text.find_first_not_of("0123456789:.\",;\t") == std::string_view::npos) {
      set_aside(line, "is cut short");
    } else if (trace_.ignored_lines++ == 0) {
      trace_.first_ignored_line = line.number;
    }
  }

  static InputError damaged(const Line& line, const std::string& problem) {
    return {line.number, "the row " + quote(line.text) + " " + problem + "; repair or remove it"};
  }

  [[nodiscard]] std::string field_counts(const Header& header) const {
    return std::to_string(fields_.size()) + (fields_.size() == 1 ? " field" : " fields") +
           " where the header has " + std::to_string(header.width());
  }

  TraceLimits limits_;
  Trace trace_;
  TraceBuilder builder_;
  TimeSpan span_;
  std::optional<Header> header_;
  std::optional<InputError> defective_header_;
  std::optional<InputError> incomplete_row_;
  std::vector<std::string_view> fields_;
  StreamSpellings stream_spellings_;
};

}  // namespace

Trace parse_log(LineReader& lines, const TraceLimits& limits) {
  LogParser parser{limits};
  while (const auto line = lines.next()) parser.add(*line);
  return parser.finish();
}

}  // namespace allocbench::trace_detail
