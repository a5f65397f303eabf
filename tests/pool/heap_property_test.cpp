// The pool's bookkeeping against simple models. Nothing here calls CUDA.

#include <map>
#include <random>
#include <vector>

#include <allocbench/pool/offline_pool.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::detail::Block;
using ab::detail::FreeList;
using ab::detail::granule;

std::size_t log_uniform(std::mt19937_64& random, unsigned max_power) {
  return 1 + (random() % (std::size_t{1} << (random() % (max_power + 1))));
}

TEST(FreeListProperty, FindsACloseFitWheneverOneIsClearlyLargeEnough) {
  std::mt19937_64 random{1};
  std::vector<Block> blocks(200);
  FreeList list;
  for (int step = 0; step < 20'000; ++step) {
    Block& block = blocks[random() % blocks.size()];
    if (block.size != 0) {
      list.remove(&block);
      block.size = 0;
    } else {
      block.size = granule * log_uniform(random, 36);
      list.insert(&block);
    }

    const std::size_t wanted = granule * log_uniform(random, 36);
    // A bin spans a 64th of its sizes, so anything larger by that much is in a higher bin.
    std::size_t sure_fit = 0;
    std::size_t largest = 0;
    std::size_t total = 0;
    for (const Block& other : blocks) {
      const bool sure = other.size >= wanted + (wanted / 64);
      if (sure && (sure_fit == 0 || other.size < sure_fit)) sure_fit = other.size;
      largest = std::max(largest, other.size);
      total += other.size;
    }
    ASSERT_EQ(list.bytes(), total);
    ASSERT_EQ(list.largest() != nullptr ? list.largest()->size : 0, largest);
    const Block* found = list.find(wanted);
    ASSERT_TRUE(found == nullptr || found->size >= wanted);
    if (sure_fit == 0) continue;
    ASSERT_NE(found, nullptr);
    ASSERT_LE(found->size, sure_fit + (sure_fit / 64));
  }
}

class OfflinePoolProperty : public testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(Seeds, OfflinePoolProperty, testing::Range(0U, 6U));

TEST_P(OfflinePoolProperty, BlocksNeverOverlapAndEverythingComesBack) {
  const std::uint64_t calls = fake_cuda::calls();
  std::mt19937_64 random{GetParam()};
  const std::size_t limit = (16 * mib) << GetParam();
  const auto stream = [&] { return random() % (1 + (GetParam() * GetParam() * 2)); };
  ab::OfflinePool pool{
      {limit, GetParam() % 2 == 0 ? 0 : 8 * mib, true, GetParam() % 3 == 0, GetParam() >= 3}};
  std::map<std::uintptr_t, std::size_t> live;
  std::vector<void*> slots(300);
  std::size_t live_bytes = 0;
  for (int step = 0; step < 10'000; ++step) {
    if (random() % 500 == 0) pool.trim();
    void*& slot = slots[random() % slots.size()];
    if (slot != nullptr) {
      live_bytes -= live.extract(reinterpret_cast<std::uintptr_t>(slot)).mapped();
      pool.deallocate(stream(), std::exchange(slot, nullptr));
      continue;
    }
    const std::size_t bytes = log_uniform(random, 23);
    const std::size_t alignment = random() % 8 == 0 ? std::size_t{1} << (random() % 22) : granule;
    try {
      slot = pool.allocate(stream(), bytes, alignment);
    } catch (const ab::OutOfMemory&) {
      ASSERT_LT(pool.stats().largest_free_block, bytes + alignment + granule);
      continue;
    }
    const auto address = reinterpret_cast<std::uintptr_t>(slot);
    ASSERT_NE(address, 0U);
    ASSERT_EQ(address % alignment, 0U);
    const auto next = live.lower_bound(address);
    ASSERT_TRUE(next == live.end() || address + bytes <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + std::prev(next)->second <= address);
    live[address] = bytes;
    live_bytes += bytes;

    const ab::PoolStats stats = pool.stats();
    ASSERT_EQ(stats.live_bytes, live_bytes);
    ASSERT_EQ(stats.live_blocks, live.size());
    ASSERT_LE(stats.live_bytes + stats.largest_free_block, stats.reserved_bytes);
    ASSERT_LE(stats.peak_reserved_bytes, limit);
  }
  for (void* slot : slots) pool.deallocate(stream(), slot);
  pool.deallocate(0, pool.allocate(0, limit));
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
  EXPECT_EQ(pool.stats().invalid_frees, 0U);
  EXPECT_EQ(fake_cuda::calls(), calls);
}

TEST(OfflinePool, BlocksCutFromALargeOneDoNotKeepTheRest) {
  ab::OfflinePool pool{{1024 * mib}};
  pool.deallocate(0, pool.allocate(0, 768 * mib));
  std::vector<void*> blocks(48);
  for (void*& block : blocks) block = pool.allocate(0, 16 * mib);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 16 != 8) pool.deallocate(0, blocks[i]);
  }
  pool.deallocate(0, pool.allocate(0, 976 * mib));
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 48 * mib);
}

TEST(OfflinePool, ASmallPoolsWorkspaceKeepsLittleOfTheBlockBeforeIt) {
  ab::OfflinePool pool;
  pool.allocate(0, 41 * mib);
  void* activations = pool.allocate(0, 64 * mib);
  pool.allocate(0, mib);
  pool.deallocate(0, activations);
  pool.trim();
  EXPECT_LE(pool.reserved_bytes(), 52 * mib);
}

TEST(OfflinePool, SmallBlocksBetweenLargeOnesKeepTogether) {
  for (const bool large_first : {false, true}) {
    for (const std::size_t large : {256 * mib, (249 * mib) + 12345}) {
      ab::OfflinePool pool{{140 * 1024 * mib}};
      if (large_first) pool.deallocate(0, pool.allocate(0, 138 * 1024 * mib));
      std::vector<void*> blocks(550);
      for (void*& block : blocks) {
        block = pool.allocate(0, large);
        pool.allocate(0, kib);
      }
      for (void* block : blocks) pool.deallocate(0, block);
      pool.trim();
      // One chunk, at its largest.
      EXPECT_LE(pool.reserved_bytes(), 128 * mib) << large << ' ' << large_first;
    }
  }
}

/// Steps whose buffers change size, between blocks that stay: the pattern that fragments a heap.
void play_steps(ab::OfflinePool& pool) {
  std::mt19937_64 random{3};
  std::vector<void*> kept;
  for (int step = 0; step < 12; ++step) {
    std::vector<void*> buffers(20);
    for (void*& buffer : buffers) {
      buffer = pool.allocate(0, (random() % (std::size_t{4} * mib)) * (40 + (4 * step)));
      if (random() % 16 == 0) kept.push_back(pool.allocate(0, log_uniform(random, 24)));
    }
    // Every other buffer is replaced by a larger one, which does not fit where it was.
    for (std::size_t i = 0; i < buffers.size(); i += 2) pool.deallocate(0, buffers[i]);
    for (std::size_t i = 0; i < buffers.size(); i += 2) buffers[i] = pool.allocate(0, 300 * mib);
    for (void* buffer : buffers) pool.deallocate(0, buffer);
  }
  for (void* block : kept) pool.deallocate(0, block);
}

TEST(OfflinePool, CompactStaysNearTheLivePeakAndSoonMapsNothing) {
  ab::OfflinePool loose;
  play_steps(loose);
  const std::size_t peak = loose.stats().peak_live_bytes;
  ASSERT_GT(loose.reserved_bytes(), peak + (peak / 25));
  EXPECT_EQ(loose.stats().stitched_blocks, 0U);

  ab::OfflinePool limited{{peak + (peak / 50)}};
  EXPECT_NO_THROW(play_steps(limited));

  ab::PoolOptions options;
  options.compact = true;
  ab::OfflinePool compact{options};
  for (int pass = 0; pass < 3; ++pass) play_steps(compact);
  const ab::PoolStats before = compact.stats();
  play_steps(compact);
  EXPECT_LE(compact.reserved_bytes(), peak + (peak / 50));
  EXPECT_GT(compact.stats().stitched_blocks, before.stitched_blocks);
  EXPECT_EQ(compact.stats().remapped_bytes, before.remapped_bytes);
}

TEST(OfflinePool, CompactDoesNotStitchWhatWouldSaveNextToNothing) {
  std::size_t reserved[2] = {};
  for (const bool compact : {false, true}) {
    std::mt19937_64 random{5};
    ab::PoolOptions options;
    options.compact = compact;
    ab::OfflinePool pool{options};
    std::vector<void*> slots(10'000);
    for (void*& slot : slots) slot = pool.allocate(0, log_uniform(random, 22) + mib / 4);
    const std::size_t stitched = pool.stats().stitched_blocks;
    for (int step = 0; step < 40'000; ++step) {
      void*& slot = slots[random() % slots.size()];
      pool.deallocate(0, slot);
      slot = pool.allocate(0, log_uniform(random, 22) + mib / 4);
    }
    EXPECT_EQ(pool.stats().stitched_blocks, stitched);
    reserved[compact ? 1 : 0] = pool.reserved_bytes();
  }
  EXPECT_LE(reserved[1], reserved[0] + (reserved[0] / 100));
}

TEST(OfflinePool, PerStreamPassesMemoryOnOnlyWhenItRunsOut) {
  ab::PoolOptions options;
  options.limit_bytes = 256 * mib;
  options.per_stream = true;
  ab::OfflinePool pool{options};
  for (const ab::StreamId stream : {1U, 2U, 1U, 2U, 3U}) {
    pool.deallocate(stream, pool.allocate(stream, 100 * mib));
    EXPECT_GE(pool.reserved_bytes(), (stream == 1 ? 100 : 200) * mib);
  }
  EXPECT_EQ(pool.reserved_bytes(), 200 * mib);
}

TEST(OfflinePool, FindsTheOneHoleThatFitsAmongMany) {
  ab::OfflinePool pool;
  std::vector<void*> holes;
  void* fitting = nullptr;
  for (int i = 0; i < 65'536; ++i) {
    if (i == 30'000) fitting = pool.allocate(0, 4 * kib);
    pool.allocate(0, granule);
    holes.push_back(pool.allocate(0, granule));
    pool.allocate(0, granule);
  }
  pool.deallocate(0, fitting);
  for (void* hole : holes) pool.deallocate(0, hole);
  EXPECT_EQ(pool.allocate(0, 4 * kib), fitting);
}

}  // namespace
