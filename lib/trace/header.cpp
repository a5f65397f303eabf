#include "header.hpp"

#include <vector>

#include "fields.hpp"

namespace allocbench::trace_detail {

std::optional<Header> Header::parse(std::string_view line) {
  for (const char delimiter : delimiters) {
    if (line.find(delimiter) == std::string_view::npos) continue;
    Header header{line, delimiter};
    if (header.known_columns_ < 3) continue;
    for (const Column column : {Column::action, Column::pointer, Column::size, Column::stream}) {
      if (header.position(column) != absent) continue;
      header.defect_ = "the header has no " + name_of(column) +
                       " column; it needs Action, Pointer, Size and Stream";
      break;
    }
    return header;
  }
  return std::nullopt;
}

Header::Header(std::string_view line, char delimiter) : delimiter_(delimiter) {
  positions_.fill(absent);
  std::vector<std::string_view> fields;
  split_fields(line, delimiter, fields);
  for (std::size_t position = 0; position < fields.size(); ++position) {
    if (!fields[position].empty()) width_ = position + 1;
    for (std::size_t column = 0; column < column_names.size(); ++column) {
      if (!equals_ignoring_case(fields[position], column_names[column])) continue;
      if (positions_[column] == absent) {
        positions_[column] = position;
        ++known_columns_;
      } else if (defect_.empty()) {
        defect_ = "the header has two " + std::string{column_names[column]} +
                  " columns; rename or remove one";
      }
    }
  }
}

}  // namespace allocbench::trace_detail
