// The cases of figures.txt, which the Python must meet too.

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <allocbench/bench/size.hpp>

#include "bench/compat.hpp"
#include "bench/records.hpp"
#include "bench/standings.hpp"
#include "bench/winners.hpp"
#include "text/text.hpp"
#include "text/units.hpp"

namespace {

namespace ab = allocbench;

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream{text};
  for (std::string field; std::getline(stream >> std::ws, field, separator);)
    fields.push_back(field.substr(0, field.find_last_not_of(' ') + 1));
  return fields;
}

struct FigureCase {
  std::string input;
  std::string answer;
};

std::vector<FigureCase> cases_of(const std::string& kind) {
  const auto path = std::filesystem::path{__FILE__}.replace_filename("figures.txt");
  std::ifstream table{path};
  std::vector<FigureCase> cases;
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> fields = split(line, '|');
    if (!fields.empty() && fields[0] == kind) cases.push_back({fields.at(1), fields.at(2)});
  }
  EXPECT_FALSE(cases.empty()) << "no " << kind << " in " << path;
  return cases;
}

TEST(Figures, HaveThreeDigitsAndTheUnitInTheirName) {
  for (const FigureCase& one : cases_of("figure")) {
    const std::vector<std::string> words = split(one.input, ' ');
    EXPECT_EQ(ab::detail::figure_text(words.at(0), std::stod(words.at(1))), one.answer);
  }
}

TEST(Records, AreReadFromANameThatHasNone) {
  for (const FigureCase& one : cases_of("record")) {
    const std::vector<std::string> quoted = split(one.answer, '"');
    const std::size_t brace = one.answer.find('{');
    EXPECT_EQ(ab::detail::json_members(ab::detail::record_from_name(one.input)),
              R"("group": ")" + quoted.at(1) + R"(", "strategy": ")" + quoted.at(3) +
                  R"(", "role": "candidate", "parameters": )" +
                  one.answer.substr(brace, one.answer.size() - brace - 1));
  }
}

TEST(Figures, ASizeHasOneName) {
  for (const FigureCase& one : cases_of("size")) {
    const ab::Size size = ab::Size::parse(one.input);
    EXPECT_EQ(std::to_string(size.bytes(1)), one.answer);
    EXPECT_EQ((size.shape() ? size : ab::Size::parse(one.answer)).name(), one.input);
  }
  for (const FigureCase& one : cases_of("name"))
    EXPECT_EQ(ab::Size::parse(one.input).name(), one.answer);
}

/// One repetition of the `index`th row.
ab::detail::ReportedRun repetition(std::size_t index, const std::string& strategy,
                                   const std::string& clock, double nanoseconds) {
  ab::detail::ReportedRun reported{{}, {"family/case", strategy}, ab::detail::Facts{}};
  for (const ab::Clock one : ab::all_clocks) {
    if (clock == name(one)) reported.facts = ab::detail::Facts{one};
  }
  reported.run.family_index = static_cast<std::int64_t>(index);
  reported.run.per_family_instance_index = 0;
  reported.run.time_unit = benchmark::kSecond;
  reported.run.iterations = 1'000'000'000;
  reported.run.real_accumulated_time = nanoseconds;
  return reported;
}

ab::Role role_named(const std::string& word) {
  if (word == "candidate") return ab::Role::candidate;
  return word == "limit" ? ab::Role::limit : ab::Role::unranked;
}

TEST(Figures, AWinnerIsAheadByMoreThanTheMargin) {
  for (const FigureCase& one : cases_of("margin")) {
    const std::vector<std::string> parts = split(one.input, ':');
    ab::detail::RankedRow rows[2];
    for (const std::size_t row : {0, 1}) {
      const std::vector<std::string> figures = split(parts.at(row + 1), ' ');
      auto reported = repetition(row, "", parts.at(0), std::stod(figures.at(0)));
      for (std::size_t i = 1; i < figures.size(); ++i) {
        reported.run.counters["noise"] = std::stod(figures[i]);
        rows[row].add(reported);
      }
    }
    EXPECT_EQ(beats(rows[0], rows[1]) ? "win" : "tie", one.answer) << one.input;
    EXPECT_FALSE(beats(rows[1], rows[0]));
  }
}

TEST(Figures, TheWinnerIsTheFastestCandidateOnTheUsualClock) {
  for (const FigureCase& one : cases_of("winner")) {
    std::deque<ab::detail::RankedRow> rows;
    ab::detail::RankedRows met;
    for (const std::string& text : split(one.input, ':')) {
      const std::vector<std::string> words = split(text, ' ');
      rows.push_back({{"group", words.at(0), role_named(words.at(1))}});
      rows.back().add(repetition(0, words.at(0), words.at(2), std::stod(words.at(3))));
      met.push_back(&rows.back());
    }
    std::vector<std::string> candidates;
    for (const auto* row : ab::detail::contest_of(met)) {
      if (row->record.role == ab::Role::candidate) candidates.push_back(row->record.strategy);
    }
    EXPECT_EQ(candidates.size() > 1 ? candidates[0] : "none", one.answer) << one.input;
  }
}

/// Takes the `given` lines of one group, and gives its `shown` lines.
class GivenGroup {
 public:
  explicit GivenGroup(std::string name) : name_(std::move(name)) {}

  void add(const std::string& line) {
    const std::vector<std::string> parts = split(line, ':');
    std::vector<ab::Parameter> point;
    for (const std::string& word : split(parts.at(0), ' '))
      point.emplace_back(split(word, '=').at(0), ab::detail::typed_value(split(word, '=').at(1)));
    for (std::size_t i = 1; i < parts.size(); ++i) add_row(point, split(parts[i], ' '));
  }

  std::vector<std::string> shown() const {
    const ab::detail::Standings standings = scoreboard_.standings().at(0);
    std::vector<std::string> lines{standings.title};
    for (std::size_t i = 0; i < standings.columns.at(0).size(); ++i) {
      std::vector<std::string> cells;
      cells.reserve(standings.columns.size());
      for (const auto& column : standings.columns)
        cells.push_back(column.at(i).empty() ? "-" : column[i]);
      lines.push_back(ab::detail::joined(cells, "; "));
    }
    lines.insert(lines.end(), standings.remarks.begin(), standings.remarks.end());
    return lines;
  }

 private:
  void add_row(const std::vector<ab::Parameter>& point, const std::vector<std::string>& words) {
    std::map<std::string, std::string> stated{{"role", "candidate"}, {"clock", "total"}};
    for (std::size_t i = 2; i < words.size(); ++i)
      stated[split(words[i], '=').at(0)] = split(words[i], '=').at(1);
    const bool fails = words.at(1) == "failed";
    auto reported = repetition(rows_++, "", stated["clock"], fails ? 0 : std::stod(words[1]));
    reported.record = {name_, words[0], role_named(stated["role"]), point};
    if (fails) ab::detail::mark_failed(reported.run, "out of memory");
    for (const auto& [key, value] : stated) {
      if (key == "note" && reported.facts) reported.facts->notes[ab::detail::Note::shared_gpu];
      if (key.find("_ns") != std::string::npos) reported.run.counters[key] = std::stod(value);
    }
    scoreboard_.add(reported);
  }

  std::string name_;
  std::size_t rows_ = 0;
  ab::detail::Scoreboard scoreboard_;
};

TEST(Figures, SayWhoWinsWhere) {
  std::map<std::string, std::vector<std::string>> expected;
  for (const FigureCase& one : cases_of("shown")) expected[one.input].push_back(one.answer);
  for (const auto& [name, lines] : expected) {
    GivenGroup group{name};
    for (const FigureCase& one : cases_of("given")) {
      if (one.input == name) group.add(one.answer);
    }
    EXPECT_EQ(group.shown(), lines);
  }
}

TEST(Figures, ManyPointsAreSampledAndTallied) {
  GivenGroup group{"large"};
  for (int m = 1; m <= 50; ++m) {
    for (int n = 1; n <= 100; ++n) {
      std::ostringstream line;
      line << "m=" << m << " n=" << n << " : a " << 40 * m << " : b " << 10 * n;
      group.add(line.str());
    }
  }
  std::vector<std::string> lines = group.shown(), expected;
  lines.erase(lines.begin() + 1, lines.begin() + 21);
  for (const FigureCase& one : cases_of("large")) expected.push_back(one.answer);
  EXPECT_EQ(lines, expected);
}

}  // namespace
