#include <gmock/gmock.h>

#include <allocbench/allocbench.hpp>
#include <allocbench/timing/sampler.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;

/// Each read waits for the one before, so the time is the cache's latency or the memory's.
__global__ void read_in_a_chain(int* words, int count) {
  int sum = 0;
  for (int i = static_cast<int>(blockIdx.x) * 32; i < count; i += static_cast<int>(gridDim.x) * 32)
    sum += words[i + (sum & 1)];
  if (sum != 0) words[0] = sum;
}

class ColdCache : public support::NeedsGpu {};

TEST_F(ColdCache, IsColdUnderAPersistingWindowTooAndLeavesItsSize) {
  constexpr int count = 1 << 19;
  constexpr cudaLimit set_aside = cudaLimitPersistingL2CacheSize;
  const ab::Stream stream;
  const int most = stream.device().attribute(cudaDevAttrMaxPersistingL2CacheSize);
  auto words = ab::zeros<int>({count}, stream);
  if (static_cast<std::size_t>(most) < words.bytes()) GTEST_SKIP() << "No persisting L2 cache";
  const auto cold_ns = [&] {
    ab::Workload workload{[&] { read_in_a_chain<<<32, 1, 0, stream.get()>>>(words.data(), count); },
                          ab::Clock::device};
    ab::Sampler sampler{stream, ab::Cache::cold};
    sampler.warm_up(workload, workload.clock);
    return sampler.measure(workload, {workload.clock}).reported().quantile(0.5);
  };
  const auto set_aside_bytes = [] {
    std::size_t bytes = 0;
    ab::check(cudaDeviceGetLimit(&bytes, set_aside), "cudaDeviceGetLimit");
    return bytes;
  };
  const double plain_ns = cold_ns();

  const std::size_t usual = set_aside_bytes();
  ASSERT_EQ(cudaDeviceSetLimit(set_aside, static_cast<std::size_t>(most) / 2), cudaSuccess);
  const std::size_t chosen = set_aside_bytes();
  cudaStreamAttrValue window{};
  window.accessPolicyWindow = {words.data(), words.bytes(), 1.0F, cudaAccessPropertyPersisting,
                               cudaAccessPropertyStreaming};
  EXPECT_EQ(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &window),
            cudaSuccess);
  EXPECT_GT(cold_ns(), 0.85 * plain_ns);
  EXPECT_EQ(set_aside_bytes(), chosen);
  EXPECT_EQ(cudaDeviceSetLimit(set_aside, usual), cudaSuccess);
}

}  // namespace
