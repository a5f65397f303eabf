// A graph keeps the memory that was allocated in its capture.

#include <atomic>
#include <future>
#include <optional>
#include <thread>

#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/scoped_capture.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "captured_graph.hpp"
#include "device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

enum Way { raw_handle, plain_stream, stream_in_scope, unasked_stream_in_scope };

class PoolGraphs : public NeedsGpu, public testing::WithParamInterface<Way> {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped()) return;
    owner_ = std::make_unique<ab::Stream>();
    ab::PoolOptions options{16 * mib};
    options.assume_no_capture = GetParam() == unasked_stream_in_scope;
    pool = std::make_unique<ab::Pool>(ab::Device::cuda(), options);
  }

  ab::StreamRef stream() const {
    return GetParam() == raw_handle ? ab::StreamRef{owner_->get()} : ab::StreamRef{*owner_};
  }

  template <class Work>
  std::unique_ptr<CapturedGraph> capture(Work&& work) {
    stream().synchronize();
    std::optional<ab::Pool::CaptureScope> scope;
    if (GetParam() >= stream_in_scope) scope.emplace(*pool);
    return std::make_unique<CapturedGraph>(stream(), work);
  }

  void* scratch(std::size_t bytes) const {
    void* block = pool->allocate(stream(), bytes);
    fill(stream(), block, bytes, 1);
    pool->deallocate(stream(), block);
    return block;
  }

  /// Takes all that is left, and sees that launching the graph does not touch it.
  void expect_kept_apart(const CapturedGraph& graph, std::size_t graph_bytes) const {
    const ab::Stream elsewhere;
    pool->trim();
    const std::size_t rest = (16 * mib) - graph_bytes;
    void* block = pool->allocate(stream(), rest);
    EXPECT_THROW(pool->allocate(stream(), mib), ab::OutOfMemory);
    fill(stream(), block, rest, 2);
    graph.launch(elsewhere);
    elsewhere.synchronize();
    EXPECT_TRUE(holds(stream(), block, rest, 2));
    pool->deallocate(stream(), block);
  }

  std::unique_ptr<ab::Pool> pool;

 private:
  std::unique_ptr<ab::Stream> owner_;
};
INSTANTIATE_TEST_SUITE_P(, PoolGraphs,
                         testing::Values(raw_handle, plain_stream, stream_in_scope,
                                         unasked_stream_in_scope));

TEST_P(PoolGraphs, ScratchIsReusedInTheCaptureAndKeptUntilTheGraphIsDestroyed) {
  for (const int earlier_uses : {0, 1, 1000}) {
    for (int i = 0; i < earlier_uses; ++i) scratch(16 * mib);
    auto graph = capture([&] { EXPECT_EQ(scratch(4 * mib), scratch(4 * mib)); });
    expect_kept_apart(*graph, 4 * mib);
    graph.reset();
    expect_all_given_back(*pool, stream());
  }
}

TEST_P(PoolGraphs, AResultThatIsFreedAfterTheCaptureIsKept) {
  void* result = nullptr;
  auto graph = capture([&] { fill(stream(), result = pool->allocate(stream(), 2 * mib), mib, 1); });
  pool->deallocate(stream(), result);
  expect_kept_apart(*graph, 2 * mib);
  graph.reset();
  expect_all_given_back(*pool, stream());
}

TEST_P(PoolGraphs, AnEarlierBlockThatIsFreedOrDeclaredInTheCaptureIsKept) {
  void* freed = pool->allocate(stream(), 2 * mib);
  void* declared = pool->allocate(stream(), 2 * mib);
  auto graph = capture([&] {
    for (void* block : {freed, declared}) fill(stream(), block, 2 * mib, 1);
    pool->deallocate(stream(), freed);
    pool->record_use(declared, stream());
  });
  pool->deallocate(stream(), declared);
  expect_kept_apart(*graph, 4 * mib);
  graph.reset();
  expect_all_given_back(*pool, stream());
}

TEST_P(PoolGraphs, TwoStreamsOfOneCaptureDoNotShareScratch) {
  const ab::Stream side;
  auto graph = capture([&] {
    ab::order_after(side, stream());
    void* first = scratch(2 * mib);
    const ab::StreamRef second =
        GetParam() == raw_handle ? ab::StreamRef{side.get()} : ab::StreamRef{side};
    EXPECT_NE(ab::zeros<char>({2 * mib}, second, *pool).data(), first);
    ab::order_after(stream(), side);
  });
  expect_kept_apart(*graph, 4 * mib);
}

TEST_P(PoolGraphs, AStitchedBlockStaysMappedForItsGraph) {
  std::vector<void*> blocks(4);
  for (void*& block : blocks) block = pool->allocate(stream(), 4 * mib);
  for (const std::size_t i : {0U, 2U}) pool->deallocate(stream(), blocks[i]);
  auto graph = capture([&] { scratch(8 * mib); });
  EXPECT_EQ(pool->stats().stitched_blocks, 1U);
  for (const std::size_t i : {1U, 3U}) pool->deallocate(stream(), blocks[i]);
  expect_kept_apart(*graph, 8 * mib);
  graph.reset();
  expect_all_given_back(*pool, stream());
}

TEST_P(PoolGraphs, ABlockThatIsAbandonedInAScopeIsKeptForTheScopesGraphs) {
  void* block = pool->allocate(stream(), 2 * mib);
  const ab::StreamId id = ab::detail::id_of(stream());
  std::optional<ab::Pool::CaptureScope> scope{*pool};
  auto graph = capture([&] {
    fill(stream(), block, 2 * mib, 1);
    pool->abandon(block, id);
    scratch(2 * mib);
  });
  scope.reset();
  expect_kept_apart(*graph, 4 * mib);
  graph.reset();
  expect_all_given_back(*pool, stream());
}

using CaptureRule = NeedsGpu;

TEST_F(CaptureRule, ByDefaultAGraphsTemporaryDoesNotBecomeALaterTensor) {
  const ab::Stream owned;
  const ab::Stream borrowed = ab::Stream::borrow(owned);
  for (const ab::StreamRef stream : {ab::StreamRef{owned}, ab::StreamRef{borrowed}}) {
    ab::Pool pool;
    ab::zeros<char>({mib}, stream, pool);
    const CapturedGraph graph{stream, [&] { ab::zeros<char>({mib}, stream, pool); }};
    auto later = ab::empty<char>({mib}, stream, pool);
    fill(stream, later.data(), mib, 7);
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, later.data(), mib, 7));
  }
}

TEST_F(CaptureRule, ACaptureWaitsForWhatItsOwnBusyStreamFreedRatherThanGrow) {
  for (const std::size_t limit : {64 * mib, 128 * mib}) {
    const ab::Stream stream;
    ab::Pool pool{ab::Device::cuda(), {limit}};
    void* earlier = pool.allocate(stream, 64 * mib);
    const ab::conformance::StreamHold hold{stream, short_hold};
    pool.deallocate(stream, earlier);
    const ab::Pool::CaptureScope scope{pool};
    ab::conformance::ScopedCapture capture{stream};
    EXPECT_EQ(ab::empty<char>({64 * mib}, stream, pool).data(), earlier);
    EXPECT_TRUE(capture.end());
  }
}

TEST_F(CaptureRule, AWaitForTheWholeGpuIsOneAndLeavesEveryCaptureValid) {
  for (const bool is_own_thread : {false, true}) {
    const std::vector<ab::Stream> streams(2);
    const ab::conformance::StreamHold hold{streams[0], short_hold};
    ab::Event after_hold;
    after_hold.record(streams[0]);
    ab::conformance::ScopedCapture capture{streams[1]};
    std::async(is_own_thread ? std::launch::deferred : std::launch::async, [&] {
      ab::detail::wait_for_whole_gpu(ab::Device::cuda());
      const ab::detail::RelaxedCapture relaxed;
      EXPECT_TRUE(after_hold.is_done());
    }).get();
    EXPECT_TRUE(capture.end());
  }
}

TEST_F(CaptureRule, AnEventThatACaptureHasTakenIsNeverCalledDone) {
  const ab::Stream stream;
  ab::Event event;
  ab::conformance::ScopedCapture capture{stream};
  std::async(std::launch::async, [&] { event.record(stream); }).get();
  EXPECT_TRUE(capture.end());
  EXPECT_THROW(event.is_done(), ab::CudaError);
}

/// A race, so it cannot fail every time that it should. With a gap in the rule it soon does.
TEST_F(CaptureRule, CapturesSurviveAThreadThatWantsTheirStreamsMemory) {
  for (const bool in_scope : {false, true}) {
    const std::vector<ab::Stream> streams(3);
    ab::Pool pool{ab::Device::cuda(), {64 * mib, /*stream_slack_bytes=*/0}};
    std::atomic<bool> is_over{false};
    auto rival = std::async(std::launch::async, [&] {
      for (int round = 1; !is_over; ++round) {
        pool.deallocate(streams[1 + (round % 2)], pool.allocate(streams[1], 4 * mib));
        if (round % 16 == 0) pool.trim();
      }
    });
    for (int round = 0; round < 1500 && !HasFailure(); ++round) {
      pool.deallocate(streams[0], pool.allocate(streams[0], 4 * mib));
      std::optional<ab::Pool::CaptureScope> scope;
      if (in_scope) scope.emplace(pool);
      ab::conformance::ScopedCapture capture{streams[0]};
      if (round % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds{20});
      EXPECT_TRUE(capture.end()) << "in round " << round;
    }
    is_over = true;
    EXPECT_NO_THROW(rival.get());
  }
}

}  // namespace
