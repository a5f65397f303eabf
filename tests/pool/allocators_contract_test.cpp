// What each allocator promises beyond the conformance suite.

#include <limits>
#include <vector>

#include <allocbench/memory/malloc_async.hpp>
#include <allocbench/pool/arena.hpp>
#include <allocbench/tensor/copy.hpp>
#include <allocbench/testing/scoped_capture.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "captured_graph.hpp"
#include "device_bytes.hpp"
#include "static_pool.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::conformance::ScopedCapture;
using ab::conformance::StreamHold;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// Runs with pages mapped into one range, and with separate segments.
class PoolContract : public NeedsGpu, public testing::WithParamInterface<bool> {
 protected:
  static ab::Pool make_pool(std::size_t limit = std::numeric_limits<std::size_t>::max()) {
    ab::PoolOptions options;
    options.limit_bytes = limit;
    options.map_pages = GetParam();
    return ab::Pool{ab::Device::cuda(), options};
  }
};
INSTANTIATE_TEST_SUITE_P(, PoolContract, testing::Bool(),
                         [](const auto& test) { return test.param ? "MappedPages" : "Segments"; });

TEST_P(PoolContract, CountsLiveReservedAndPeakBytes) {
  ab::Pool pool = make_pool();
  const ab::Stream stream;
  EXPECT_EQ(pool.reserved_bytes(), 0U);
  void* small = pool.allocate(stream, 1000);
  void* large = pool.allocate(stream, mib);
  pool.deallocate(stream, large);

  const ab::PoolStats stats = pool.stats();
  EXPECT_EQ(stats.live_bytes, 1000U);
  EXPECT_EQ(stats.live_blocks, 1U);
  EXPECT_EQ(stats.peak_live_bytes, mib + 1000);
  EXPECT_EQ(stats.reserved_bytes, 2 * mib);
  EXPECT_EQ(stats.largest_free_block, (2 * mib) - 1024);

  pool.deallocate(stream, small);
  pool.trim();
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 2 * mib);
  pool.reset_peaks();
  EXPECT_EQ(pool.stats().peak_live_bytes, 0U);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 0U);
}

TEST_P(PoolContract, SplitsAndCoalesces) {
  ab::Pool pool = make_pool();
  const ab::Stream stream;
  void* whole = pool.allocate(stream, 4 * mib);
  pool.deallocate(stream, whole);
  std::vector<void*> parts(4);
  for (void*& part : parts) part = pool.allocate(stream, mib);
  for (const std::size_t i : {1U, 3U, 0U, 2U}) pool.deallocate(stream, parts[i]);
  EXPECT_EQ(pool.allocate(stream, 4 * mib), whole);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 4 * mib);
  pool.deallocate(stream, whole);
}

TEST_P(PoolContract, TrimmingWaitsForWorkAndKeepsLiveBlocks) {
  ab::Pool pool = make_pool();
  const ab::Stream stream;
  void* below = pool.allocate(stream, 4 * mib);
  void* kept = pool.allocate(stream, 2 * mib);
  void* above = pool.allocate(stream, 4 * mib);
  const StreamHold hold{stream, short_hold};
  fill(stream, kept, 2 * mib, 9);
  for (void* block : {below, above}) {
    fill(stream, block, 4 * mib, 1);
    pool.deallocate(stream, block);
  }
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 2 * mib);

  void* later = pool.allocate(stream, 6 * mib);
  fill(stream, later, 6 * mib, 2);
  EXPECT_THAT(contents(stream, kept, 4 * kib), Each(9));
  pool.deallocate(stream, later);
  pool.deallocate(stream, kept);
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
}

TEST_P(PoolContract, AnIdlePoolServesItsWholeLimitAfterAnyNumberOfStreams) {
  constexpr std::size_t limit = 16 * mib;
  for (const std::size_t count : {1U, 2U, 8U}) {
    for (const bool raw : {false, true}) {
      SCOPED_TRACE(testing::Message() << count << " streams, raw " << raw);
      ab::Pool pool = make_pool(limit);
      const std::vector<ab::Stream> streams(count);
      const auto stream = [&](std::size_t i) {
        return raw ? ab::StreamRef{streams[i % count].get()} : ab::StreamRef{streams[i % count]};
      };
      std::vector<void*> blocks(16);
      for (std::size_t i = 0; i < 16; ++i) blocks[i] = pool.allocate(stream(i), mib);
      for (std::size_t i = 0; i < 16; ++i) {
        fill(stream(i), blocks[i], mib, 1);
        pool.deallocate(stream(i), blocks[i]);
      }
      void* all = pool.allocate(stream(0), limit);
      fill(stream(0), all, limit, 2);
      pool.deallocate(stream(0), all);
      EXPECT_EQ(pool.stats().peak_reserved_bytes, limit);
    }
  }
}

TEST_P(PoolContract, ExhaustionGivesTheFiguresAndLeavesThePoolUsable) {
  ab::Pool pool = make_pool(4 * mib);
  const ab::Stream stream;
  void* held = pool.allocate(stream, 3 * mib);
  EXPECT_THAT(
      message_of<ab::OutOfMemory>([&] { pool.allocate(stream, 2 * mib); }),
      AllOf(HasSubstr("asked for 2097152 bytes"), HasSubstr("live 3145728 bytes"),
            HasSubstr("reserved 4194304 bytes"), HasSubstr("largest free block 1048576 bytes")));
  pool.deallocate(stream, pool.allocate(stream, mib));
  pool.deallocate(stream, held);
  EXPECT_NO_THROW(pool.deallocate(stream, pool.allocate(stream, 4 * mib)));
}

TEST_P(PoolContract, ReportsAndIgnoresInvalidFrees) {
  ab::Pool pool = make_pool();
  const ab::Stream stream;
  char* live = static_cast<char*>(pool.allocate(stream, kib));
  void* freed = pool.allocate(stream, kib);
  pool.deallocate(stream, freed);
  int foreign = 0;
  for (void* wrong : std::vector<void*>{freed, live + 256, &foreign}) {
    EXPECT_THAT(standard_error_of([&] { pool.deallocate(stream, wrong); }),
                HasSubstr("double free"));
    EXPECT_THAT(standard_error_of([&] { pool.deallocate(stream.get(), wrong); }),
                HasSubstr("double free"));
  }
  EXPECT_EQ(pool.stats().invalid_frees, 6U);
  EXPECT_EQ(pool.stats().live_bytes, kib);
  const auto first = ab::empty<char>({kib}, stream, pool);
  const auto second = ab::empty<char>({kib}, stream, pool);
  EXPECT_NE(first.data(), second.data());
  pool.deallocate(stream, live);
}

TEST_P(PoolContract, RefusesBadAlignmentsAndUsesOfDeadBlocks) {
  ab::Pool pool = make_pool();
  const ab::Stream stream;
  for (const std::size_t alignment : {std::size_t{0}, std::size_t{48}, 4 * mib}) {
    EXPECT_THROW(pool.allocate(stream, 8, alignment), std::invalid_argument);
  }
  void* block = pool.allocate(stream, 8);
  pool.deallocate(stream, block);
  EXPECT_THROW(pool.record_use(block, stream), std::invalid_argument);
}

TEST_P(PoolContract, ReuseWaitsForADeclaredUseOnASecondStream) {
  for (const bool raw : {false, true}) {
    ab::Pool pool = make_pool(2 * mib);
    const ab::Stream owner;
    const ab::Stream second;
    void* block = pool.allocate(owner, 2 * mib);
    const StreamHold hold{second, short_hold};
    fill(second, block, 2 * mib, 1);
    pool.record_use(block, raw ? ab::StreamRef{second.get()} : ab::StreamRef{second});
    pool.deallocate(owner, block);

    ASSERT_EQ(pool.allocate(owner, 2 * mib), block);
    fill(owner, block, 2 * mib, 2);
    owner.synchronize();
    second.synchronize();
    EXPECT_THAT(contents(owner, block, 4 * kib), Each(2));
    pool.deallocate(owner, block);
  }
}

TEST_P(PoolContract, ManyShortLivedStreamsDoNotGrowIt) {
  ab::Pool pool = make_pool();
  for (int i = 0; i < 300; ++i) {
    const ab::Stream stream;
    ab::zeros<char>({2 * mib}, i % 2 == 0 ? ab::StreamRef{stream} : ab::StreamRef{stream.get()},
                    pool);
  }
  EXPECT_LE(pool.stats().peak_reserved_bytes, ab::PoolOptions{}.stream_slack_bytes + (8 * mib));
}

TEST_P(PoolContract, ServesAnUnannouncedCaptureFromWhatItsStreamHolds) {
  ab::Pool pool = make_pool(2 * mib);
  const ab::Stream stream;
  pool.deallocate(stream, pool.allocate(stream, mib));
  ScopedCapture capture{stream};
  EXPECT_NO_THROW(ab::zeros<char>({mib}, stream, pool));
  EXPECT_TRUE(capture.end());
  expect_all_given_back(pool, stream);
}

TEST_P(PoolContract, ServesOneStreamToTheLimitWhileAnotherCaptures) {
  ab::Pool pool = make_pool(4 * mib);
  const ab::Stream capturing;
  const ab::Stream working;
  pool.deallocate(capturing, pool.allocate(capturing, 2 * mib));
  ScopedCapture capture{capturing};
  void* block = pool.allocate(working, 2 * mib);
  EXPECT_NO_THROW(pool.deallocate(working, pool.allocate(working, 2 * mib)));
  pool.deallocate(working, block);
  EXPECT_TRUE(capture.end());
}

using StaticPoolDeathTest = NeedsGpu;
TEST_F(StaticPoolDeathTest, ExitsCleanly) { expect_clean_exits(5); }

using ArenaContract = NeedsGpu;

TEST_F(ArenaContract, BumpsUntilExhaustedAndStartsAgainAfterAReset) {
  ab::Arena arena{ab::Device::cuda(), 4 * kib};
  const ab::Stream stream;
  char* first = static_cast<char*>(arena.allocate(stream, 100));
  void* second = arena.allocate(stream, 3 * kib);
  EXPECT_EQ(second, first + 256);
  arena.deallocate(stream, second);
  EXPECT_THAT(message_of<ab::OutOfMemory>([&] { arena.allocate(stream, kib); }),
              AllOf(HasSubstr("exhausted"), HasSubstr("1024 bytes"), HasSubstr("reset")));
  EXPECT_THAT(message_of<std::logic_error>([&] { arena.reset(); }), HasSubstr("still in use"));
  arena.deallocate(stream, first);
  arena.reset();
  EXPECT_EQ(arena.allocate(stream, 4 * kib), first);
  arena.deallocate(stream, first);
}

using MallocAsyncContract = NeedsGpu;

TEST_F(MallocAsyncContract, TheThresholdDecidesWhatASynchronisationReleases) {
  const ab::Stream stream;
  ab::MallocAsync keeping;
  ab::MallocAsync releasing{ab::Device::cuda(), ab::MallocAsync::keep_nothing};
  ab::zeros<char>({4 * mib}, stream, keeping);
  ab::zeros<char>({4 * mib}, stream, releasing);
  stream.synchronize();
  EXPECT_GE(keeping.reserved_bytes(), 4 * mib);
  EXPECT_EQ(releasing.reserved_bytes(), 0U);
}

TEST_F(MallocAsyncContract, LeavesTheDefaultPoolAlone) {
  const auto default_pool = [](cudaMemPoolAttr attribute) {
    cudaMemPool_t pool = nullptr;
    std::uint64_t value = 0;
    EXPECT_EQ(cudaDeviceGetDefaultMemPool(&pool, ab::Device::current().index()), cudaSuccess);
    EXPECT_EQ(cudaMemPoolGetAttribute(pool, attribute, &value), cudaSuccess);
    return value;
  };
  ab::synchronize(ab::Device::cuda());
  const std::uint64_t reserved = default_pool(cudaMemPoolAttrReservedMemCurrent);
  const ab::Stream stream;
  ab::MallocAsync allocator;
  const auto tensor = ab::empty<char>({4 * mib}, stream, allocator);
  EXPECT_EQ(default_pool(cudaMemPoolAttrReleaseThreshold), 0U);
  EXPECT_EQ(default_pool(cudaMemPoolAttrReservedMemCurrent), reserved);
}

using PinnedPoolContract = NeedsGpu;

TEST_F(PinnedPoolContract, DoesNotRoundUpToAPowerOfTwo) {
  ab::PinnedPool pool;
  const ab::Stream stream;
  auto tensor = ab::empty<char>({(16 * mib) + 1}, stream, pool);
  EXPECT_EQ(pool.reserved_bytes(), 18 * mib);
  EXPECT_EQ(tensor.kind(), ab::MemoryKind::pinned);
  cudaPointerAttributes attributes{};
  ASSERT_EQ(cudaPointerGetAttributes(&attributes, tensor.end() - 1), cudaSuccess);
  EXPECT_EQ(attributes.type, cudaMemoryTypeHost);
  tensor.reset();
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
}

TEST_F(PinnedPoolContract, KeepsTheSourceOfAQueuedUploadIntact) {
  ab::PinnedPool pool{2 * mib};
  const ab::Stream stream;
  auto device = ab::empty<char>({2 * mib}, stream);
  auto source = ab::empty<char>({2 * mib}, stream, pool);
  write_pattern(source.data(), source.bytes(), 1);
  const StreamHold hold{stream, short_hold};
  ab::copy(device, source);
  source.reset();
  const auto next = ab::zeros<char>({2 * mib}, stream, pool);
  EXPECT_TRUE(has_pattern(ab::download(device, stream).data(), 2 * mib, 1));
  EXPECT_THROW(pool.allocate(stream, 1), ab::OutOfMemory);
}

TEST_F(PinnedPoolContract, TrimmingRecoversABlockFreedDuringACaptureOnceTheGraphIsGone) {
  ab::PinnedPool pool;
  const ab::Stream stream;
  void* block = pool.allocate(stream, mib);
  ScopedCapture capture{stream};
  pool.deallocate(stream, block);
  EXPECT_TRUE(capture.end());
  expect_all_given_back(pool, stream);
}

}  // namespace
