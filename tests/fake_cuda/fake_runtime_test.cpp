// The fake runtime itself: it must object to what CUDA forbids, and to nothing else.

#include <future>

#include <allocbench/cuda/event.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::conformance::ScopedCapture;
using fake_cuda::take_violations;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class FakeRuntime : public LeaksNothing {
 protected:
  void TearDown() override {
    fake_cuda::reset();
    memory_.reset();
    LeaksNothing::TearDown();
  }
  char* memory() { return memory_.data(); }
  void write(cudaStream_t stream) { fake_cuda::launch_writer(stream, memory(), kib); }

 private:
  ab::Tensor<char> memory_ = ab::empty<char>({kib}, ab::MemoryKind::device);
};

TEST_F(FakeRuntime, DefersWorkAndDirtiesFreshMemory) {
  const ab::Stream stream;
  auto pinned = ab::zeros<char>({1}, ab::MemoryKind::pinned);
  ASSERT_EQ(cudaMemcpyAsync(pinned.data(), memory(), 1, cudaMemcpyDefault, stream), cudaSuccess);
  EXPECT_EQ(pinned[0], 0);
  fake_cuda::write_on_host(pinned.data(), 1);
  EXPECT_THAT(take_violations(), ElementsAre(HasSubstr("still in use")));
  stream.synchronize();
  EXPECT_NE(pinned[0], 0);
}

TEST_F(FakeRuntime, FlagsUnorderedAccesses) {
  const ab::Stream first;
  const ab::Stream second;
  ab::Event too_early;
  too_early.record(first);
  write(first);
  too_early.order_before(second);
  write(second);
  EXPECT_THAT(take_violations(), ElementsAre(HasSubstr("unordered")));
}

TEST_F(FakeRuntime, OrderPassesThroughEventsAndTheHost) {
  const std::vector<ab::Stream> streams(3);
  write(streams[0]);
  ab::order_after(streams[1], streams[0]);
  ab::order_after(streams[2], streams[1]);
  write(streams[2]);
  streams[2].synchronize();
  write(streams[0]);
  EXPECT_THAT(take_violations(), IsEmpty());
}

TEST_F(FakeRuntime, TheLegacyStreamOrdersOnlyBlockingStreams) {
  const ab::Stream blocking{ab::Device::cuda(), cudaStreamDefault};
  write(blocking);
  write(nullptr);
  write(cudaStreamPerThread);
  EXPECT_THAT(take_violations(), IsEmpty());
  write(ab::Stream{});
  EXPECT_EQ(take_violations().size(), 3U);
}

TEST_F(FakeRuntime, HandlesAreSharedButIdsAreNot) {
  const auto per_thread_id = [] {
    ab::StreamId id = 0;
    EXPECT_EQ(cudaStreamGetId(cudaStreamPerThread, &id), cudaSuccess);
    return id;
  };
  EXPECT_EQ(per_thread_id(), per_thread_id());
  EXPECT_NE(std::async(std::launch::async, per_thread_id).get(), per_thread_id());
  cudaStream_t handle = ab::Stream{}.get();
  EXPECT_EQ(ab::Stream{}.get(), handle);
}

TEST_F(FakeRuntime, FlagsDestroyedHandlesAndAccessesOutOfBounds) {
  cudaStream_t stream = ab::Stream{}.get();
  cudaEvent_t event = ab::Event{}.get();
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaEventQuery(event), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaMemsetAsync(memory(), 0, kib + 1, nullptr), cudaErrorInvalidValue);
  EXPECT_THAT(take_violations(),
              ElementsAre(HasSubstr("stream"), HasSubstr("event"), HasSubstr("outside")));
}

TEST_F(FakeRuntime, AHoldKeepsAStreamBusyUntilTheHostWaits) {
  const ab::Stream stream;
  const fake_cuda::Hold hold{stream};
  EXPECT_FALSE(stream.is_idle());
  EXPECT_FALSE(hold.blocked_host());
  stream.synchronize();
  EXPECT_TRUE(hold.blocked_host());
}

TEST_F(FakeRuntime, FailsOnDemandAndCountsCalls) {
  const auto before = fake_cuda::calls("cudaDeviceSynchronize");
  fake_cuda::fail_once("cudaDeviceSynchronize", cudaErrorUnknown, 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorUnknown);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaErrorUnknown);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_EQ(fake_cuda::calls("cudaDeviceSynchronize"), before + 3);
}

TEST_F(FakeRuntime, AskingAboutACapturingStreamRuinsTheCapture) {
  const ab::Stream stream;
  const auto get_id = [](cudaStream_t handle) {
    ab::StreamId id = 0;
    return cudaStreamGetId(handle, &id);
  };
  for (const auto ask : {+get_id, &cudaStreamQuery, &cudaStreamSynchronize}) {
    const ab::detail::RelaxedCapture no_excuse;
    ScopedCapture capture{stream};
    EXPECT_EQ(ask(stream), cudaErrorStreamCaptureUnsupported);
    EXPECT_FALSE(capture.end());
  }
}

TEST_F(FakeRuntime, AnUnsafeCallRuinsAnotherThreadsCaptureUnlessRelaxed) {
  const ab::Stream capturing;
  const ab::Stream other;
  for (const bool relaxed : {false, true}) {
    ScopedCapture capture{capturing};
    std::async(std::launch::async, [&] {
      std::optional<ab::detail::RelaxedCapture> mode;
      if (relaxed) mode.emplace();
      EXPECT_EQ(cudaStreamQuery(other) == cudaSuccess, relaxed);
    }).get();
    EXPECT_EQ(capture.end(), relaxed);
  }
}

}  // namespace
