#pragma once

#include <cmath>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

#include "text.hpp"

// Figures for people. The Python writes them too: tests/bench/figures.txt holds the cases for both.

namespace allocbench::detail {

inline std::string formatted(const char* format, double value) {
  char text[32];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

/// "0.123", "2", "12,345".
inline std::string three_digits(double value) {
  if (!(std::abs(value) >= 99.95 && std::abs(value) < 1e15)) return formatted("%.3g", value);
  return (value < 0 ? "-" : "") +
         with_commas(static_cast<std::size_t>(std::llrint(std::abs(value))));
}

inline std::string scaled(double value, double step, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; std::abs(value) >= step - 0.5 && unit + 1 != units.end(); ++unit) value /= step;
  // Google Benchmark cannot be given a time of zero, so a file holds a tiny one in its place.
  if (std::abs(value) < 0.1) value = static_cast<double>(std::lround(1000 * value)) / 1000;
  return three_digits(value) + ' ' + *unit;
}

/// A counter's value in the unit that ends its name: "6.36 µs" for `host_ns`, "4 MiB" for
/// `peak_bytes`, "53.6 GB/s" for `bytes_per_second`, "2 TFLOP/s" for `flop_per_second`, "1.5 G/s"
/// for `items_per_second`, and "0.3%" for `noise` and `memory_share`. Any other is a plain number.
inline std::string figure_text(std::string_view counter, double value) {
  const std::string name = '_' + std::string{counter};
  const auto is_in = [&](std::string_view unit) {
    return name.size() >= unit.size() && name.substr(name.size() - unit.size()) == unit;
  };
  if (is_in("_ns")) return scaled(value, 1000, {"ns", "µs", "ms", "s"});
  if (is_in("_bytes")) return scaled(value, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
  if (is_in("_bytes_per_second")) return scaled(value, 1000, {"B/s", "kB/s", "MB/s", "GB/s"});
  if (is_in("_flop_per_second"))
    return scaled(value, 1000, {"FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"});
  if (is_in("_per_second")) return scaled(value, 1000, {"/s", "k/s", "M/s", "G/s", "T/s"});
  if (is_in("_noise") || is_in("_share")) return formatted("%.1f%%", 100 * value);
  return three_digits(value);
}

}  // namespace allocbench::detail
