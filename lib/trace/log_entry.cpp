#include "log_entry.hpp"

#include <string>

#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

std::string complaint(Column column, std::string_view text) {
  const std::string repair = "; repair or remove the row";
  if (text.empty()) return name_of(column) + " is empty" + repair;

  const std::string subject = name_of(column) + " " + quote(text);
  if (column == Column::action) {
    return subject + " is not allocate, free or allocate failure" + repair;
  }
  const auto only = [text](std::string_view characters) {
    return text.find_first_not_of(characters) == std::string_view::npos;
  };
  if (only("0123456789.,Ee+") && !only("0123456789Ee") && !only("0123456789.,+")) {
    return subject + " is in scientific notation, which loses digits; use the original log, " +
           "not one saved by a spreadsheet";
  }
  if (only("0123456789.,") && !only("0123456789")) {
    return subject + " may be a fraction; write it as a whole number with no separators";
  }
  if (column == Column::pointer || column == Column::stream) {
    return subject + " is not a 64-bit value in decimal, or in hexadecimal after 0x" + repair;
  }
  return subject + " is not a whole number from 0 to 2^64 - 1" + repair;
}

}  // namespace

LogEntry parse_entry(const std::vector<std::string_view>& fields, const Header& header,
                     std::uint32_t line) {
  const auto read = [&](Column column, auto parse) {
    const std::string_view text = fields[header.position(column)];
    const auto value = parse(text, header.delimiter());
    if (!value) throw InputError(line, complaint(column, text));
    return *value;
  };
  LogEntry entry{};
  entry.line = line;
  entry.action =
      read(Column::action, [](std::string_view text, char) { return parse_action(text); });
  entry.pointer = read(Column::pointer, parse_handle);
  entry.bytes = read(Column::size, parse_whole_number);
  entry.stream = read(Column::stream, parse_handle);
  if (entry.stream == per_thread_default_stream &&
      header.position(Column::thread) != Header::absent) {
    entry.thread = read(Column::thread, parse_handle);
  }
  return entry;
}

}  // namespace allocbench::trace_detail
