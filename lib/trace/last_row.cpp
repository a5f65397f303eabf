#include "last_row.hpp"

#include <algorithm>

#include "values.hpp"

namespace allocbench::trace_detail {
namespace {

bool ends_in(const Header& header, Column column) {
  return header.position(column) == header.width() - 1;
}

}  // namespace

bool lacks_last_value(const std::vector<std::string_view>& fields, const Header& header) {
  if (!is_unfinished_value(fields.back())) return false;
  if (ends_in(header, Column::thread)) {
    return parse_handle(fields[header.position(Column::stream)], header.delimiter()) ==
           per_thread_default_stream;
  }
  return ends_in(header, Column::action) || ends_in(header, Column::pointer) ||
         ends_in(header, Column::size) || ends_in(header, Column::stream);
}

Ending judge_ending(const LogEntry& entry, std::string_view last_field, const Header& header,
                    const StreamSpellings& streams, std::uint64_t live_bytes) {
  const auto begins = [last_field](std::string_view longer) {
    return longer.size() > last_field.size() && longer.substr(0, last_field.size()) == last_field;
  };
  if (ends_in(header, Column::stream)) {
    const auto begins_stream = [&begins](const auto& stream) { return begins(stream.second); };
    if (std::none_of(streams.begin(), streams.end(), begins_stream)) return Ending::whole;
    const auto same = streams.find(entry.stream);
    return same != streams.end() && !begins_stream(*same) ? Ending::doubtful : Ending::cut;
  }
  if (ends_in(header, Column::size)) {
    if (entry.action == Action::allocate) return Ending::doubtful;
    if (begins(std::to_string(live_bytes))) return Ending::cut;
  }
  const bool thread_matters = entry.stream == per_thread_default_stream;
  return ends_in(header, Column::thread) && thread_matters ? Ending::doubtful : Ending::whole;
}

}  // namespace allocbench::trace_detail
