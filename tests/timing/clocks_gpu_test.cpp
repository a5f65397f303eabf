// These check what the clocks mean, with wide margins. Their precision is the timer family's job.

#include <chrono>
#include <cstdlib>
#include <thread>

#include <gmock/gmock.h>

#include <allocbench/allocbench.hpp>
#include <allocbench/timing/sampler.hpp>

#include "machine/machine.hpp"
#include "support.hpp"
#include "timing/row_timer.hpp"
#include "timing/whole_gpu.hpp"

namespace {

namespace ab = allocbench;
using namespace std::chrono_literals;
using ab::Clock;

struct Outcome {
  ab::Measurement measurement;
  ab::Plan plan;
  double median(Clock clock) const { return measurement[clock].quantile(0.5); }
};

Outcome sample(ab::StreamRef stream, ab::Workload workload, ab::Cache cache = ab::Cache::hot) {
  ab::Sampler sampler{stream, cache};
  sampler.warm_up(workload, workload.clock);
  return {sampler.measure(workload, {Clock::device}), sampler.plan()};
}

/// Skips only for a cause that can be named, so that a broken gate fails these tests.
class Timing : public support::NeedsGpu {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped()) return;
    const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
    if (!ab::detail::instrumenting_tool().empty() || (blocking != nullptr && *blocking == '1'))
      GTEST_SKIP() << "A tool is slowing or blocking launches";
  }
};

TEST_F(Timing, ALongOperationReadsTheSameAtAnyBatch) {
  const ab::Stream stream;
  for (const std::size_t batch : {1, 100}) {
    ab::Workload workload{[&] { ab::spin(stream, 200us); }};
    workload.batch = batch;
    const Outcome outcome = sample(stream, workload);
    EXPECT_EQ(outcome.measurement.clock, Clock::device);
    EXPECT_NEAR(outcome.median(Clock::device), 200e3, 20e3) << "batch " << batch;
  }
}

TEST_F(Timing, ADeviceClockRowTakesLongerGatedSamplesThatStayShallow) {
  const ab::Stream stream;
  const auto gated_batch = [&](std::chrono::nanoseconds duration, Clock clock) {
    return sample(stream, {[&] { ab::spin(stream, duration); }, clock}).plan.gated_batch;
  };
  EXPECT_GT(gated_batch(100us, Clock::device), gated_batch(100us, Clock::total));
  EXPECT_LE(gated_batch(0us, Clock::device), 128U);
}

TEST_F(Timing, AHostSleepBetweenLaunchesIsNotDeviceTime) {
  const ab::Stream stream;
  const Outcome outcome = sample(stream, [&] {
    ab::spin(stream, 50us);
    std::this_thread::sleep_for(2ms);
    ab::spin(stream, 50us);
  });
  EXPECT_GT(outcome.median(Clock::host), 2e6);
  EXPECT_GT(outcome.median(Clock::total), 2e6);
  EXPECT_NEAR(outcome.median(Clock::device), 100e3, 30e3);
}

TEST_F(Timing, ACallThatBlocksFallsBackAndSaysSo) {
  const ab::Stream stream;
  const Outcome outcome = sample(stream, [&] {
    ab::spin(stream, 100us);
    stream.synchronize();
  });
  EXPECT_EQ(outcome.measurement.clock, Clock::total);
  EXPECT_EQ(outcome.measurement[Clock::device].size(), 0U);
  EXPECT_EQ(outcome.plan.ungated_because, "the call blocks the host");
  EXPECT_GT(outcome.median(Clock::total), 100e3);
}

TEST_F(Timing, ACallThatOverfillsTheQueueIsNotSaidToBlock) {
  const ab::Stream stream;
  const Outcome outcome = sample(stream, [&] {
    for (int i = 0; i < 5000; ++i) ab::spin(stream, 0ns);
  });
  EXPECT_THAT(outcome.plan.ungated_because, testing::HasSubstr("overfill the queue"));
}

TEST_F(Timing, ABatchThatOverfillsTheQueueShrinks) {
  const ab::Stream stream;
  ab::Workload workload{[&] {
    for (int i = 0; i < 50; ++i) ab::spin(stream, 0ns);
  }};
  workload.batch = 100;
  const Outcome outcome = sample(stream, workload);
  EXPECT_EQ(outcome.measurement.clock, Clock::device);
  EXPECT_LT(outcome.plan.gated_batch, 100U);
}

TEST_F(Timing, OtherStreamsAreCovered) {
  const ab::Stream stream;
  const ab::Stream side;
  ab::Workload workload{[&] { ab::spin(side, 500us); }};
  workload.other_streams = {side};
  const Outcome outcome = sample(stream, workload);
  EXPECT_GT(outcome.median(Clock::device), 500e3);
  EXPECT_GT(outcome.median(Clock::total), 500e3);
}

TEST_F(Timing, SetUpIsNotTimed) {
  const ab::Stream stream;
  ab::Workload workload{[&] { ab::spin(stream, 100us); }};
  workload.setup = [&] { ab::spin(stream, 2ms); };
  const Outcome outcome = sample(stream, workload);
  EXPECT_EQ(outcome.plan.batch, 1U);
  EXPECT_LT(outcome.median(Clock::total), 1e6);
}

TEST_F(Timing, AColdCopyStaysUnderTheMemorysPeakAndLeavesThePoolAlone) {
  const ab::Stream stream;
  const ab::Device device = stream.device();
  ab::Pool pool;
  const int bytes = device.attribute(cudaDevAttrL2CacheSize) / 4;
  auto to = ab::empty<char>({bytes}, stream, pool);
  const auto from = ab::zeros<char>({bytes}, stream, pool);
  const ab::PoolStats before = pool.stats();
  const auto copy = [&] { ab::copy(to, from, stream); };
  const double cold_ns = sample(stream, copy, ab::Cache::cold).median(Clock::device);
  const double peak = 2e3 * device.attribute(cudaDevAttrMemoryClockRate) *
                      device.attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  EXPECT_LT(bytes / cold_ns * 1e9, peak);
  EXPECT_GT(cold_ns, sample(stream, copy).median(Clock::device));
  EXPECT_EQ(pool.stats().peak_live_bytes, before.peak_live_bytes);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, before.peak_reserved_bytes);
}

TEST_F(Timing, ARowThatChoosesAColdCacheIsTimedWithoutTheEvents) {
  const ab::Stream stream;
  ab::Workload workload{[&] { ab::spin(stream, 5us); }};
  workload.cache = ab::Cache::cold;
  const auto result = ab::detail::RowTimer{{stream}}.measure(workload, {Clock::device});
  EXPECT_EQ(result.facts.cache, ab::Cache::cold);
  EXPECT_GT(result.counters.at("events_ns"), 0);
  EXPECT_GT(result.counters.at("median_ns"), 4e3);
}

TEST_F(Timing, AVerySlowOperationIsCalledTwiceEvenIfItNamesNoStream) {
  const ab::Stream stream;
  ab::spin(stream, 0ns);
  stream.synchronize();
  int calls = 0;
  ab::Workload workload{[&] {
    ++calls;
    ab::spin(stream, 800ms);
  }};
  ab::detail::RowSettings settings;
  settings.stream_for_hidden_work = [&] { return ab::StreamRef{stream}; };
  const auto result = ab::detail::RowTimer{settings}.measure(workload, {Clock::device});
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(result.facts.clock, Clock::device);
  EXPECT_GT(result.mean_ns, 799e6);
  EXPECT_EQ(result.counters.at("peak_bytes"), 0);
}

Outcome on_its_clock(ab::StreamRef stream, ab::Workload workload) {
  ab::Sampler sampler{stream, ab::Cache::hot};
  sampler.warm_up(workload, workload.clock);
  return {sampler.measure(workload, {workload.clock}), sampler.plan()};
}

TEST_F(Timing, UndeclaredStreamsAreCoveredInABatchAndAlone) {
  const ab::Stream stream;
  const ab::Stream hidden;
  for (const ab::StreamRef stray : {ab::StreamRef{hidden}, ab::StreamRef{cudaStreamLegacy},
                                    ab::StreamRef{cudaStreamPerThread}}) {
    for (const std::size_t batch : {0, 1}) {
      ab::Workload workload{[&] { ab::spin(stray, 200us); }};
      workload.batch = batch;
      const Outcome outcome = sample(stream, workload);
      EXPECT_TRUE(outcome.plan.undeclared_streams);
      EXPECT_NEAR(outcome.median(Clock::device), 200e3, 20e3);
      EXPECT_NEAR(outcome.median(Clock::total), 200e3, 30e3);
    }
  }
  EXPECT_FALSE(sample(stream, [&] { ab::spin(stream, 200us); }).plan.undeclared_streams);
}

TEST_F(Timing, TheDefaultStreamCanBeTheRowsOwn) {
  const ab::StreamRef stream{nullptr};
  const Outcome outcome = on_its_clock(stream, {[&] { ab::spin(stream, 200us); }, Clock::graph});
  EXPECT_EQ(outcome.measurement.clock, Clock::device);
  EXPECT_THAT(outcome.plan.uncaptured_because, testing::HasSubstr("default stream"));
  EXPECT_NEAR(outcome.median(Clock::device), 200e3, 20e3);
}

TEST_F(Timing, AGraphHoldsTheDeclaredStreams) {
  const ab::Stream stream;
  const ab::Stream side;
  ab::Workload workload{[&] {
                          ab::spin(stream, 50us);
                          ab::spin(side, 200us);
                        },
                        Clock::graph};
  workload.other_streams = {side};
  const Outcome outcome = on_its_clock(stream, workload);
  EXPECT_EQ(outcome.measurement.clock, Clock::graph);
  EXPECT_NEAR(outcome.median(Clock::graph), 200e3, 20e3);
}

TEST_F(Timing, AGraphThatWouldMissEvenHiddenWorkIsRefused) {
  const ab::Stream stream;
  const ab::Stream hidden;
  const auto both = [&] {
    ab::spin(hidden, 20us);
    ab::spin(stream, 200us);
  };
  EXPECT_THAT(
      support::message_of<std::runtime_error>([&] { on_its_clock(stream, {both, Clock::graph}); }),
      testing::HasSubstr("other_streams"));
}

TEST_F(Timing, ASpoiledCaptureFallsBackAndLeavesTheStreamUsable) {
  const ab::Stream stream;
  const auto queries = [&] {
    ab::spin(stream, 100us);
    stream.is_idle();
  };
  const Outcome outcome = on_its_clock(stream, {queries, Clock::graph});
  EXPECT_EQ(outcome.measurement.clock, Clock::device);
  EXPECT_THAT(outcome.plan.uncaptured_because, testing::HasSubstr("cudaStreamQuery"));
  EXPECT_FALSE(stream.is_capturing());
}

TEST_F(Timing, WhatASpoiledCaptureHeldIsRunOnce) {
  const ab::Stream stream;
  auto marks = ab::zeros<char>({1}, stream);
  const auto marks_and_queries = [&] {
    if (stream.is_capturing()) ab::check(cudaMemsetAsync(marks.data(), 1, 1, stream), "memset");
    stream.is_idle();
  };
  EXPECT_EQ(on_its_clock(stream, {marks_and_queries, Clock::graph}).measurement.clock,
            Clock::device);
  EXPECT_EQ(ab::read(marks, 0), 1);
}

TEST_F(Timing, ASideStreamOfASecondGpuIsCovered) {
  if (ab::Device::count() < 2) GTEST_SKIP() << "Needs two GPUs";
  const ab::Stream stream{ab::Device::cuda(0)};
  const ab::Stream hidden{ab::Device::cuda(1)};
  const Outcome outcome = sample(stream, [&] { ab::spin(hidden, 200us); });
  EXPECT_TRUE(outcome.plan.undeclared_streams);
  EXPECT_NEAR(outcome.median(Clock::device), 200e3, 20e3);
  EXPECT_NEAR(outcome.median(Clock::total), 200e3, 30e3);
}

TEST_F(Timing, TheHostsClockSeesAGpuThatIsLeftBusy) {
  const ab::Stream stream;
  ab::Workload busy{[&] { ab::spin(stream, 200us); }};
  busy.run(1);
  EXPECT_TRUE(ab::detail::leaves_gpu_busy(busy, 5e3));
  ab::Workload idle{[] {}};
  EXPECT_FALSE(ab::detail::leaves_gpu_busy(idle, 5e3));
}

TEST_F(Timing, AGateThatIsNeverOpenedTimesOut) {
  const ab::Stream stream;
  ab::Gate gate;
  gate.close(stream, 1ms);
  stream.synchronize();
  EXPECT_TRUE(gate.timed_out());
}

}  // namespace
