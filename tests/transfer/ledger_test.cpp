// The automatic route's choice, on made-up times.

#include <functional>
#include <random>

#include <allocbench/transfer/detail/ledger.hpp>

#include "support.hpp"

namespace {

using allocbench::detail::Direction;
using allocbench::detail::Ledger;
using allocbench::detail::Ledgers;
using allocbench::detail::Seconds;
using support::mib;

constexpr double stock_rate = 7e9;

/// The time of a run of copies, over that of as many stock copies. `slowdown` gives the time of
/// each copy on threads likewise.
double relative_time(Ledger& ledger, std::size_t bytes, int copies,
                     const std::function<double()>& slowdown) {
  const Seconds stock{static_cast<double>(bytes) / stock_rate};
  double total = 0;
  for (int copy = 0; copy < copies; ++copy) {
    const bool gives_way = !ledger.in_credit();
    if (gives_way || ledger.wants_sample()) {
      ledger.note_sample(bytes, stock);
      if (gives_way) ledger.note_stock(bytes);
      total += 1;
    } else {
      const double ratio = slowdown();
      ledger.note_threads(bytes, stock * ratio);
      total += ratio;
    }
  }
  return total / copies;
}

class LedgerOfSize : public testing::TestWithParam<std::size_t> {
 protected:
  Ledger ledger_;
};
INSTANTIATE_TEST_SUITE_P(, LedgerOfSize, testing::Values(mib, 16 * mib, 256 * mib));

TEST_P(LedgerOfSize, KeepsThreadsThatWin) {
  EXPECT_LT(relative_time(ledger_, GetParam(), 10000, [] { return 0.15; }), 0.153);
}

TEST_P(LedgerOfSize, IsNeverFarBehindTheStockCopy) {
  for (const double slowdown : {0.9, 1.1, 1.7}) {
    relative_time(ledger_, GetParam(), 1000, [] { return 0.15; });
    EXPECT_LT(relative_time(ledger_, GetParam(), 2000, [=] { return slowdown; }), 1.05);
  }
}

TEST_P(LedgerOfSize, GivesWayWhenThreadsOftenStall) {
  std::mt19937 random{1};
  const double stall = 0.004 * stock_rate / static_cast<double>(GetParam());
  const auto slowdown = [&] { return 0.9 + (random() % 3 == 0 ? stall : 0); };
  EXPECT_LT(relative_time(ledger_, GetParam(), 20000, slowdown), 1.05);
}

TEST_P(LedgerOfSize, RidesOutOneStall) {
  relative_time(ledger_, GetParam(), 100, [] { return 0.15; });
  ledger_.note_threads(GetParam(), Seconds{0.004});
  EXPECT_TRUE(ledger_.in_credit());
}

TEST_P(LedgerOfSize, RidesOutAStallOfTheFirstCopy) {
  relative_time(ledger_, GetParam(), 2, [] { return 0.15; });
  ledger_.note_threads(GetParam(), Seconds{0.004});
  EXPECT_TRUE(ledger_.in_credit());
}

TEST_P(LedgerOfSize, ReturnsToThreadsSoonAfterALongPause) {
  relative_time(ledger_, GetParam(), 100, [] { return 0.15; });
  ledger_.note_threads(GetParam(), Seconds{3600});
  EXPECT_FALSE(ledger_.in_credit());
  relative_time(ledger_, GetParam(),
                static_cast<int>(2 * stock_rate / static_cast<double>(GetParam())),
                [] { return 0.15; });
  EXPECT_TRUE(ledger_.in_credit());
}

/// The parts of one copy, as 's' or 't' and MiB. `threads_take` is their time for each part.
std::string parts_of(Ledgers& ledgers, std::size_t bytes, bool idle, Seconds threads_take) {
  std::string parts;
  std::size_t next = 0;
  const auto note = [&](char way, std::size_t offset, std::size_t count) {
    EXPECT_EQ(offset, next);
    next += count;
    parts += way + std::to_string(count / mib) + " ";
  };
  ledgers.copy(
      Direction::up, bytes, false, [&] { return idle; },
      [&](std::size_t offset, std::size_t count) { note('s', offset, count); },
      [&](std::size_t offset, std::size_t count) {
        note('t', offset, count);
        return -threads_take;  // Waiting is subtracted from a part's time.
      });
  EXPECT_EQ(next, bytes);
  return parts;
}

TEST(Ledgers, ALongCopyStakesLittleOnUnprovenThreads) {
  Ledgers ledgers;
  Ledger& ledger = ledgers.find(Direction::up, 256 * mib, false);
  ledger.note_sample(16 * mib, Seconds{1});
  EXPECT_EQ(parts_of(ledgers, 256 * mib, /*idle=*/false, Seconds{2}), "t16 s240 ");
  EXPECT_EQ(parts_of(ledgers, 16 * mib, /*idle=*/false, Seconds{2}), "t16 ");
}

TEST(Ledgers, OnlyTheStartOfALongCopyIsASample) {
  Ledgers ledgers;
  EXPECT_THAT(parts_of(ledgers, 256 * mib, /*idle=*/true, Seconds{-1}),
              testing::StartsWith("s4 t"));
  EXPECT_EQ(parts_of(ledgers, 5 * mib, /*idle=*/true, Seconds{}), "s5 ");
}

TEST(Ledger, ProvenThreadsGetALongCopyWhole) {
  Ledger ledger;
  relative_time(ledger, 256 * mib, 10, [] { return 0.15; });
  EXPECT_EQ(ledger.stake(256 * mib), 256 * mib);
  EXPECT_LT(ledger.stake(4096 * mib), 1024 * mib);
}

TEST(Ledger, IgnoresASlowFirstSample) {
  Ledger ledger;
  ledger.note_sample(mib, Seconds{1});
  EXPECT_LT(relative_time(ledger, mib, 2000, [] { return 2.0; }), 1.05);
}

}  // namespace
