// The sampler's decisions, on a model of a GPU whose times are made up and known.

#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <thread>

#include <gmock/gmock.h>

#include <allocbench/timing/sampler.hpp>

#include "support.hpp"
#include "timing/gpu_timer.hpp"

namespace {

namespace ab = allocbench;
using ab::Clock;
using ab::detail::Stray;
using testing::HasSubstr;

/// What one operation costs and does, and what the model has seen.
struct Model {
  double host_ns = 3e3;
  double work_ns = 10e3;
  double launch_gap_ns = 1e3;
  std::size_t queue_depth = 1000;  ///< In operations. Zero: the call blocks.
  std::size_t graph_depth = 1000;
  bool launches_block = false;
  bool overfills_queue = false;  ///< Why the call seems to block.
  int lost_cpus = 0;             ///< So many gates time out for no fault of the workload's.
  Stray stray = Stray::none;
  const char* capture_refusal = nullptr;
  /// Of the nth call, counted from 1: further work for the GPU, a pause on the host, and a wait.
  std::function<double(std::size_t)> extra_work_ns = [](std::size_t) { return 0; };
  std::function<double(std::size_t)> pause_ns = [](std::size_t) { return 0; };
  std::function<bool(std::size_t)> blocks = [](std::size_t) { return false; };

  std::size_t run = 0;
  std::size_t replayed = 0;
  std::size_t captures = 0;
  std::string last_event{};
};

class ModelTimer final : public ab::detail::GpuTimer {
 public:
  explicit ModelTimer(Model& model) : model_(model) {}

  void settle(const ab::Workload& /*workload*/) override {}

  ab::detail::Span time(const ab::Workload& /*workload*/, const Work& work,
                        ab::detail::Approach approach) override {
    const std::size_t run_before = model_.run;
    const std::size_t replayed_before = model_.replayed;
    work();
    const std::size_t run = model_.run - run_before;
    const std::size_t replayed = model_.replayed - replayed_before;
    const bool gated = approach.gate_timeout_ns > 0;
    const double paced_ns =
        std::max(model_.work_ns + model_.launch_gap_ns, gated ? 0 : model_.host_ns);
    ab::detail::Span span{
        static_cast<double>(run) * model_.host_ns,
        (static_cast<double>(run) * paced_ns) + (static_cast<double>(replayed) * model_.work_ns),
        replayed == 0 ? model_.stray : Stray::none,
        gated && (model_.launches_block || run > model_.queue_depth ||
                  replayed > model_.graph_depth || model_.lost_cpus-- > 0)};
    for (std::size_t call = run_before + 1; call <= model_.run; ++call) {
      span.host_ns += model_.pause_ns(call);
      span.stream_ns += model_.extra_work_ns(call) + (gated ? 0 : model_.pause_ns(call));
      span.gate_timed_out |=
          gated && (model_.blocks(call) || span.host_ns > approach.gate_timeout_ns);
    }
    span.queue_was_full = approach.probe_queue_at_ns > 0 && model_.overfills_queue;
    return span;
  }

  Work capture(ab::Workload& /*workload*/, std::size_t count) override {
    ++model_.captures;
    if (model_.capture_refusal != nullptr) throw ab::detail::CaptureRefused(model_.capture_refusal);
    return [this, count] {
      model_.replayed += count;
      model_.last_event = "replay";
    };
  }

  double events_ns(Clock /*clock*/, double /*span_ns*/) override { return 0; }

 private:
  Model& model_;
};

class Sampling : public testing::Test {
 protected:
  ab::Measurement measure(Clock clock, ab::Cache cache = ab::Cache::hot) {
    sampler.emplace(std::make_unique<ModelTimer>(model), cache).warm_up(workload, clock);
    return sampler->measure(workload, {clock});
  }
  std::string failure(Clock clock) {
    return support::message_of<std::runtime_error>([&] { measure(clock); });
  }
  const ab::Plan& plan() const { return sampler.value().plan(); }  // NOLINT(*-optional-access)

  Model model;
  ab::Workload workload{[this] {
    ++model.run;
    model.last_event = "run";
  }};
  std::optional<ab::Sampler> sampler;
};

// NOLINTBEGIN(bugprone-unchecked-optional-access): `measure` has made the sampler.

TEST_F(Sampling, EachClockReadsItsOwnPartOfOneUnitOfWork) {
  model.host_ns = 40e3;
  workload.items = 2;
  workload.capture = ab::Capture::always;
  for (const Clock clock : ab::all_clocks) {
    const ab::Measurement measured = measure(clock);
    EXPECT_EQ(measured.clock, clock);
    EXPECT_GE(measured.reported().size(), 16U);
    EXPECT_DOUBLE_EQ(measured[Clock::host].mean(), 20e3);
    EXPECT_DOUBLE_EQ(measured[Clock::total].mean(), 20e3);
    EXPECT_DOUBLE_EQ(measured[Clock::device].mean(), 5.5e3);
    EXPECT_DOUBLE_EQ(measured[Clock::graph].mean(), 5e3);
  }
}

TEST_F(Sampling, BatchesLastAMillisecondOrLongerOnTheGpusOwnClocksAndStayShallow) {
  model.work_ns = 99e3;
  measure(Clock::total);
  EXPECT_EQ(plan().batch, 10U);
  EXPECT_EQ(plan().gated_batch, 10U);
  measure(Clock::device);
  EXPECT_EQ(plan().gated_batch, 40U);
  measure(Clock::graph);
  EXPECT_EQ(plan().graph_batch, 20U);
  model.work_ns = 0;
  measure(Clock::graph);
  EXPECT_EQ(plan().gated_batch, 128U);
  EXPECT_EQ(plan().graph_batch, 128U);
}

TEST_F(Sampling, AColdCacheOrASetUpMeansOneOperationASample) {
  measure(Clock::graph, ab::Cache::cold);
  EXPECT_EQ(plan().batch + plan().gated_batch + plan().graph_batch, 3U);
  std::size_t set_ups = 0;
  workload.setup = [&] { ++set_ups; };
  model.run = 0;
  measure(Clock::device);
  EXPECT_EQ(set_ups, model.run);
}

TEST_F(Sampling, ACallThatBlocksFallsBackToTheTotalClockAndIsNeverCaptured) {
  model.queue_depth = 0;
  const ab::Measurement measured = measure(Clock::graph);
  EXPECT_EQ(measured.clock, Clock::total);
  EXPECT_EQ(measured[Clock::device].size(), 0U);
  EXPECT_EQ(plan().ungated_because, "the call blocks the host");
  EXPECT_EQ(plan().uncaptured_because, "the call blocks the host");
  EXPECT_EQ(model.captures, 0U);
}

TEST_F(Sampling, AQueueThatTheGateLetsFillIsNotBlamedOnTheCall) {
  model.queue_depth = 0;
  model.host_ns = 5e6;
  measure(Clock::device);
  EXPECT_EQ(plan().ungated_because, "the call blocks the host");
  model.overfills_queue = true;
  measure(Clock::device);
  EXPECT_THAT(plan().ungated_because, HasSubstr("overfill the queue"));
}

TEST_F(Sampling, BlockingLaunchesAreNotBlamedOnTheCall) {
  model.launches_block = true;
  EXPECT_EQ(measure(Clock::device).clock, Clock::total);
  EXPECT_THAT(plan().ungated_because, HasSubstr("CUDA_LAUNCH_BLOCKING"));
}

TEST_F(Sampling, AVerySlowCallIsNotGated) {
  model.host_ns = 300e6;
  EXPECT_EQ(measure(Clock::device).clock, Clock::total);
  EXPECT_EQ(plan().ungated_because, "the call holds the host too long");
}

TEST_F(Sampling, AGateThatTimesOutByChanceIsTriedAgain) {
  model.lost_cpus = 2;
  EXPECT_EQ(measure(Clock::device).clock, Clock::device);
}

TEST_F(Sampling, ABatchThatOverfillsTheQueueShrinks) {
  model.queue_depth = 10;
  model.graph_depth = 40;
  EXPECT_DOUBLE_EQ(measure(Clock::graph).reported().mean(), 10e3);
  EXPECT_THAT(plan().gated_batch, testing::AllOf(testing::Ge(2U), testing::Le(10U)));
  EXPECT_THAT(plan().graph_batch, testing::AllOf(testing::Ge(10U), testing::Le(40U)));
}

TEST_F(Sampling, ACallThatStartsToBlockLosesItsDeviceSamples) {
  measure(Clock::device);
  ab::Request request{Clock::device};
  request.after_sample = [&] { model.queue_depth = 0; };
  const ab::Measurement measured = sampler->measure(workload, request);
  EXPECT_EQ(measured.clock, Clock::total);
  EXPECT_GE(measured.reported().size(), 16U);
  EXPECT_EQ(measured[Clock::device].size(), 0U);
}

TEST_F(Sampling, NothingIsCapturedUnasked) {
  EXPECT_EQ(measure(Clock::device)[Clock::graph].size(), 0U);
  EXPECT_EQ(plan().uncaptured_because, "");
  workload.capture = ab::Capture::never;
  EXPECT_EQ(measure(Clock::graph).clock, Clock::device);
  EXPECT_NE(plan().uncaptured_because, "");
  EXPECT_EQ(model.captures, 0U);
}

TEST_F(Sampling, WhatCannotBeCapturedFallsBackAndSaysWhy) {
  model.capture_refusal = "no";
  EXPECT_EQ(measure(Clock::graph).clock, Clock::device);
  EXPECT_EQ(plan().uncaptured_because, "no");
}

TEST_F(Sampling, TheReportedClocksWorkIsTheLastThatVerifySees) {
  workload.capture = ab::Capture::always;
  std::size_t run_when_poisoned = 0;
  workload.poison = [&] { run_when_poisoned = model.run; };
  measure(Clock::graph);
  EXPECT_EQ(model.run, run_when_poisoned);
  EXPECT_EQ(model.last_event, "replay");
  measure(Clock::device);
  EXPECT_EQ(model.last_event, "run");
}

TEST_F(Sampling, StrayWorkIsNotedOrFailsWithTheCure) {
  measure(Clock::device);
  EXPECT_FALSE(plan().undeclared_streams);
  model.stray = Stray::covered;
  workload.capture = ab::Capture::always;
  EXPECT_EQ(measure(Clock::device)[Clock::graph].size(), 0U);
  EXPECT_TRUE(plan().undeclared_streams);
  EXPECT_THAT(failure(Clock::graph), HasSubstr("other_streams"));
  model.stray = Stray::missed;
  for (const Clock clock : ab::all_clocks) EXPECT_THAT(failure(clock), HasSubstr("other_streams"));
}

TEST_F(Sampling, AShortSampleOfStrayWorkHasNoGpuTime) {
  model.stray = Stray::covered;
  workload.batch = 1;
  EXPECT_EQ(measure(Clock::host)[Clock::device].size(), 0U);
  EXPECT_THAT(plan().ungated_because, HasSubstr("undeclared stream"));
  for (const Clock clock : {Clock::total, Clock::device})
    EXPECT_THAT(failure(clock), HasSubstr("other_streams"));
  model.work_ns = 200e3;
  for (const Clock clock : {Clock::total, Clock::device}) EXPECT_EQ(measure(clock).clock, clock);
}

TEST_F(Sampling, AnotherProcessIsNotTakenForAnUndeclaredStream) {
  model.stray = Stray::covered;
  workload.batch = 1;
  for (const Clock clock : {Clock::total, Clock::device, Clock::graph}) {
    sampler.emplace(std::make_unique<ModelTimer>(model), ab::Cache::hot);
    sampler->set_sharing_test([] { return true; });
    sampler->warm_up(workload, clock);
    EXPECT_EQ(sampler->measure(workload, {clock}).clock,
              clock == Clock::graph ? Clock::device : clock);
  }
  EXPECT_THAT(plan().uncaptured_because, HasSubstr("other process"));
}

TEST_F(Sampling, ALonePauseIsLeftOutAndTold) {
  workload.gated = false;
  measure(Clock::total);
  for (const std::size_t later : {1, 600, 1400}) {
    model.pause_ns = [slow = model.run + later](std::size_t call) {
      return call == slow ? 300e6 : 0;
    };
    const ab::Measurement measured = sampler->measure(workload, {Clock::total});
    EXPECT_DOUBLE_EQ(measured.reported().mean(), 11e3);
    EXPECT_DOUBLE_EQ(measured[Clock::host].mean(), 3e3);
    EXPECT_NEAR(measured.pause_ns, 300e6, 1);
  }
}

TEST_F(Sampling, ACostThatRecursIsInTheMeanAndInTheNoiseWhereverItFalls) {
  model.work_ns = 5e6 - model.launch_gap_ns;
  for (const Clock clock : {Clock::total, Clock::device}) {
    for (const std::size_t period : {3, 4, 5, 8, 10, 16}) {
      model.extra_work_ns = [period](std::size_t call) { return call % period == 0 ? 20e6 : 0; };
      const double right_ns = 5e6 + (20e6 / static_cast<double>(period));
      measure(clock);
      for (std::size_t phase = 0; phase < period; ++phase) {
        model.run = phase;
        const ab::Measurement measured = sampler->measure(workload, {clock});
        EXPECT_NEAR(measured.reported().mean(), right_ns, 1) << period << ' ' << phase;
        EXPECT_GE(measured.reported().noise(), (right_ns / 5e6) - 1.001);
        EXPECT_EQ(measured.pause_ns, 0);
      }
    }
  }
}

TEST_F(Sampling, APauseDoesNotHideACostThatRecurs) {
  model.work_ns = 5e6 - model.launch_gap_ns;
  model.extra_work_ns = [](std::size_t call) { return call % 8 == 0 ? 20e6 : 0; };
  workload.gated = false;
  measure(Clock::total);
  model.run = 0;
  model.pause_ns = [](std::size_t call) { return call == 2 ? 2e9 : 0; };
  EXPECT_NEAR(sampler->measure(workload, {Clock::total}).reported().mean(), 7.5e6, 1);
}

TEST_F(Sampling, CompilingDuringTheWarmUpLeavesTheSettledTime) {
  using Calls = std::set<std::size_t>;
  for (const Calls& slow : {Calls{1}, Calls{2}, Calls{1, 2}, Calls{1, 2, 3}, Calls{1, 70}}) {
    model.run = 0;
    model.pause_ns = [&](std::size_t call) {
      if (slow.count(call) == 0) return 0.0;
      std::this_thread::sleep_for(std::chrono::milliseconds{5});  // It outlasts the warm-up.
      return 2e9;
    };
    const ab::Measurement measured = measure(Clock::device);
    EXPECT_EQ(measured.clock, Clock::device);
    EXPECT_DOUBLE_EQ(measured.reported().mean(), 11e3);
    EXPECT_EQ(plan().gated_batch, 128U);
  }
}

TEST_F(Sampling, CallsThatHoldTheHostNowAndThenAreGatedUnlessTheyBlock) {
  model.work_ns = 5e6;
  model.pause_ns = [](std::size_t call) { return call % 4 == 0 ? 20e6 : 0; };
  EXPECT_EQ(measure(Clock::device).clock, Clock::device);
  model.blocks = [](std::size_t call) { return call % 4 == 0; };
  EXPECT_EQ(measure(Clock::device).clock, Clock::total);
}

TEST_F(Sampling, OnlySteadyReplaysAndColdDeviceTimesMaySettleEarly) {
  const auto samples = [&](Clock clock, ab::Cache cache) {
    measure(clock, cache);
    ab::Request request{clock};
    request.fill_ns = 200e6;
    request.may_settle = true;
    return sampler->measure(workload, request).reported().size();
  };
  EXPECT_LE(samples(Clock::graph, ab::Cache::hot), 16U);
  EXPECT_EQ(samples(Clock::device, ab::Cache::cold), 16U);
  EXPECT_GT(samples(Clock::device, ab::Cache::hot), 16U);
  model.extra_work_ns = [](std::size_t call) { return call % 2 == 0 ? 1e3 : 0; };
  EXPECT_GT(samples(Clock::device, ab::Cache::cold), 16U);
}

TEST_F(Sampling, AFixedCountIsRunInFull) {
  workload.gated = false;
  measure(Clock::total);
  model.run = 0;
  sampler->measure(workload, {Clock::total, 7, true});
  EXPECT_EQ(model.run, 7U);
}

TEST_F(Sampling, ASlowSetUpEndsSamplingByTheWallClock) {
  workload.setup = [] { std::this_thread::sleep_for(std::chrono::milliseconds{1}); };
  measure(Clock::total);
  // Two thousand operations are 22 ms of work, and would be two seconds of setting up.
  EXPECT_LT(sampler->measure(workload, {Clock::total, 2000}).reported().size(), 30U);
}

TEST_F(Sampling, OneSampleHasTheCountThatWasAskedFor) {
  measure(Clock::device);
  model.run = 0;
  ab::Measurement turns;
  turns.clock = Clock::device;
  EXPECT_DOUBLE_EQ(sampler->sample(workload, 20, 5, turns), 11e3);
  EXPECT_EQ(model.run, 25U);
  EXPECT_EQ(turns.reported().size(), 1U);
}

// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace
