#include <allocbench/interop/memory_resource.hpp>
#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>

#include "pool/device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
namespace mr = cuda::mr;
using namespace support;

static_assert(mr::resource_with<ab::MemoryResource<ab::Pool>, mr::device_accessible>);
static_assert(!mr::resource_with<ab::MemoryResource<ab::Pool>, mr::host_accessible>);
static_assert(mr::resource_with<ab::MemoryResource<ab::PinnedPool>, mr::device_accessible,
                                mr::host_accessible>);

using MemoryResources = NeedsGpu;

TEST_F(MemoryResources, CopiesShareThePoolAndTheLastOneEndsIt) {
  auto pool = std::make_shared<ab::Pool>();
  const std::weak_ptr<ab::Pool> watched = pool;
  const ab::Stream stream;
  {
    ab::MemoryResource resource{std::move(pool)};
    auto copy = resource;
    ab::Pool other;
    EXPECT_TRUE(copy == resource && copy != ab::MemoryResource{other});
    void* block = resource.allocate(cuda::stream_ref{stream.get()}, mib);
    EXPECT_EQ(watched.lock()->stats().live_bytes, mib);
    copy.deallocate_async(block, mib, 256, stream.get());
    EXPECT_EQ(watched.lock()->stats().live_bytes, 0U);
  }
  EXPECT_TRUE(watched.expired());
}

TEST_F(MemoryResources, SynchronousMemoryIsReadyForAnyStream) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  ab::MemoryResource resource{pool};
  const ab::Stream earlier;
  const ab::Stream later;
  void* block = pool.allocate(earlier, 2 * mib);
  fill(earlier, block, 2 * mib, 1);
  pool.deallocate(earlier, block);
  ASSERT_EQ(resource.allocate_sync(2 * mib), block);
  fill(later, block, 2 * mib, 2);
  EXPECT_TRUE(holds(later, block, 2 * mib, 2));
  resource.deallocate_sync(block, 2 * mib);
}

}  // namespace
