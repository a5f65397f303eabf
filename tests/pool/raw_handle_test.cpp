// What raw stream handles cost a pool, and that saving their events loses no safety.

#include <future>

#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using fake_cuda::Hold;

class RawHandles : public LeaksNothing {
 protected:
  RawHandles() { set_machine(&fake_cuda::Machine::queries_make_progress, false); }

  /// Until its frees record no event.
  static void use_often(ab::Pool& pool, cudaStream_t stream, std::size_t bytes) {
    for (int i = 0; i < 300; ++i) use(pool, stream, bytes);
  }
  static std::uint64_t events() {
    return fake_cuda::calls("cuEventRecord") + fake_cuda::calls("cudaEventRecord");
  }
};

TEST_F(RawHandles, ASteadyOneCostsThreeQuestionsAPairAndNoEvent) {
  ab::Pool pool;
  const ab::Stream stream;
  use_often(pool, stream.get(), mib);
  const std::uint64_t calls = fake_cuda::calls();
  const std::uint64_t before = events();
  for (int i = 0; i < 100; ++i) use(pool, stream.get(), mib);
  EXPECT_EQ(fake_cuda::calls() - calls, 300U);
  EXPECT_EQ(events(), before);
}

TEST_F(RawHandles, OneThatIsAskedForItsMemoryRecordsEventsAgain) {
  ab::Pool pool{ab::Device::cuda(), {128 * mib, /*stream_slack_bytes=*/0}};
  const ab::Stream steady;
  const ab::Stream other;
  const Hold hold{steady};
  use_often(pool, steady.get(), 64 * mib);
  void* grown = pool.allocate(other, 64 * mib);
  void* block = use(pool, steady.get(), 64 * mib);
  EXPECT_EQ(use(pool, other, 64 * mib), block);
  EXPECT_FALSE(hold.blocked_host());
  pool.deallocate(other, grown);
}

TEST_F(RawHandles, AnHeirWaitsForTheWorkOfASteadyStreamThatWasDestroyed) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  cudaStream_t handle = nullptr;
  void* early = nullptr;
  {
    const ab::Stream destroyed;
    handle = destroyed.get();
    early = pool.allocate(handle, mib);
    use_often(pool, handle, mib);
  }
  const ab::Stream heir;
  ASSERT_EQ(heir.get(), handle);
  fake_cuda::launch_writer(handle, early, mib);
  pool.deallocate(handle, early);
  EXPECT_NO_THROW(use(pool, ab::Stream{}, 2 * mib));
}

TEST_F(RawHandles, ManySteadyStreamsThatDieDoNotGrowThePoolForEver) {
  ab::Pool pool;
  for (int i = 0; i < 20; ++i) {
    const ab::Stream stream;
    for (int j = 0; j < 300; ++j) pool.deallocate(stream.get(), pool.allocate(stream.get(), kib));
    use(pool, stream.get(), 32 * mib);
  }
  EXPECT_LE(pool.stats().peak_reserved_bytes, 160 * mib);
}

TEST_F(RawHandles, TrimmingASteadyOneLeavesAnotherThreadsCaptureValid) {
  ab::Pool pool;
  const ab::Stream steady;
  const ab::Stream capturing;
  use_often(pool, steady.get(), mib);
  ab::conformance::ScopedCapture capture{capturing};
  std::async(std::launch::async, [&] { pool.trim(); }).get();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
  EXPECT_TRUE(capture.end());
}

TEST_F(RawHandles, ABorrowedOneCostsTwoQuestionsAPairAndIsNotDestroyed) {
  const ab::Stream owner;
  for (cudaStream_t handle : {owner.get(), cudaStream_t{nullptr}}) {
    ab::Pool pool{ab::Device::cuda(), {2 * mib}};
    {
      const ab::Stream borrowed = ab::Stream::borrow(handle);
      use(pool, borrowed, 2 * mib);
      const std::uint64_t calls = fake_cuda::calls();
      use(pool, borrowed, 2 * mib);
      EXPECT_EQ(fake_cuda::calls() - calls, 2U);
    }
    use(pool, ab::Stream{}, 2 * mib);
  }
  EXPECT_NO_THROW(owner.synchronize());
  EXPECT_THROW(ab::Stream::borrow(cudaStreamPerThread), std::invalid_argument);
  ab::conformance::ScopedCapture capture{owner};
  EXPECT_THROW(ab::Stream::borrow(owner.get()), ab::CaptureError);
  EXPECT_TRUE(capture.end());
}

}  // namespace
