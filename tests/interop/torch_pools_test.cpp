// PyTorch's rules for streams and graphs. The fake runtime fails any unordered use of a block.

#include "../../lib/python/allocbench/torch/torch_pools.hpp"

#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::pytorch::TorchPools;
using ab::pytorch::TorchStream;

class PyTorchRules : public LeaksNothing {
 protected:
  PyTorchRules() { set_machine(&fake_cuda::Machine::queries_make_progress, false); }

  static TorchStream own(cudaStream_t stream) { return {0, stream, true}; }
  static TorchStream external(cudaStream_t stream) { return {0, stream, false}; }

  static void* write_new(TorchPools& pools, TorchStream stream, std::size_t bytes = 2 * mib) {
    void* block = pools.allocate(stream, bytes);
    fake_cuda::launch_writer(stream.handle, block, bytes);
    return block;
  }
};

TEST_F(PyTorchRules, ItsOwnStreamsReuseWithNoCudaCall) {
  TorchPools pools{{}};
  void* block = write_new(pools, own(nullptr));
  pools.deallocate(block);
  const std::uint64_t calls = fake_cuda::calls();
  EXPECT_EQ(pools.allocate(own(nullptr), 2 * mib), block);
  EXPECT_EQ(pools.deallocate(block).bytes, 2 * mib);
  EXPECT_EQ(fake_cuda::calls(), calls);
  EXPECT_THROW(pools.deallocate(block), std::invalid_argument);
}

TEST_F(PyTorchRules, ARecordedStreamIsCoveredUpToTheFree) {
  for (const bool is_own : {true, false}) {
    const ab::Stream first;
    const ab::Stream second;
    TorchPools pools{{2 * mib}};
    void* block = pools.allocate(own(first), 2 * mib);
    pools.record_stream(block, {0, second, is_own});
    fake_cuda::launch_writer(second, block, 2 * mib);
    pools.deallocate(block);
    EXPECT_EQ(write_new(pools, own(first)), block);
    pools.deallocate(block);
  }
}

TEST_F(PyTorchRules, AnExternalStreamMayBeDestroyedBeforeItsBlock) {
  TorchPools pools{{2 * mib}};
  void* block = nullptr;
  {
    const ab::Stream stream;
    const fake_cuda::Hold hold{stream};
    pools.deallocate(write_new(pools, external(stream)));
    block = write_new(pools, external(stream));
    EXPECT_FALSE(hold.blocked_host());
  }
  pools.deallocate(block);
  const ab::Stream heir;
  EXPECT_EQ(write_new(pools, external(heir)), block);
  pools.deallocate(block);
}

TEST_F(PyTorchRules, ACaptureSurvivesAndItsOutputIsSafeOnAnyStream) {
  const ab::Stream capturing;
  const ab::Stream replaying;
  TorchPools pools{{2 * mib}};
  pools.begin_capture(own(capturing), {1, 0});
  ab::conformance::ScopedCapture capture{capturing};
  pools.deallocate(write_new(pools, own(capturing)));
  void* output = write_new(pools, own(capturing));
  EXPECT_TRUE(capture.end());
  pools.end_capture(0, {1, 0});
  ab::synchronize(capturing.device());  // Now CUDA reports that the graph is gone.
  fake_cuda::launch_writer(replaying, output, 2 * mib);
  pools.deallocate(output);
  EXPECT_EQ(write_new(pools, own(capturing)), output);
  pools.deallocate(output);
}

TEST_F(PyTorchRules, EveryBlockHasPyTorchsAlignment) {
  ab::PoolOptions options;
  options.compact = true;
  TorchPools pools{options};
  std::vector<void*> blocks(64);
  std::uint64_t random = 1;
  for (int i = 0; i < 3000; ++i) {
    random = (random * 6364136223846793005ULL) + 1442695040888963407ULL;
    void*& block = blocks[random >> 58];
    if (block != nullptr) pools.deallocate(block);
    block = pools.allocate(own(nullptr), 1 + ((random >> 20) % (kib << ((random >> 50) % 15))));
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block) % 512, 0U);
  }
  EXPECT_GT(pools.pool(0).stats().stitched_blocks, 0U);
  for (void* block : blocks) pools.deallocate(block);
}

TEST_F(PyTorchRules, TheLimitCanChange) {
  TorchPools pools{{}};
  void* block = pools.allocate(own(nullptr), 8 * mib);
  pools.pool(0).set_limit(4 * mib);
  EXPECT_THROW(pools.allocate(own(nullptr), 1), ab::OutOfMemory);
  pools.pool(0).set_limit(10 * mib);
  pools.deallocate(pools.allocate(own(nullptr), 2 * mib));
  EXPECT_THROW(pools.allocate(own(nullptr), 4 * mib), ab::OutOfMemory);
  pools.deallocate(block);
  EXPECT_EQ(pools.existing_pool(1), nullptr);
}

}  // namespace
