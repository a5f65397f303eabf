#include <functional>

#include <allocbench/interop/dlpack.hpp>
#include <allocbench/memory/malloc_async.hpp>
#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "pool/captured_graph.hpp"
#include "pool/device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::conformance::StreamHold;
using testing::ElementsAre;
using testing::HasSubstr;

using DlpackOnGpu = NeedsGpu;

TEST(Dlpack, DescribesAHostTensorInPlace) {
  auto tensor = ab::zeros<std::int16_t>({2, 3, 4}, ab::Device::cpu());
  const void* data = tensor.data();
  const ab::DlpackPointer managed = ab::to_dlpack(std::move(tensor));
  const DLTensor& seen = managed->dl_tensor;
  EXPECT_EQ(managed->version.major, 1U);
  EXPECT_EQ(seen.data, data);
  EXPECT_EQ(seen.device.device_type, kDLCPU);
  EXPECT_THAT((std::vector<int>{seen.dtype.code, seen.dtype.bits, seen.dtype.lanes}),
              ElementsAre(kDLInt, 16, 1));
  EXPECT_THAT(std::vector(seen.shape, seen.shape + seen.ndim), ElementsAre(2, 3, 4));
  EXPECT_THAT(std::vector(seen.strides, seen.strides + seen.ndim), ElementsAre(12, 4, 1));
}

/// Another library's 2x3 floats.
struct Foreign {
  static void give_back(DLManagedTensorVersioned* self) {
    ++static_cast<Foreign*>(self->manager_ctx)->deletions;
  }
  float values[7] = {-1, 0, 1, 2, 3, 4, 5};
  std::int64_t shape[2] = {2, 3};
  std::int64_t strides[2] = {3, 1};
  DLManagedTensorVersioned managed{
      {1, 0},
      this,
      &give_back,
      0,
      {values, {kDLCPU, 0}, 2, ab::dlpack_type<float>, shape, strides, 4}};
  int deletions = 0;
};

TEST(Dlpack, ViewsAnyStridesAndTakesNothingOver) {
  Foreign foreign;
  foreign.strides[1] = -1;
  const ab::Strided<float> view = ab::dlpack_view<float>(foreign.managed);
  EXPECT_EQ(view.data, foreign.values + 1);
  EXPECT_EQ(view.strides, (ab::Strides{3, -1}));
  EXPECT_EQ(foreign.deletions, 0);
}

TEST(Dlpack, TakesATensorAtItsOffsetAndGivesItBackOnce) {
  Foreign foreign;
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  {
    auto first = ab::from_dlpack<const float>(&foreign.managed);
    const auto moved = std::move(first);
    EXPECT_EQ(moved.view().at(1, 2), 5);
    EXPECT_EQ(ab::clone(moved, ab::Device::cpu()).at(0, 1), 1);
    EXPECT_EQ(foreign.deletions, 0);
  }
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(Dlpack, RefusesWhatItCannotViewAndStillGivesItBack) {
  const std::pair<std::function<void(Foreign&)>, const char*> faults[] = {
      {[](Foreign& f) { f.managed.version.major = 2; }, "DLPack 2"},
      {[](Foreign& f) { f.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY; }, "read-only"},
      {[](Foreign& f) { f.managed.dl_tensor.dtype = ab::dlpack_type<int>; }, "elements"},
      {[](Foreign& f) { f.strides[0] = 4; }, "not contiguous"},
      {[](Foreign& f) { f.shape[0] = -2; }, "negative"},
      {[](Foreign& f) { f.managed.dl_tensor.device.device_type = kDLROCM; }, "device type 10"}};
  for (const auto& [spoil, cause] : faults) {
    Foreign foreign;
    spoil(foreign);
    EXPECT_THAT(
        message_of<std::invalid_argument>([&] { ab::from_dlpack<float>(&foreign.managed); }),
        HasSubstr(cause));
    EXPECT_EQ(foreign.deletions, 1);
  }
}

TEST_F(DlpackOnGpu, TheConsumerWaitsForTheProducer) {
  ab::Pool pool;
  const ab::Stream producer;
  const ab::Stream consumer;
  auto tensor = ab::zeros<char>({mib}, producer, pool);
  const StreamHold hold{producer, short_hold};
  fill(producer, tensor.data(), mib, 7);
  const auto taken =
      ab::from_dlpack<char>(ab::to_dlpack(std::move(tensor), consumer).release(), consumer);
  EXPECT_EQ(taken.view().device(), producer.device());
  EXPECT_TRUE(holds(consumer, taken.view().data(), mib, 7));
}

TEST_F(DlpackOnGpu, TheMemoryIsReusedOnlyAfterAnyStreamsWork) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  ab::MallocAsync async;
  ab::PinnedPool pinned;
  const std::vector<ab::Stream> streams(3);
  const ab::Stream& producer = streams[0];
  const ab::Stream& reader = streams[1];
  auto result = ab::empty<char>({2 * mib}, reader);
  auto sevens = ab::empty<char>({2 * mib}, producer);
  fill(producer, sevens.data(), 2 * mib, 7);
  for (const ab::AllocatorRef& allocator : std::vector<ab::AllocatorRef>{pool, async, pinned}) {
    for (const ab::Stream* named :
         {&reader, &streams[2], static_cast<const ab::Stream*>(nullptr)}) {
      auto tensor = ab::empty<char>({2 * mib}, producer, allocator);
      ab::copy(tensor, sevens, producer, ab::Route::stock);
      producer.synchronize();
      ab::DlpackPointer managed =
          named ? ab::to_dlpack(std::move(tensor), *named) : ab::to_dlpack(std::move(tensor));
      const StreamHold hold{reader, short_hold};
      ab::check(cudaMemcpyAsync(result.data(), managed->dl_tensor.data, 2 * mib, cudaMemcpyDefault,
                                reader),
                "copying");
      managed.reset();
      ab::zeros<char>({2 * mib}, producer, allocator);
      producer.synchronize();
      EXPECT_TRUE(holds(reader, result.data(), 2 * mib, 7));
    }
  }
}

TEST_F(DlpackOnGpu, AGraphKeepsATensorThatIsDeletedInItsCapture) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  const ab::Stream stream;
  ab::DlpackPointer managed = ab::to_dlpack(ab::empty<char>({2 * mib}, stream, pool), stream);
  const CapturedGraph graph{stream, [&] {
                              fill(stream, managed->dl_tensor.data, 2 * mib, 1);
                              managed.reset();
                            }};
  EXPECT_THROW(pool.allocate(stream, mib), ab::OutOfMemory);
}

TEST_F(DlpackOnGpu, APoolSparesTheDeleterAnyWait) {
  ab::Pool pool;
  const ab::Stream producer;
  const ab::Stream consumer;
  ab::DlpackPointer managed = ab::to_dlpack(ab::empty<char>({mib}, producer, pool), consumer);
  const StreamHold hold{consumer, long_hold};
  managed.reset();
  EXPECT_EQ(pool.stats().live_blocks, 0U);
  EXPECT_FALSE(hold.expired());
}

}  // namespace
