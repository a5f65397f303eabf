// Rows as users write them, mistakes included, run by Google Benchmark itself. They use no stream,
// so that they need no GPU.

#include "bench/row_runner.hpp"

#include <sstream>

#include <gmock/gmock.h>

#include "bench/compat.hpp"
#include "bench/reporter.hpp"
#include "timing/stopwatch.hpp"

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns what is registered.

namespace {

namespace ab = allocbench;
using ab::detail::ReportedRun;
using ab::detail::RowRunner;
using Kind = RowRunner::Kind;
using testing::HasSubstr;

void work(double nanoseconds = 20e3) {
  for (const ab::detail::Stopwatch wall; wall.nanoseconds() < nanoseconds;) {
  }
}

class Collected final : public ab::detail::Output {
 public:
  explicit Collected(std::vector<ReportedRun>& into) : into_(into) {}
  void begin(const Context& /*context*/) override {}
  void write(const std::vector<ReportedRun>& entries) override {
    into_.insert(into_.end(), entries.begin(), entries.end());
  }
  void end() override {}

 private:
  std::vector<ReportedRun>& into_;
};

/// What a stock main's reporter would be given.
class Untouched final : public benchmark::BenchmarkReporter {
 public:
  explicit Untouched(std::vector<ReportedRun>& into) : into_(into) {}
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) into_.push_back({run});
  }

 private:
  std::vector<ReportedRun>& into_;
};

/// The parameter is whether the main is ours.
class Rows : public testing::TestWithParam<bool> {
 protected:
  using Body = std::function<void(benchmark::State&)>;

  void TearDown() override {
    benchmark::ClearRegisteredBenchmarks();
    ab::detail::session().release_row();
    ab::detail::session().has_reporter = false;
  }

  static ab::Registered* add(const Body& body) {
    return benchmark::RegisterBenchmark("row", body)->MinTime(0.02);
  }

  /// As CudaFixture runs its body.
  Body in_fixture(const Body& body) {
    return [this, body](benchmark::State& state) {
      fixture.run(state, [&](ab::detail::CurrentRow& /*row*/) { body(state); });
    };
  }

  void measure_in_fixture(benchmark::State& state) {
    ab::Workload workload{[] { work(); }};
    fixture.measure(state, workload);
  }

  /// As allocbench::measure does.
  void measure_plainly(benchmark::State& state) {
    if (ab::detail::has_stopped(state)) return;
    ab::Workload workload{[] { work(); }};
    plain.run(state, [&](ab::detail::CurrentRow& /*row*/) { plain.measure(state, workload); });
  }

  static std::vector<ReportedRun> run() {
    std::vector<ReportedRun> entries;
    ab::detail::session().has_reporter = GetParam();
    ab::detail::Reporter ours{std::make_unique<Collected>(entries)};
    Untouched stock{entries};
    benchmark::RunSpecifiedBenchmarks(GetParam() ? static_cast<benchmark::BenchmarkReporter*>(&ours)
                                                 : &stock);
    return entries;
  }

  static std::string failure() { return ab::detail::stop_message(run().at(0).run); }

  RowRunner plain{Kind::plain, ""};
  RowRunner fixture{Kind::fixture, ""};
};

void expect_host_clock(const ReportedRun& entry) {
  EXPECT_GE(entry.run.GetAdjustedRealTime(), 20e3);
  if (entry.facts) {
    EXPECT_EQ(entry.facts->clock, ab::Clock::host);
  } else {
    EXPECT_EQ(static_cast<int>(entry.run.counters.at("allocbench_facts")) & 15, 1);
  }
}

TEST_P(Rows, ALabelSetBeforeMeasuringSurvivesWithTheClock) {
  add(in_fixture([&](benchmark::State& state) {
    state.SetLabel("mine");
    ab::Workload workload{[] { work(); }, ab::Clock::host};
    fixture.measure(state, workload);
  }))->UseManualTime();
  const ReportedRun entry = run().at(0);
  EXPECT_EQ(entry.run.report_label, "mine");
  expect_host_clock(entry);
}

TEST_P(Rows, ALabelSetAfterMeasuringSurvivesWithTheClock) {
  add([&](benchmark::State& state) {
    measure_plainly(state);
    state.SetLabel("mine");
  })->UseManualTime();
  const ReportedRun entry = run().at(0);
  EXPECT_EQ(entry.run.report_label, "mine");
  expect_host_clock(entry);
}

TEST_P(Rows, AFixtureWithNoLabelOfItsOwnShowsItsClock) {
  add(in_fixture([&](benchmark::State& state) {
    ab::Workload workload{[] { work(); }, ab::Clock::host};
    fixture.measure(state, workload);
  }))->UseManualTime();
  const ReportedRun entry = run().at(0);
  EXPECT_THAT(entry.facts ? entry.facts->label() : entry.run.report_label, HasSubstr("clock=host"));
}

TEST_P(Rows, ForgettingManualTimeIsNamed) {
  add([&](benchmark::State& state) { measure_plainly(state); });
  EXPECT_THAT(failure(), HasSubstr("UseManualTime()"));
}

TEST_P(Rows, ForgettingManualTimeWithAFixedCountIsNamedOrHarmless) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns it.
  benchmark::RegisterBenchmark("row", [&](benchmark::State& state) {
    measure_plainly(state);
  })->Iterations(100);
  if (GetParam()) {
    EXPECT_THAT(failure(), HasSubstr("UseManualTime()"));
  } else {
    expect_host_clock(run().at(0));
  }
}

TEST_P(Rows, TheUsualLoopInAFixtureIsNamed) {
  add(in_fixture([](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) work(60e3);
  }))->UseManualTime();
  EXPECT_THAT(failure(), HasSubstr("in place of the loop"));
}

TEST_P(Rows, AFixtureMayTimeItsOwnLoop) {
  add(in_fixture([](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(1e-5);
  }))
      ->UseManualTime()
      ->Repetitions(2);
  const std::vector<ReportedRun> entries = run();
  EXPECT_NEAR(entries.at(0).run.GetAdjustedRealTime(), 1e4, 1);
  for (const ReportedRun& entry : entries) {
    EXPECT_FALSE(ab::detail::has_failed(entry.run));
    EXPECT_TRUE(entry.run.counters.empty());
  }
}

TEST_P(Rows, MeasuringInsideTheLoopIsNamed) {
  add([&](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) measure_plainly(state);
  })->UseManualTime();
  EXPECT_THAT(failure(), HasSubstr("in place of the loop"));
}

TEST_P(Rows, MeasuringTwiceIsNamed) {
  add(in_fixture([&](benchmark::State& state) {
    measure_in_fixture(state);
    measure_in_fixture(state);
  }))->UseManualTime();
  EXPECT_THAT(failure(), HasSubstr("once"));
}

INSTANTIATE_TEST_SUITE_P(Main, Rows, testing::Bool(),
                         [](const auto& main) { return main.param ? "ours" : "stock"; });

}  // namespace

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
