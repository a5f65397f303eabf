// Note [Device resets]. Each runs in a process of its own, which must not warn.

#include <cstdlib>

#include <unistd.h>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>

#include "device_bytes.hpp"
#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

class PoolResetDeathTest : public NeedsGpu {
 protected:
  static void expect_silent(void (*program)()) {
    testing::GTEST_FLAG(death_test_style) = "threadsafe";
    const auto run = [&] {
      dup2(STDERR_FILENO, STDOUT_FILENO);  // Keeps the child's banner out of the report.
      program();
      std::exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), testing::Not(testing::HasSubstr("allocbench:")));
  }

  /// The pools' tensors must be apart from new memory, which may have their old addresses.
  static void use_pools(ab::Pool& pool, ab::PinnedPool& pinned, ab::StreamRef stream) {
    constexpr std::size_t bytes = 512 * kib;
    auto plain = ab::zeros<char>({bytes}, stream);
    const auto plain_pinned = ab::zeros<char>({2 * mib}, ab::MemoryKind::pinned);
    auto on_gpu = ab::empty<char>({bytes}, stream, pool);
    auto on_host = ab::empty<char>({bytes}, stream, pinned);
    fill(stream, on_gpu.data(), bytes, 7);
    ab::zeros<char>({8 * mib}, stream, pool);
    ab::copy(on_host, on_gpu, stream);
    stream.synchronize();
    EXPECT_EQ(on_host[bytes - 1], 7);
    EXPECT_EQ(plain_pinned[bytes - 1], 0);
    EXPECT_TRUE(holds(stream, plain.data(), bytes, 0));
    ab::copy(on_host, on_gpu, stream);  // So that the frees have work to wait for.
  }

  static void go_on_after_resets() {
    for (const bool map_pages : {true, false}) {
      ab::Pool pool{ab::Device::cuda(), {16 * mib, /*stream_slack_bytes=*/0, map_pages}};
      ab::PinnedPool pinned;
      const ab::Stream legacy = ab::Stream::borrow(nullptr);
      for (int first = 0; first < 5; ++first) {
        {
          const std::vector<ab::Stream> owned(2);
          const ab::StreamRef streams[] = {owned[0], owned[1].get(), legacy, nullptr};
          for (int i = 0; i < 4; ++i) use_pools(pool, pinned, streams[(first + i) % 4]);
          EXPECT_THROW(pool.allocate(owned[0], 18 * mib), ab::OutOfMemory);
        }
        ab::check(cudaDeviceReset(), "cudaDeviceReset");
      }
    }
  }

  static void reset_with_everything_alive() {
    const ab::Stream stream;
    const ab::Event event;
    ab::Pool pool;
    const auto tensor = ab::zeros<char>({mib}, stream, pool);
    ab::check(cudaDeviceReset(), "cudaDeviceReset");
  }
};

TEST_F(PoolResetDeathTest, ThePoolsStartAgain) { expect_silent(go_on_after_resets); }

TEST_F(PoolResetDeathTest, MainMayEndWithAReset) { expect_silent(reset_with_everything_alive); }

}  // namespace
