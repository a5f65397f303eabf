// The allocator that `use_pool` installs, in front of PyTorch's real one, both on the fake runtime.

#include <thread>

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <dlfcn.h>

#include "../../lib/python/allocbench/torch/csrc/allocator.cpp"  // NOLINT(bugprone-suspicious-include)
#include "fake_cuda/fake_test.hpp"

// What only PyTorch asks of the runtime.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* /*handle*/, void* /*pointer*/) {
  return cudaErrorNotSupported;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->totalGlobalMem = fake_cuda::Machine{}.memory_bytes;
  return cudaSuccess;
}

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*has_context)(DeviceIndex));
}

namespace {

namespace ab = allocbench;
namespace caching = c10::cuda::CUDACachingAllocator;
using namespace support;
using c10::cuda::CUDAStream;
using testing::HasSubstr;

class PyTorchAllocator : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    ASSERT_TRUE(allocbench_use_pool(/*compact=*/true, /*map_pages=*/true));
    caching::init(1);
  }
  PyTorchAllocator() {
    set_machine(&fake_cuda::Machine::queries_make_progress, false);
    caching::resetPeakStats(0);
    caching::resetAccumulatedStats(0);
  }
  void TearDown() override {
    caching::setMemoryFraction(1, 0);
    caching::emptyCache();
    EXPECT_EQ(stats().allocated_bytes[0].current, 0);
    EXPECT_EQ(stats().reserved_bytes[0].current, 0);
  }

  static caching::DeviceStats stats() { return caching::getDeviceStats(0); }
  static constexpr std::int64_t mibs(std::int64_t count) { return count << 20; }

  /// A new block, with a write queued on it.
  static c10::DataPtr written(CUDAStream stream, std::size_t bytes = 64 * mib) {
    const c10::cuda::CUDAStreamGuard current{stream};
    c10::DataPtr block = caching::get()->allocate(bytes);
    fake_cuda::launch_writer(stream, block.get(), bytes);
    return block;
  }
  static bool is_pools(const c10::DataPtr& block) { return fake_cuda::is_shareable(block.get()); }

  /// Sends one stream's allocations to a private pool, as a capture or a MemPool does.
  class PrivatePool {
   public:
    explicit PrivatePool(CUDAStream stream) {
      caching::beginAllocateToPool(
          0, id, [stream](cudaStream_t asked) { return asked == stream.stream(); });
    }
    ~PrivatePool() {
      caching::endAllocateToPool(0, id);
      caching::releasePool(0, id);
    }
    PrivatePool(const PrivatePool&) = delete;
    PrivatePool& operator=(const PrivatePool&) = delete;

    static inline unsigned long long made = 0;
    const c10::MempoolId_t id{0, ++made};
  };

  const CUDAStream main = c10::cuda::getDefaultCUDAStream();
  const CUDAStream side = c10::cuda::getStreamFromPool();
  const CUDAStream third = c10::cuda::getStreamFromPool();
};

TEST_F(PyTorchAllocator, AThirdStreamDoesNotGetWhatFsdpStillReads) {
  c10::DataPtr gradient = written(side);
  const void* address = gradient.get();
  ASSERT_TRUE(is_pools(gradient));
  ab::order_after(main.stream(), side.stream());
  fake_cuda::launch_writer(main, address, 64 * mib);
  gradient.clear();
  side.synchronize();
  EXPECT_NE(written(third).get(), address);
}

TEST_F(PyTorchAllocator, RecordStreamCoversTheBlocksOfBothAllocators) {
  const PrivatePool pool{third};
  for (const CUDAStream stream : {main, third}) {
    c10::DataPtr block = written(stream);
    const void* address = block.get();
    caching::recordStream(block, side);
    ab::order_after(side.stream(), stream.stream());
    fake_cuda::launch_writer(side, address, 64 * mib);
    block.clear();
    EXPECT_NE(written(stream).get(), address);
  }
}

TEST_F(PyTorchAllocator, APrivatePoolIsPyTorchsButHasOurDeleterAndIsCounted) {
  const c10::DataPtr ordinary = written(main);
  const PrivatePool pool{side};
  {
    const c10::DataPtr in_private = written(side);
    EXPECT_FALSE(is_pools(in_private));
    EXPECT_TRUE(is_pools(written(main, mib)));
    EXPECT_EQ(in_private.get_deleter(), caching::get()->raw_deleter());
    EXPECT_TRUE(caching::checkPoolLiveAllocations(0, pool.id, {in_private.get()}));
  }
  written(main, 32 * mib);
  EXPECT_EQ(stats().allocated_bytes[0].current, mibs(64));
  EXPECT_EQ(stats().allocated_bytes[0].peak, mibs(129));

  std::int64_t reserved = 0;
  std::int64_t allocated = 0;
  const auto segments = caching::snapshot().segments;
  for (const auto& segment : segments) {
    reserved += static_cast<std::int64_t>(segment.total_size);
    allocated += static_cast<std::int64_t>(segment.allocated_size);
  }
  EXPECT_EQ(reserved, stats().reserved_bytes[0].current);
  EXPECT_EQ(allocated, mibs(64));
  EXPECT_EQ(static_cast<std::int64_t>(segments.size()), stats().segment[0].current);
}

TEST_F(PyTorchAllocator, ACheckpointsBlocksHaveOurDeleter) {
  std::optional<PrivatePool> pool{side};
  c10::DataPtr block = written(side);
  const auto checkpoint = caching::getCheckpointState(0, pool->id);
  block.clear();
  const caching::CheckpointDelta delta = caching::setCheckpointPoolState(0, checkpoint);
  ASSERT_EQ(delta.dataptrs_allocd.size(), 1U);
  EXPECT_EQ(delta.dataptrs_allocd[0].get_deleter(), caching::get()->raw_deleter());
  EXPECT_EQ(stats().allocated_bytes[0].current, mibs(64));
}

TEST_F(PyTorchAllocator, EachAllocatorGivesUpItsCacheForTheOtherWithinTheFraction) {
  if (dlopen("libnvidia-ml.so.1", RTLD_LAZY) != nullptr)
    GTEST_SKIP() << "With NVML, PyTorch reports running out through calls that the fake lacks";
  static int observed = 0;
  caching::attachOutOfMemoryObserver([](auto...) { ++observed; });
  caching::setMemoryFraction(0.25, 0);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(is_pools(written(main, 200 * mib)));
    const PrivatePool pool{side};
    EXPECT_FALSE(is_pools(written(side, 200 * mib)));
  }
  EXPECT_LE(stats().reserved_bytes[0].peak, mibs(256));
  EXPECT_EQ(stats().num_ooms, 0);
  EXPECT_EQ(observed, 0);

  const c10::DataPtr kept = written(main, 200 * mib);
  EXPECT_THAT(message_of<c10::OutOfMemoryError>([&] { written(main, 100 * mib); }),
              testing::AllOf(HasSubstr("CUDA out of memory. Tried to allocate 100.00 MiB"),
                             HasSubstr("allocbench's pool, which has reserved 209715200 bytes")));
  EXPECT_EQ(stats().num_ooms, 1);
  EXPECT_EQ(observed, 1);

  // Half a page short of room for a second block.
  caching::setMemoryFraction(255.0 / 1024, 0);
  EXPECT_THROW(written(main, 56 * mib), c10::OutOfMemoryError);
  EXPECT_TRUE(is_pools(written(main, 54 * mib)));
}

TEST_F(PyTorchAllocator, APeakThatWasResetNoLongerLetsACompactPoolGrow) {
  written(main, 512 * mib);
  caching::emptyCache();
  caching::resetPeakStats(0);
  std::array blocks{written(main), written(main), written(main)};
  blocks.front().clear();
  blocks.back().clear();
  written(main, 128 * mib);
  EXPECT_LT(stats().reserved_bytes[0].peak, mibs(200));
}

TEST_F(PyTorchAllocator, WithTheCacheOffNewBlocksArePyTorchs) {
  c10::DataPtr earlier = written(main);
  c10::DataPtr earlier_private = [&] {
    const PrivatePool pool{side};
    return written(side, kib);
  }();
  caching::enable(false);
  earlier_private.clear();
  EXPECT_FALSE(is_pools(written(main)));
  earlier.clear();
  caching::enable(true);
  EXPECT_TRUE(is_pools(written(main)));
}

TEST_F(PyTorchAllocator, TheProfilerHearsOfAFreeBeforeAnyoneCanHaveTheBlock) {
  struct Listener : c10::MemoryReportingInfoBase {
    bool memoryProfilingEnabled() const override { return true; }
    void reportMemoryUsage(void*, std::int64_t, std::size_t, std::size_t, c10::Device) override {
      std::thread{[this] { meanwhile = caching::get()->allocate(64 * mib); }}.join();
    }
    c10::DataPtr meanwhile;
  };
  c10::DataPtr block = written(main);
  const void* address = block.get();
  const auto listener = std::make_shared<Listener>();
  {
    const c10::DebugInfoGuard profiling{c10::DebugInfoKind::PROFILER_STATE, listener};
    block.clear();
  }
  ASSERT_NE(listener->meanwhile.get(), nullptr);
  EXPECT_NE(listener->meanwhile.get(), address);
}

TEST_F(PyTorchAllocator, ATrackerLeavesThePoolInSnapshots) {
  const c10::DataPtr block = written(main);
  caching::attachAllocatorTraceTracker([](const auto& /*event*/) {});
  std::size_t allocated = 0;
  for (const auto& segment : caching::snapshot().segments) allocated += segment.allocated_size;
  EXPECT_TRUE(is_pools(block));
  EXPECT_EQ(allocated, 64 * mib);
}

}  // namespace
