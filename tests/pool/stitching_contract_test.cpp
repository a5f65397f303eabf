// Requests that are served from scattered pages, and what other threads see meanwhile.

#include <future>
#include <random>
#include <thread>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::conformance::StreamHold;

using Stitching = NeedsGpu;

TEST_F(Stitching, ServesWhatFitsInNoHoleAndLeavesItsNeighboursAlone) {
  ab::Pool pool{ab::Device::cuda(), {16 * mib}};
  const ab::Stream stream;
  const ab::Stream other;
  // The holes are [1, 6) and [8, 15) MiB, so both ends of the request share a page.
  const std::vector<std::size_t> sizes{mib, 5 * mib, 2 * mib, 7 * mib, mib};
  std::vector<void*> blocks;
  blocks.reserve(sizes.size());
  for (const std::size_t bytes : sizes) blocks.push_back(pool.allocate(stream, bytes));
  const StreamHold hold{stream, short_hold};
  for (std::size_t i = 0; i < 5; ++i) fill(stream, blocks[i], sizes[i], 1);
  for (const std::size_t i : {1U, 3U}) pool.deallocate(stream, blocks[i]);

  for (int value = 2; value < 5; ++value) {
    void* stitched = pool.allocate(other, 12 * mib);
    fill(other, stitched, 12 * mib, value);
    stream.synchronize();
    EXPECT_TRUE(holds(other, stitched, 12 * mib, value));
    EXPECT_THROW(pool.allocate(other, 1), ab::OutOfMemory);
    pool.deallocate(other, stitched);
  }
  EXPECT_EQ(pool.stats().stitched_blocks, 3U);
  EXPECT_EQ(pool.stats().remapped_bytes, 14 * mib);
  for (const std::size_t i : {0U, 2U, 4U}) {
    EXPECT_TRUE(holds(stream, blocks[i], sizes[i], 1));
    pool.deallocate(stream, blocks[i]);
  }
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
}

using Waiting = NeedsGpu;

/// `allocate` must finish while `wait`, on another thread, is still held up by the stream.
template <class Wait, class Allocate>
void expect_no_stall(StreamHold& hold, Wait&& wait, Allocate&& allocate) {
  auto waiter = std::async(std::launch::async, wait);
  EXPECT_EQ(waiter.wait_for(short_hold), std::future_status::timeout);
  allocate();
  EXPECT_FALSE(hold.expired());
  hold.release();
  waiter.get();
}

TEST_F(Waiting, OtherThreadsReuseGrowAndFreeWhileOneTrims) {
  // Few frees record an event each; after many, the trim has to wait for the whole GPU.
  for (const int frees : {1, 1000}) {
    for (const bool raw : {false, true}) {
      ab::Pool pool;
      const ab::Stream busy;
      const ab::Stream other;
      const auto use = [&](const ab::Stream& owner, std::size_t bytes) {
        const ab::StreamRef stream = raw ? ab::StreamRef{owner.get()} : ab::StreamRef{owner};
        pool.deallocate(stream, pool.allocate(stream, bytes));
      };
      for (int i = 0; i < frees; ++i) use(other, mib);
      StreamHold hold{busy, 4 * long_hold};
      for (int i = 0; i < frees; ++i) use(busy, 4 * mib);
      expect_no_stall(
          hold, [&] { pool.trim(); },
          [&] {
            for (const std::size_t bytes : {mib, mib, 8 * mib}) use(other, bytes);
          });
    }
  }
}

TEST_F(Waiting, OtherThreadsUseAPinnedPoolWhileOneWaitsForAStream) {
  ab::PinnedPool pool{4 * mib};
  const ab::Stream busy;
  const ab::Stream other;
  void* kept = pool.allocate(other, 2 * mib);
  void* block = pool.allocate(busy, 2 * mib);
  pool.deallocate(other, kept);
  kept = pool.allocate(other, mib);
  StreamHold hold{busy, 4 * long_hold};
  pool.deallocate(busy, block);
  expect_no_stall(
      hold, [&] { pool.deallocate(busy, pool.allocate(busy, 2 * mib)); },
      [&] { pool.deallocate(other, pool.allocate(other, mib)); });
  pool.deallocate(other, kept);
}

}  // namespace
