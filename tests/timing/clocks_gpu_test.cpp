// These check what the clocks mean, with wide margins. Their precision is the timer family's job.

#include <chrono>
#include <thread>

#include <gmock/gmock.h>

#include <allocbench/allocbench.hpp>
#include <allocbench/timing/sampler.hpp>

#include "support.hpp"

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
  sampler.warm_up(workload);
  return {sampler.measure(workload, {Clock::device}), sampler.plan()};
}

class Timing : public support::NeedsGpu {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped()) return;
    const ab::Stream stream;
    const Outcome probe = sample(stream, [&] { ab::spin(stream, 0ns); });
    if (probe.plan.gated_batch == 0 || probe.median(Clock::total) > 20e3)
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

TEST_F(Timing, AGateThatIsNeverOpenedTimesOut) {
  const ab::Stream stream;
  ab::Gate gate;
  gate.close(stream, 1ms);
  stream.synchronize();
  EXPECT_TRUE(gate.timed_out());
}

}  // namespace
