#include "grid.hpp"

#include <algorithm>
#include <cmath>

#include <allocbench/bench/size.hpp>

#include "records.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

/// A number, or a size's bytes or elements.
std::optional<double> magnitude_of(const Parameter::second_type& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&value))
    return std::isfinite(*real) ? std::optional<double>{*real} : std::nullopt;
  try {
    return static_cast<double>(Size::parse(std::get<std::string>(value)).bytes(1));
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

RowGrid::RowGrid(const RankedRows& rows) {
  std::map<std::string, std::size_t> axis_named;
  std::vector<std::map<std::string, std::pair<double, std::size_t>>> magnitudes;  // And arrival.
  for (const RankedRow* row : rows) {
    for (const auto& [name, value] : row->record.parameters) {
      const std::size_t index = axis_named.try_emplace(name, axes.size()).first->second;
      if (index == axes.size()) axes.push_back({printable(name)});
      magnitudes.resize(axes.size());
      const std::string text = value_text(value);
      if (text.empty() || magnitudes[index].count(text) != 0) continue;
      const std::optional<double> magnitude = magnitude_of(value);
      magnitudes[index][text] = {magnitude.value_or(0), axes[index].values.size()};
      axes[index].values.push_back(text);
      axes[index].is_numeric &= magnitude.has_value();
    }
  }
  std::vector<std::map<std::string, std::size_t>> places(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    std::vector<std::string>& values = axes[i].values;
    const auto is_less = [&](auto& a, auto& b) { return magnitudes[i][a] < magnitudes[i][b]; };
    if (axes[i].is_numeric) std::sort(values.begin() + 1, values.end(), is_less);
    for (std::size_t place = 0; place < values.size(); ++place) places[i][values[place]] = place;
  }
  for (const RankedRow* row : rows) {
    Place point(axes.size());
    for (const auto& [name, value] : row->record.parameters)
      point[axis_named[name]] = places[axis_named[name]][value_text(value)];
    points[point].push_back(row);
  }
}

std::string RowGrid::text(const Place& point) const {
  RowRecord record;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (point[i] != 0) record.parameters.emplace_back(axes[i].name, axes[i].values[point[i]]);
  }
  return point_text(record);
}

}  // namespace allocbench::detail
