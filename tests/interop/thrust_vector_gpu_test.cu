#include <utility>

#include <allocbench/interop/thrust_vector.cuh>
#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "pool/device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

using DeviceVectors = NeedsGpu;

TEST_F(DeviceVectors, GrowCopyAndMoveBetweenPools) {
  ab::Pool pool;
  ab::Pool other;
  const ab::Stream stream;
  {
    ab::DeviceVector<float> vector(1000, 1.5F, ab::VectorAllocator<float>{stream, pool});
    EXPECT_EQ(pool.stats().live_bytes, 4000U);
    vector.push_back(2.5F);
    const ab::DeviceVector<float> copy = vector;
    ab::DeviceVector<float> moved(10, ab::VectorAllocator<float>{stream, other});
    moved = std::move(vector);
    EXPECT_EQ(copy[0] + moved.back(), 4.0F);
  }
  for (ab::Pool* each : {&pool, &other}) {
    EXPECT_EQ(each->stats().live_bytes, 0U);
    EXPECT_EQ(each->stats().invalid_frees, 0U);
  }
}

TEST_F(DeviceVectors, AreFilledAfterTheLastUserOfTheirMemory) {
  ab::Pool pool;
  const ab::Stream stream;
  const ab::VectorAllocator<char> allocator{stream, pool};
  void* block = ab::DeviceVector<char>(mib, 1, allocator).data().get();  // This loads the kernel.
  ASSERT_EQ(pool.allocate(stream, mib), block);
  const ab::conformance::StreamHold hold{stream, short_hold};
  fill(stream, block, mib, 2);
  pool.deallocate(stream, block);
  ab::DeviceVector<char> vector(mib, 3, allocator);
  ASSERT_EQ(vector.data().get(), block);
  EXPECT_TRUE(holds(stream, block, mib, 3));
}

}  // namespace
