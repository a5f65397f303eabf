// The table that a person sees at a terminal, for runs too large or too wide for a real program's.

#include "bench/table.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "text/text.hpp"

namespace {

namespace ab = allocbench;

/// The lines for one group, in which strategy `s` takes `s + 1` µs at every point.
std::vector<std::string> screen_for(std::int64_t points, std::int64_t strategies) {
  ab::detail::TableSettings settings;
  settings.names.assign(static_cast<std::size_t>(points * strategies), "sum");
  std::stringstream screen;
  const auto table = make_table(settings, screen);
  for (std::int64_t index = 0; index < points * strategies; ++index) {
    const std::string strategy = "a_long_strategy_" + std::to_string(index % strategies);
    const ab::RowRecord record{"sum", strategy, ab::Role::candidate, {{"n", index / strategies}}};
    ab::detail::ReportedRun reported{{}, record, ab::detail::Facts{ab::Clock::total}};
    reported.run.run_name.function_name = "sum";
    reported.run.family_index = index;
    reported.run.per_family_instance_index = 0;
    reported.run.time_unit = benchmark::kSecond;
    reported.run.iterations = 1'000'000;
    reported.run.real_accumulated_time = static_cast<double>(1 + index % strategies);
    reported.run.counters = {{"flop_per_second", 2e12}, {"memory_share", 0.5}, {"spills", 3}};
    table->write({reported});
  }
  table->end();
  std::vector<std::string> lines;
  for (std::string line; std::getline(screen, line);) {
    EXPECT_LE(ab::detail::columns(line), 120U) << line;
    std::istringstream words{line};
    lines.push_back(ab::detail::joined(
        std::vector<std::string>{std::istream_iterator<std::string>{words}, {}}, " "));
  }
  return lines;
}

std::ptrdiff_t times_shown(const std::vector<std::string>& lines, const std::string& line) {
  return std::count(lines.begin(), lines.end(), line);
}

TEST(TerminalTable, ShowsRatesSharesAndOwnCounters) {
  EXPECT_EQ(screen_for(1, 2).at(0), "sum 1 µs total 2 TFLOP/s memory_share=50.0% spills=3");
}

TEST(TerminalTable, GoesOnBelowWhenTheStrategiesAreTooWide) {
  const std::vector<std::string> lines = screen_for(2, 8);
  EXPECT_EQ(times_shown(lines, "1 a_long_strategy_0 1 µs 1× 2× 3× 4×"), 1);
  EXPECT_EQ(times_shown(lines, "1 5× 6× 7× 8×"), 1);
}

TEST(TerminalTable, SamplesASweepOfThousandsOfPoints) {
  const std::vector<std::string> lines = screen_for(5000, 2);
  EXPECT_LT(lines.size(), 200U);
  EXPECT_EQ(times_shown(lines, "sum: total clock, hot cache; 20 of 5,000 points"), 1);
  EXPECT_EQ(times_shown(lines, "- Of 5,000 points: a_long_strategy_0 wins 5,000."), 1);
  const char* notice =
      "Those are a sample of 10,000 rows. --benchmark_format=console lists them all.";
  EXPECT_EQ(times_shown(lines, notice), 1);
}

}  // namespace
