// The rule of PyTorch's and CuPy's allocators. The fake runtime fails any unordered use of a block.

#include <allocbench/interop/detail/foreign_block.hpp>
#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"
#include "pool/captured_graph.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::detail::ForeignBlock;
using ab::detail::ForeignPool;

/// Runs with the default and the compact pool, and with permanent streams and raw handles.
class ForeignRule : public LeaksNothing,
                    public testing::WithParamInterface<std::tuple<bool, bool>> {
 protected:
  ForeignRule() { set_machine(&fake_cuda::Machine::queries_make_progress, false); }
  void TearDown() override {
    pool.reset();
    streams.clear();
    LeaksNothing::TearDown();
  }

  static std::shared_ptr<ForeignPool> make_pool() {
    ab::PoolOptions options;
    options.compact = std::get<0>(GetParam());
    return ForeignPool::make(ab::Device::cuda(0), options);
  }

  /// A new block, with a write queued on it.
  ForeignBlock written(cudaStream_t stream, std::size_t bytes = 64 * mib) const {
    ForeignBlock block{pool, pool->stream(stream, std::get<1>(GetParam())), bytes};
    fake_cuda::launch_writer(stream, block.pointer(), bytes);
    return block;
  }

  /// Queues a write on a second stream, after the block's own work.
  static void write_on(ab::StreamRef user, const ForeignBlock& block) {
    ab::order_after(user, block.stream());
    fake_cuda::launch_writer(user, block.pointer(), block.size());
  }

  std::vector<ab::Stream> streams = std::vector<ab::Stream>(3);
  std::shared_ptr<ForeignPool> pool = make_pool();
};
INSTANTIATE_TEST_SUITE_P(, ForeignRule, testing::Combine(testing::Bool(), testing::Bool()));

TEST_P(ForeignRule, AThirdStreamGetsABlockOnlyOnceAnUndeclaredUserIsDone) {
  for (const bool has_room : {true, false}) {
    pool->trim();
    pool->set_limit(has_room ? 512 * mib : 64 * mib);
    const fake_cuda::Hold hold{streams[1]};
    ForeignBlock block = written(streams[0]);
    const void* address = block.pointer();
    write_on(streams[1], block);
    block.free();
    streams[0].synchronize();
    EXPECT_EQ(written(streams[2]).pointer() == address, !has_room);
    EXPECT_EQ(hold.blocked_host(), !has_room);
  }
}

TEST_P(ForeignRule, TheHostNeverWaitsWhileThereIsRoom) {
  const std::vector<ab::Stream> many(8);
  const fake_cuda::Hold hold{streams[0]};  // As a collective does, until this host goes on.
  for (std::size_t round = 1; round <= 24; ++round) {
    ForeignBlock block = written(many[round % many.size()], round * mib);
    if (round % 3 == 0) block.add_user(streams[0].get());
  }
  EXPECT_FALSE(hold.blocked_host());
  pool.reset();
}

TEST_P(ForeignRule, AnAliasIsNotUnmappedUnderAnUndeclaredUser) {
  const fake_cuda::Hold hold{streams[1]};
  pool->set_limit(80 * mib);
  std::vector<std::unique_ptr<ForeignBlock>> pages(40);
  const auto new_page = [&] {
    return std::make_unique<ForeignBlock>(written(streams[0], 2 * mib));
  };
  for (auto& page : pages) page = new_page();
  for (std::size_t first = 0; first < pages.size(); ++first) {
    for (std::size_t second = first + 2; second < pages.size(); ++second) {
      pages[first].reset();
      pages[second].reset();
      write_on(streams[1], written(streams[0], 4 * mib));
      ab::order_after(streams[0], streams[1]);
      for (const std::size_t i : {first, second}) pages[i] = new_page();
      if (pages[first]->pointer() > pages[second]->pointer())
        std::swap(pages[first], pages[second]);
    }
  }
  EXPECT_GT(pool->stats().remapped_bytes, 8 * pool->reserved_bytes());
}

TEST_P(ForeignRule, ARecordedStreamIsCoveredUpToTheFreeAndThenTheOwnerHasTheBlockBack) {
  ForeignBlock block = written(streams[0]);
  const void* address = block.pointer();
  block.add_user(streams[1].get());
  write_on(streams[1], block);
  block.free();
  const ForeignBlock too_early = written(streams[0]);
  EXPECT_NE(too_early.pointer(), address);
  streams[1].synchronize();
  EXPECT_NE(written(streams[1]).pointer(), address);
  EXPECT_EQ(written(streams[0]).pointer(), address);
}

TEST_P(ForeignRule, ARecordedStreamMayBeCapturingAtTheFree) {
  pool->set_limit(64 * mib);
  ForeignBlock block = written(streams[0]);
  block.add_user(streams[1].get());
  write_on(streams[1], block);
  ab::conformance::ScopedCapture capture{streams[1]};
  block.free();
  EXPECT_NO_THROW(written(streams[0]));
  EXPECT_TRUE(capture.end());
}

TEST_P(ForeignRule, AGraphKeepsWhatIsFreedBesideItsCaptureAndReusesItsScratch) {
  ForeignBlock earlier = written(nullptr);
  const void* address = earlier.pointer();
  ab::synchronize(pool->device());
  const ab::StreamRef capturing = pool->stream(streams[0]);
  const CapturedGraph graph{streams[0], [&] {
                              fake_cuda::launch_writer(streams[0], address, 64 * mib);
                              earlier.free_beside(capturing);
                              for (int i = 0; i < 4; ++i)
                                written(streams[0]).free_beside(capturing);
                            }};
  pool->trim();
  EXPECT_EQ(pool->reserved_bytes(), 128 * mib);
  const ForeignBlock later = written(nullptr);
  graph.launch(streams[1]);
  EXPECT_NE(later.pointer(), address);
}

TEST_P(ForeignRule, TheDefaultStreamAllocatesBesideABlockingStreamsCapture) {
  const ab::Stream blocking{ab::Device::cuda(), cudaStreamDefault};
  ab::conformance::ScopedCapture capture{blocking};
  ForeignBlock{pool, pool->stream(nullptr), mib}.free_beside(pool->stream(nullptr));
  EXPECT_TRUE(capture.end());
}

TEST_P(ForeignRule, MemoryThatNoLivingStreamCanReuseIsBounded) {
  for (int i = 0; i < 200; ++i) {
    const ab::Stream passing;
    ForeignBlock block{pool, pool->stream(passing), 8 * mib};
    fake_cuda::launch_writer(passing, block.pointer(), 8 * mib);
    if (i % 2 == 0) block.share();
  }
  EXPECT_LE(pool->stats().peak_reserved_bytes, 80 * mib);
}

TEST_P(ForeignRule, TwoStreamsAtTheLimitSoonStopWaitingForEachOther) {
  pool->set_limit(128 * mib);
  written(streams[2], 128 * mib);
  const std::uint64_t waits = fake_cuda::calls("cudaFree");
  for (int i = 0; i < 20; ++i) written(streams[i % 2]);
  EXPECT_EQ(fake_cuda::calls("cudaFree") - waits, 1U);
}

TEST_P(ForeignRule, APermanentStreamReusesWithOneQuestion) {
  const ab::StreamRef stream = pool->stream(streams[0], /*is_permanent=*/true);
  const void* address = ForeignBlock{pool, stream, mib}.pointer();
  const std::uint64_t calls = fake_cuda::calls();
  EXPECT_EQ((ForeignBlock{pool, stream, mib}.pointer()), address);
  EXPECT_EQ(fake_cuda::calls() - calls, 1U);
}

TEST_P(ForeignRule, EveryBlockHasTheirAlignment) {
  std::vector<std::optional<ForeignBlock>> blocks(64);
  std::uint64_t random = 1;
  for (int i = 0; i < 3000; ++i) {
    random = (random * 6364136223846793005ULL) + 1442695040888963407ULL;
    auto& block = blocks[random >> 58];
    block.reset();
    const std::size_t alignment = i % 7 == 0 ? 4096 : 512;
    block.emplace(pool, pool->stream(nullptr),
                  1 + ((random >> 20) % (kib << ((random >> 50) % 15))), alignment);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block->pointer()) % alignment, 0U);
  }
  EXPECT_THROW((ForeignBlock{pool, pool->stream(nullptr), ~std::size_t{0}}), ab::OutOfMemory);
}

}  // namespace
