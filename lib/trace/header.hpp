#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace allocbench::trace_detail {

enum class Column { thread, time, action, pointer, size, stream };

inline constexpr std::array<std::string_view, 6> column_names = {"Thread",  "Time", "Action",
                                                                 "Pointer", "Size", "Stream"};

inline std::string name_of(Column column) {
  return std::string{column_names[static_cast<std::size_t>(column)]};
}

/// What a line of column names says about the rows under it.
class Header {
 public:
  static constexpr std::size_t absent = std::string_view::npos;

  /// Nothing unless `line` names at least three of RMM's columns.
  static std::optional<Header> parse(std::string_view line);

  /// Why rows cannot be read with this header, and what to do; empty if they can.
  [[nodiscard]] const std::string& defect() const { return defect_; }
  [[nodiscard]] char delimiter() const { return delimiter_; }
  /// The number of fields up to the last one that has a name.
  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] std::size_t position(Column column) const {
    return positions_[static_cast<std::size_t>(column)];
  }

 private:
  Header(std::string_view line, char delimiter);

  char delimiter_;
  std::size_t width_ = 0;
  std::size_t known_columns_ = 0;
  std::array<std::size_t, column_names.size()> positions_{};
  std::string defect_;
};

}  // namespace allocbench::trace_detail
