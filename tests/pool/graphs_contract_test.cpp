// A graph keeps the memory that was allocated in its capture.

#include <optional>
#include <thread>

#include <allocbench/pool/pool.hpp>

#include "device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

class Graph {
 public:
  template <class Work>
  Graph(cudaStream_t stream, Work&& work) {
    ab::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "beginning a capture");
    work();
    ab::check(cudaStreamEndCapture(stream, &graph_), "cudaStreamEndCapture");
    ab::check(cudaGraphInstantiateWithFlags(&executable_, graph_, 0), "instantiating a graph");
  }
  ~Graph() {
    ab::warn_if_failed(cudaGraphExecDestroy(executable_), "cudaGraphExecDestroy");
    ab::warn_if_failed(cudaGraphDestroy(graph_), "cudaGraphDestroy");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void launch(cudaStream_t stream) const {
    ab::check(cudaGraphLaunch(executable_, stream), "cudaGraphLaunch");
  }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

/// Runs with a raw handle, and with a Stream in a CaptureScope.
class PoolGraphs : public NeedsGpu, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped()) return;
    owner_ = std::make_unique<ab::Stream>();
    pool = std::make_unique<ab::Pool>(ab::Device::cuda(), ab::PoolOptions{16 * mib});
  }

  ab::StreamRef stream() const {
    return GetParam() ? ab::StreamRef{owner_->get()} : ab::StreamRef{*owner_};
  }

  template <class Work>
  std::unique_ptr<Graph> capture(Work&& work) {
    stream().synchronize();
    std::optional<ab::Pool::CaptureScope> scope;
    if (!GetParam()) scope.emplace(*pool);
    return std::make_unique<Graph>(stream(), work);
  }

  void* scratch(std::size_t bytes) const {
    void* block = pool->allocate(stream(), bytes);
    fill(stream(), block, bytes, 1);
    pool->deallocate(stream(), block);
    return block;
  }

  /// Takes all that is left, and sees that launching the graph does not touch it.
  void expect_kept_apart(const Graph& graph, std::size_t graph_bytes) const {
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

  /// CUDA reports a graph's end on a thread of its own.
  void expect_all_given_back() const {
    for (int tries = 0; tries < 1000 && pool->reserved_bytes() != 0; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
      stream().synchronize();
      pool->trim();
    }
    EXPECT_EQ(pool->reserved_bytes(), 0U);
  }

  std::unique_ptr<ab::Pool> pool;

 private:
  std::unique_ptr<ab::Stream> owner_;
};
INSTANTIATE_TEST_SUITE_P(, PoolGraphs, testing::Bool(),
                         [](const auto& test) { return test.param ? "RawHandle" : "Stream"; });

TEST_P(PoolGraphs, ScratchIsReusedInTheCaptureAndKeptUntilTheGraphIsDestroyed) {
  for (const int earlier_uses : {0, 1, 1000}) {
    for (int i = 0; i < earlier_uses; ++i) scratch(16 * mib);
    auto graph = capture([&] { EXPECT_EQ(scratch(4 * mib), scratch(4 * mib)); });
    expect_kept_apart(*graph, 4 * mib);
    graph.reset();
    expect_all_given_back();
  }
}

TEST_P(PoolGraphs, AResultThatIsFreedAfterTheCaptureIsKept) {
  void* result = nullptr;
  auto graph = capture([&] { fill(stream(), result = pool->allocate(stream(), 2 * mib), mib, 1); });
  pool->deallocate(stream(), result);
  expect_kept_apart(*graph, 2 * mib);
  graph.reset();
  expect_all_given_back();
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
  expect_all_given_back();
}

TEST_P(PoolGraphs, TwoStreamsOfOneCaptureDoNotShareScratch) {
  const ab::Stream side;
  auto graph = capture([&] {
    ab::order_after(side, stream());
    void* first = scratch(2 * mib);
    const ab::StreamRef second = GetParam() ? ab::StreamRef{side.get()} : ab::StreamRef{side};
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
  expect_all_given_back();
}

}  // namespace
