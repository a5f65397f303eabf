// Races of rows that use no GPU. tests/module/test_race.py has more, through the Python module.

#include "timing/race.hpp"

#include <stdexcept>

#include <gmock/gmock.h>

namespace {

namespace ab = allocbench;

TEST(RowsInTurns, AFailureIsToldInsideItsHandlerAndTheRestCanRaceAgain) {
  ab::Workload sound{[] {}};
  ab::Workload wrong{[] {}};
  wrong.verify = [] { throw std::domain_error("wrong"); };
  ab::detail::RowTimer timers[] = {ab::detail::RowTimer{{}}, ab::detail::RowTimer{{}}};
  std::vector<std::size_t> failed;
  const auto on_failure = [&](std::size_t row) {
    EXPECT_THROW(throw, std::domain_error);
    failed.push_back(row);
  };
  for (int repetition = 0; repetition < 2; ++repetition) {
    const auto outcomes =
        ab::detail::race({{timers[0], sound, {}}, {timers[1], wrong, {}}}, on_failure);
    EXPECT_GE(std::get<ab::detail::Result>(outcomes[0]).samples_ns.size(), 3U);
    EXPECT_TRUE(std::holds_alternative<std::exception_ptr>(outcomes[1]));
  }
  EXPECT_THAT(failed, testing::ElementsAre(1, 1));
}

TEST(RowsInTurns, ACountThatIsFixedIsNotExceededForARivalsSake) {
  ab::Workload workload{[] {}};
  workload.batch = 1;
  ab::detail::RowTimer timers[] = {ab::detail::RowTimer{{}}, ab::detail::RowTimer{{}}};
  const auto outcomes = ab::detail::race({{timers[0], workload, {ab::Clock::host, 7, true}},
                                          {timers[1], workload, {ab::Clock::host, 9000, true}}});
  EXPECT_EQ(std::get<ab::detail::Result>(outcomes[0]).samples_ns.size(), 7U);
  EXPECT_EQ(std::get<ab::detail::Result>(outcomes[1]).samples_ns.size(), 9000U);
}

}  // namespace
