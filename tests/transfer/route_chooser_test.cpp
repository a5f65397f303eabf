// Which way the automatic route sends a copy, given how earlier copies went. Times are made up.

#include <functional>
#include <random>

#include <allocbench/transfer/detail/route_chooser.hpp>

#include "support.hpp"

namespace {

using allocbench::detail::Direction;
using allocbench::detail::RouteChooser;
using allocbench::detail::Seconds;
using support::mib;

struct KindOfCopy {
  std::size_t bytes = 16 * mib;
  Direction direction = Direction::up;
  bool fresh = false;
};

/// Where the bytes of some copies went, and how long they took beside stock copies alone.
struct RouteShares {
  double on_threads = 0;
  double relative_time = 0;
};

/// Copies of one kind on a made-up machine, which move no data.
///
/// The route reads the real clock too, so a busy host can add milliseconds to a copy on threads.
/// A test that this could upset uses the `slow` rate, or states its history with
/// `remember_threads`.
class MadeUpCopies {
 public:
  /// The stock copy's rate, in bytes a second.
  static constexpr double usual = 7e9;
  static constexpr double slow = 1e5;

  /// The route already knows that rate.
  MadeUpCopies(RouteChooser& chooser, KindOfCopy kind, double rate)
      : chooser_{chooser}, kind_{kind}, rate_{rate} {
    remember_stock(stock_time());
  }

  /// On an idle stream the route may time the stock copy again, and finds that it takes no time.
  bool stream_is_idle = false;

  Seconds stock_time() const { return Seconds{static_cast<double>(kind_.bytes) / rate_}; }

  void remember_stock(Seconds took) { score().note_sample(kind_.bytes, took); }
  void remember_threads(Seconds took) { score().note_threads(kind_.bytes, took); }

  /// `slowdown` gives the time of each use of the threads, over the stock copy's for those bytes.
  RouteShares run(int copies, const std::function<double()>& slowdown) {
    RouteShares shares;
    const double all_bytes = static_cast<double>(kind_.bytes) * copies;
    for (int copy = 0; copy < copies; ++copy) {
      std::size_t next = 0;
      const auto take = [&](std::size_t offset, std::size_t count) {
        EXPECT_EQ(offset, next) << "The parts of a copy must follow one another";
        next += count;
        return static_cast<double>(count) / all_bytes;
      };
      chooser_.copy(
          kind_.direction, kind_.bytes, kind_.fresh, [this] { return stream_is_idle; },
          [&](std::size_t offset, std::size_t count) {
            shares.relative_time += take(offset, count);
          },
          [&, this](std::size_t offset, std::size_t count) {
            const double share = take(offset, count);
            const double ratio = slowdown();
            shares.on_threads += share;
            shares.relative_time += share * ratio;
            // This is the time spent waiting, which the route subtracts from its clock's.
            return -Seconds{ratio * static_cast<double>(count) / rate_};
          });
      EXPECT_EQ(next, kind_.bytes) << "The parts of a copy must cover it";
    }
    return shares;
  }

  RouteShares run(int copies, double slowdown) {
    return run(copies, [slowdown] { return slowdown; });
  }

  bool next_uses_threads() { return run(1, 0.15).on_threads > 0; }

 private:
  allocbench::detail::RouteScore& score() {
    return chooser_.find(kind_.direction, kind_.bytes, kind_.fresh);
  }

  RouteChooser& chooser_;
  KindOfCopy kind_;
  double rate_;
};

class RouteChoice : public testing::Test {
 protected:
  MadeUpCopies copies_of(KindOfCopy kind, double rate) { return {chooser_, kind, rate}; }

 private:
  RouteChooser chooser_;
};

class RouteChoiceAtSize : public RouteChoice, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, RouteChoiceAtSize, testing::Values(mib, 16 * mib, 256 * mib));

TEST_P(RouteChoiceAtSize, StaysOnThreadsThatWin) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::slow);
  EXPECT_NEAR(copies.run(100, 0.5).on_threads, 1, 1e-9);
}

TEST_P(RouteChoiceAtSize, LeavesThreadsThatSaveNextToNothing) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::slow);
  EXPECT_LT(copies.run(1000, 0.98).on_threads, 0.25);
}

TEST_P(RouteChoiceAtSize, IsNeverFarBehindTheStockCopyHoweverLongThreadsWon) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::usual);
  for (const double slowdown : {1.1, 1.7, 3.0}) {
    copies.run(3000, 0.15);
    EXPECT_LT(copies.run(3000, slowdown).relative_time, 1.1) << slowdown;
  }
}

TEST_P(RouteChoiceAtSize, IsNeverFarBehindTheStockCopyWhenThreadsOftenStall) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::usual);
  const double stall = Seconds{0.004} / copies.stock_time();
  std::mt19937 random{1};
  const auto slowdown = [&] { return 0.9 + (random() % 3 == 0 ? stall : 0); };
  EXPECT_LT(copies.run(10000, slowdown).relative_time, 1.1);
}

TEST_P(RouteChoiceAtSize, ReturnsToThreadsOnceTheyWinAgain) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::slow);
  EXPECT_LT(copies.run(500, 3.0).on_threads, 0.1);
  copies.run(200, 0.15);
  EXPECT_NEAR(copies.run(100, 0.15).on_threads, 1, 1e-9);
}

TEST_P(RouteChoiceAtSize, TriesThreadsWithinSecondsOfAnHoursPause) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::usual);
  copies.remember_threads(Seconds{3600});
  EXPECT_FALSE(copies.next_uses_threads());
  EXPECT_GT(copies.run(static_cast<int>(Seconds{3} / copies.stock_time()), 0.15).on_threads, 0);
}

TEST_P(RouteChoiceAtSize, ForgivesTheFirstCopyALostTimeSlice) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::usual);
  copies.remember_threads(Seconds{0.004});
  EXPECT_TRUE(copies.next_uses_threads());
}

TEST_P(RouteChoiceAtSize, ForgivesThreadsThatHaveBeenWinningALongerStall) {
  auto copies = copies_of({GetParam()}, MadeUpCopies::usual);
  for (int copy = 0; copy < 100; ++copy) copies.remember_threads(0.15 * copies.stock_time());
  copies.remember_threads(Seconds{0.008});
  EXPECT_TRUE(copies.next_uses_threads());
}

TEST_F(RouteChoice, JudgesEachKindOfCopyByItself) {
  auto losing = copies_of({}, MadeUpCopies::slow);
  losing.run(1, 3.0);
  for (const KindOfCopy other :
       {KindOfCopy{mib}, KindOfCopy{256 * mib}, KindOfCopy{16 * mib, Direction::down},
        KindOfCopy{16 * mib, Direction::on_host}, KindOfCopy{16 * mib, Direction::up, true}}) {
    EXPECT_TRUE(copies_of(other, MadeUpCopies::slow).next_uses_threads());
  }
  EXPECT_FALSE(losing.next_uses_threads());
}

TEST_F(RouteChoice, LeavesLosingThreadsPartWayThroughALongCopy) {
  const RouteShares shares = copies_of({1024 * mib}, MadeUpCopies::usual).run(1, 10.0);
  EXPECT_GT(shares.on_threads, 0);
  EXPECT_LT(shares.on_threads, 0.1);
}

TEST_F(RouteChoice, LeavesPartWayEvenIfThreadsHaveBeenWinning) {
  auto copies = copies_of({4096 * mib}, MadeUpCopies::usual);
  for (int copy = 0; copy < 100; ++copy) copies.remember_threads(0.15 * copies.stock_time());
  EXPECT_LT(copies.run(1, 10.0).on_threads, 0.25);
}

TEST_F(RouteChoice, DoesNotSplitALongCopyOnThreadsThatHaveBeenWinning) {
  auto copies = copies_of({256 * mib}, MadeUpCopies::usual);
  for (int copy = 0; copy < 10; ++copy) copies.remember_threads(0.15 * copies.stock_time());
  int parts = 0;
  const RouteShares shares = copies.run(1, [&] {
    ++parts;
    return 0.15;
  });
  EXPECT_EQ(shares.on_threads, 1);
  EXPECT_EQ(parts, 1);
}

TEST_F(RouteChoice, IsNotMisledByAStockCopyThatWasDisturbed) {
  auto copies = copies_of({}, MadeUpCopies::slow);
  copies.remember_stock(100 * copies.stock_time());
  EXPECT_LT(copies.run(100, 2.0).on_threads, 0.1);
}

TEST_F(RouteChoice, DoesNotTrustTheFirstStockCopyWhichMayHaveStartedCuda) {
  auto copies = copies_of({}, MadeUpCopies::slow);
  copies.stream_is_idle = true;
  EXPECT_LT(copies.run(10, 0.15).on_threads, 0.2);
}

TEST_F(RouteChoice, SeldomTimesTheStockCopyButNoticesWhenItHasBecomeFaster) {
  auto copies = copies_of({}, MadeUpCopies::slow);
  copies.remember_stock(copies.stock_time());
  copies.stream_is_idle = true;
  EXPECT_GT(copies.run(50, 0.5).on_threads, 0.95);
  copies.run(2000, 0.5);
  EXPECT_LT(copies.run(100, 0.5).on_threads, 0.1);
}

TEST_F(RouteChoice, TimesTheStockCopyOnOnlyALittleOfALongCopy) {
  auto copies = copies_of({64 * mib}, MadeUpCopies::slow);
  copies.stream_is_idle = true;
  // A wait that outlasts the part keeps the threads ahead of a stock copy that takes no time.
  const double on_threads = copies.run(1, -1.0).on_threads;
  EXPECT_LT(on_threads, 1);
  EXPECT_GE(on_threads, 56.0 / 64);
}

}  // namespace
