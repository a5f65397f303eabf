// The cases of figures.txt, which the Python must meet too.

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <allocbench/bench/size.hpp>

#include "bench/records.hpp"
#include "bench/winners.hpp"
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

TEST(Figures, AWinnerIsAheadByMoreThanTheMargin) {
  for (const FigureCase& one : cases_of("margin")) {
    const std::vector<std::string> parts = split(one.input, ':');
    ab::detail::Winners winners;
    for (const std::size_t row : {1, 2}) {
      const std::vector<std::string> figures = split(parts.at(row), ' ');
      auto reported =
          repetition(row, row == 1 ? "first" : "second", parts.at(0), std::stod(figures.at(0)));
      for (std::size_t i = 1; i < figures.size(); ++i) {
        reported.run.counters["noise"] = std::stod(figures[i]);
        winners.add(reported);
      }
    }
    const std::string verdict = winners.verdicts().at(0).second;
    const char* words = one.answer == "win" ? "as fast as second" : "tied with second";
    EXPECT_NE(verdict.find(words), std::string::npos) << one.input << ": " << verdict;
  }
}

TEST(Figures, TheWinnerIsTheFastestCandidateOnTheUsualClock) {
  const std::map<std::string, ab::Role> roles{{"candidate", ab::Role::candidate},
                                              {"limit", ab::Role::limit},
                                              {"unranked", ab::Role::unranked}};
  for (const FigureCase& one : cases_of("winner")) {
    ab::detail::Winners winners;
    std::size_t index = 0;
    for (const std::string& row : split(one.input, ':')) {
      const std::vector<std::string> words = split(row, ' ');
      auto reported = repetition(index++, words.at(0), words.at(2), std::stod(words.at(3)));
      reported.record.role = roles.at(words.at(1));
      winners.add(reported);
    }
    const auto verdicts = winners.verdicts();
    EXPECT_EQ(verdicts.empty() ? "none" : split(verdicts[0].second, ' ').at(0), one.answer)
        << one.input;
  }
}

}  // namespace
