// A program of its own, as RMM brings its own CCCL.

#include <rmm/device_buffer.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include <allocbench/interop/memory_resource.hpp>
#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>

#include "pool/device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

static_assert(std::is_constructible_v<rmm::host_device_async_resource_ref,
                                      ab::MemoryResource<ab::PinnedPool>&>);

using Rmm = NeedsGpu;

TEST_F(Rmm, ABufferTakesThePool) {
  ab::Pool pool;
  const ab::Stream stream;
  {
    const std::vector<char> sevens(mib, 7);
    rmm::device_buffer buffer{sevens.data(), mib, stream.get(), ab::MemoryResource{pool}};
    buffer.resize(2 * mib, stream.get());
    EXPECT_TRUE(holds(stream, buffer.data(), mib, 7));
    EXPECT_EQ(pool.stats().live_bytes, 2 * mib);
  }
  EXPECT_EQ(pool.stats().live_bytes, 0U);
}

TEST_F(Rmm, ThePoolCanBeTheCurrentResource) {
  const auto pool = std::make_shared<ab::Pool>();
  const ab::Stream stream;
  rmm::mr::set_current_device_resource(ab::MemoryResource{pool});
  const rmm::device_buffer buffer{mib, stream.get()};
  rmm::mr::reset_current_device_resource();
  EXPECT_EQ(pool->stats().live_bytes, mib);
}

}  // namespace
