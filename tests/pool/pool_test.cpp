// What only the fake runtime can show about the allocators: their calls, waits and failures.

#include <future>

#include <allocbench/interop/cub_caching.hpp>
#include <allocbench/memory/malloc_async.hpp>
#include <allocbench/pool/arena.hpp>
#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"
#include "static_pool.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::conformance::ScopedCapture;
using fake_cuda::Hold;
using fake_cuda::launch_writer;
using fake_cuda::Machine;
using testing::AllOf;
using testing::HasSubstr;

using PoolOnFake = LeaksNothing;

TEST_F(PoolOnFake, ASameStreamHitOnlyAsksAboutACaptureAndThatCanBeSkipped) {
  for (const bool skips : {false, true}) {
    ab::PoolOptions options;
    options.assume_no_capture = skips;
    ab::Pool pool{ab::Device::cuda(), options};
    const ab::Stream first;
    const ab::Stream second;
    use(pool, first, 4 * mib);
    use(pool, second, 4 * mib);
    const std::uint64_t before = fake_cuda::calls();
    for (std::size_t bytes = 1; bytes <= 2 * mib; bytes *= 2) {
      use(pool, first, bytes);
      const auto tensor = ab::empty<char>({bytes}, second, pool);
      use(pool, second, bytes);
    }
    EXPECT_EQ(fake_cuda::calls() - before, skips ? 0U : 22U * 6);
  }
}

TEST_F(PoolOnFake, TakesABusyStreamsMemoryWithoutBlockingTheHost) {
  for (const bool raw : {false, true}) {
    ab::Pool pool{ab::Device::cuda(), {2 * mib}};
    const ab::Stream busy;
    const ab::Stream other;
    const Hold hold{busy};
    void* block = use(pool, raw ? ab::StreamRef{busy.get()} : ab::StreamRef{busy}, 2 * mib);
    EXPECT_EQ(use(pool, other, 2 * mib), block);
    EXPECT_FALSE(other.is_idle());
    EXPECT_FALSE(hold.blocked_host());
  }
}

TEST_F(PoolOnFake, GrowsRatherThanTieTwoStreamsTogether) {
  ab::Pool pool;
  const ab::Stream busy;
  const ab::Stream other;
  const Hold hold{busy};
  EXPECT_NE(use(pool, busy, 2 * mib), use(pool, other, 2 * mib));
  EXPECT_TRUE(other.is_idle());
}

TEST_F(PoolOnFake, AThirdStreamWaitsForMemoryThatPassedThroughASecond) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  const std::vector<ab::Stream> streams(3);
  const Hold hold{streams[0]};
  use(pool, streams[0].get(), 2 * mib);
  void* small = pool.allocate(streams[1].get(), kib);
  use(pool, streams[2].get(), mib);
  EXPECT_FALSE(streams[2].is_idle());
  pool.deallocate(streams[1].get(), small);
}

TEST_F(PoolOnFake, ShortLivedStreamsLeaveFewHandlesBehind) {
  for (const bool finish : {true, false}) {
    set_machine(&Machine::queries_make_progress, finish);
    const fake_cuda::Resources before = fake_cuda::resources();
    ab::Pool pool;
    for (int i = 0; i < 1000; ++i) {
      const ab::Stream stream;
      use(pool, i % 2 == 0 ? ab::StreamRef{stream} : ab::StreamRef{stream.get()}, 4 * kib);
    }
    EXPECT_LE(pool.stats().peak_reserved_bytes, 40 * mib);
    EXPECT_LE(fake_cuda::resources().streams - before.streams, 64U);
    EXPECT_LE(fake_cuda::resources().events - before.events, 64U);
  }
}

TEST_F(PoolOnFake, FallsBackToSegmentsWhereItCannotMapPages) {
  for (const auto setting : {&Machine::virtual_memory, &Machine::driver_entry_points}) {
    set_machine(setting, false);
    const std::uint64_t before = fake_cuda::calls("cudaMalloc");
    ab::Pool pool;
    use(pool, ab::Stream{}, 3 * mib);
    EXPECT_EQ(fake_cuda::calls("cudaMalloc"), before + 1);
  }
}

TEST_F(PoolOnFake, ReclaimsFromDestroyedBusyStreamsBeforeTheDeviceRunsOut) {
  for (const bool map_pages : {true, false}) {
    const std::size_t taken = fake_cuda::resources().device_bytes;
    set_machine(&Machine::memory_bytes, taken + (24 * mib));
    const auto other_user = ab::empty<char>({8 * mib}, ab::MemoryKind::device);
    ab::Pool pool{ab::Device::cuda(), {64 * mib, 64 * mib, map_pages}};
    for (int i = 0; i < 8; ++i) use(pool, ab::Stream{}.get(), 2 * mib);
    const ab::Stream stream;
    EXPECT_NO_THROW(use(pool, stream, 16 * mib));
    EXPECT_THROW(pool.allocate(stream, 18 * mib), ab::OutOfMemory);
    EXPECT_NO_THROW(use(pool, stream, 16 * mib));
    EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  }
}

TEST_F(PoolOnFake, AFailureWhileGrowingLosesNothing) {
  for (const char* call : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    set_machine(&Machine::shareable_pages, false);  // Or it would try again without RDMA.
    ab::Pool pool;
    const ab::Stream stream;
    const std::size_t before = fake_cuda::resources().device_bytes;
    // Access is set once for all the chunks, and tried again without the peers.
    call == std::string{"cuMemSetAccess"}
        ? fake_cuda::fail_randomly(call, cudaErrorUnknown, 1)
        : fake_cuda::fail_once(call, cudaErrorUnknown, /*successes=*/1);
    EXPECT_THROW(pool.allocate(stream, 300 * mib), ab::CudaError) << call;
    fake_cuda::stop_failing();
    EXPECT_EQ(fake_cuda::resources().device_bytes, before);
    EXPECT_NO_THROW(use(pool, stream, 300 * mib));
  }
}

TEST_F(PoolOnFake, ABlockWhoseFreeFailedWaitsForTheWholeGpu) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  const ab::Stream stream;
  const Hold hold{stream};
  fake_cuda::fail_once("cudaEventCreateWithFlags", cudaErrorUnknown);
  EXPECT_THAT(standard_error_of([&] { use(pool, stream.get(), 2 * mib); }),
              HasSubstr("cudaEventCreateWithFlags"));
  EXPECT_NO_THROW(use(pool, ab::Stream{}, 2 * mib));
  EXPECT_TRUE(hold.blocked_host());
}

TEST_F(PoolOnFake, ARequestThatCannotFitIsRefusedBeforeAnythingIsTaken) {
  for (const bool map_pages : {true, false}) {
    const auto other_user = ab::empty<char>({512 * mib}, ab::MemoryKind::device);
    ab::PoolOptions options;
    options.map_pages = map_pages;
    ab::Pool pool{ab::Device::cuda(), options};
    const ab::Stream stream;
    const Hold hold{stream};
    use(pool, stream, 100 * mib);
    const auto taken = [] {
      return fake_cuda::calls("cuMemCreate") + fake_cuda::calls("cudaMalloc");
    };
    const std::uint64_t before = taken();
    const std::size_t free_bytes = ab::memory_info(pool.device()).free_bytes;
    EXPECT_THAT(message_of<ab::OutOfMemory>([&] { pool.allocate(stream, 600 * mib); }),
                HasSubstr("free on the GPU " + std::to_string(free_bytes) + " bytes"));
    EXPECT_EQ(taken(), before);
    EXPECT_FALSE(hold.blocked_host());
    EXPECT_NO_THROW(use(pool, stream, 500 * mib));
  }
}

TEST_F(PoolOnFake, DeclaredUsesOnABusyStreamCostFewCalls) {
  for (const bool raw : {false, true}) {
    ab::Pool pool;
    const ab::Stream owner;
    const ab::Stream second;
    const Hold hold{second};
    const std::uint64_t queries = fake_cuda::calls("cudaEventQuery");
    const std::size_t events = fake_cuda::resources().events;
    for (int i = 0; i < 8000; ++i) {
      void* block = pool.allocate(owner, 4 * kib);
      pool.record_use(block, raw ? ab::StreamRef{second.get()} : ab::StreamRef{second});
      pool.deallocate(owner, block);
    }
    EXPECT_LE(fake_cuda::calls("cudaEventQuery") - queries, 200U);
    EXPECT_LE(fake_cuda::resources().events - events, 8U);
    EXPECT_FALSE(hold.blocked_host());
  }
}

TEST_F(PoolOnFake, MemoryThatIsHandedOverComesBackBeforeThePoolGrows) {
  for (const bool raw : {false, true}) {
    ab::Pool pool;
    const std::vector<ab::Stream> streams(8);
    const auto stream = [&](std::size_t i) {
      return raw ? ab::StreamRef{streams[i % 8].get()} : ab::StreamRef{streams[i % 8]};
    };
    set_machine(&Machine::queries_make_progress, false);
    for (std::size_t producer = 0; producer < 80; producer += 2) {
      std::vector<void*> blocks(16);
      for (void*& block : blocks) block = pool.allocate(stream(producer), mib / 2);
      for (void* block : blocks) launch_writer(stream(producer), block, mib / 2);
      ab::order_after(stream(producer + 1), stream(producer));
      for (void* block : blocks) pool.deallocate(stream(producer + 1), block);
    }
    EXPECT_LE(pool.stats().peak_reserved_bytes, 10 * mib);
  }
}

TEST_F(PoolOnFake, WorksWhileAnotherDeviceIsCurrent) {
  const ab::Device second = ab::Device::cuda(1);
  for (const bool map_pages : {true, false}) {
    ab::Pool pool{second, {2 * mib, 0, map_pages}};
    const ab::Stream stream{second};
    for (const ab::StreamRef& named :
         {ab::StreamRef{stream}, ab::StreamRef{stream.get()}, ab::StreamRef{nullptr},
          ab::StreamRef{cudaStreamPerThread}, ab::StreamRef{stream}}) {
      void* block = pool.allocate(named, 2 * mib);
      EXPECT_EQ(device_holding(block), 1);
      {
        const ab::DeviceGuard guard{second};
        launch_writer(named, block, 2 * mib);
      }
      EXPECT_EQ(standard_error_of([&] { pool.deallocate(named, block); }), "");
      EXPECT_EQ(ab::Device::current().index(), 0);
    }
  }
}

TEST_F(PoolOnFake, LeavesAnotherThreadsCaptureValidForItsWholeLife) {
  const ab::Stream capturing;
  const ab::Stream stream;
  ScopedCapture capture{capturing};
  std::async(std::launch::async, [&] {
    ab::Pool pool{ab::Device::cuda(), {4 * mib, 0, /*map_pages=*/false}};
    ab::PinnedPool pinned;
    for (int round = 0; round < 2; ++round) {
      pool.trim();
      pinned.trim();
      use(pool, stream.get(), mib);
      use(pinned, stream, mib);
    }
  }).get();
  EXPECT_TRUE(capture.end());
}

TEST_F(PoolOnFake, ARequestAlsoWaitsForWhatIsAbandonedWhileItWaits) {
  const ab::Stream stream;
  ab::Pool pool{ab::Device::cuda(), {4 * mib}};
  pool.abandon(pool.allocate(stream, 2 * mib));
  // The fake runs a host function when the host first waits for it.
  const auto abandon_the_rest = [](void* argument) {
    auto& same = *static_cast<ab::Pool*>(argument);
    same.abandon(same.allocate(cudaStreamPerThread, 2 * mib));
  };
  ab::check(cudaLaunchHostFunc(stream, abandon_the_rest, &pool), "cudaLaunchHostFunc");
  EXPECT_NO_THROW(use(pool, stream, 4 * mib));
}

TEST_F(PoolOnFake, ALoweredLimitRefusesEveryStreamAlike) {
  const std::vector<ab::Stream> streams(2);
  ab::Pool pool;
  use(pool, streams[0], 8 * mib);
  pool.set_limit(4 * mib);
  for (const ab::Stream& stream : streams) {
    EXPECT_THROW(pool.allocate(stream, 6 * mib), ab::OutOfMemory);
    EXPECT_THROW(pool.allocate(stream.get(), 6 * mib), ab::OutOfMemory);
    EXPECT_NO_THROW(use(pool, stream, 4 * mib));
  }
}

TEST_F(PoolOnFake, ItsPagesSuitRdmaAndSharingWhereTheGpuCan) {
  for (const bool can : {true, false}) {
    set_machine(&Machine::shareable_pages, can);
    ab::Pool pool;
    EXPECT_EQ(fake_cuda::is_shareable(use(pool, ab::Stream{}, mib)), can);
  }
}

TEST_F(PoolOnFake, DoesWithoutRdmaWhereTheDriverOffersItAndThenFails) {
  for (const cudaError_t error : {cudaErrorUnknown, cudaErrorNotReady, cudaErrorMemoryAllocation}) {
    set_machine(&Machine::access_to_rdma_pages, error);
    const std::size_t before = fake_cuda::resources().device_bytes;
    ab::Pool pool;
    for (const std::size_t bytes : {mib, 300 * mib})
      EXPECT_FALSE(fake_cuda::is_shareable(use(pool, ab::Stream{}, bytes)));
    EXPECT_EQ(fake_cuda::resources().device_bytes - before, pool.reserved_bytes());
  }
  ab::Pool pool;
  fake_cuda::fail_once("cuMemCreate", cudaErrorInvalidDevice);
  EXPECT_NO_THROW(use(pool, ab::Stream{}, mib));
}

TEST_F(PoolOnFake, APeersKernelCanUsePlainAndStitchedBlocks) {
  const ab::Stream stream;
  const ab::Stream on_peer{ab::Device::cuda(1)};
  ab::Pool pool{ab::Device::cuda(), {6 * mib}};
  std::vector<void*> pages(3);
  for (void*& page : pages) page = pool.allocate(stream, 2 * mib);
  for (void* page : {pages[0], pages[2]}) pool.deallocate(stream, page);
  launch_writer(on_peer, pages[1], 2 * mib);
  launch_writer(on_peer, pool.allocate(stream, 4 * mib), 4 * mib);
  on_peer.synchronize();
  EXPECT_EQ(pool.stats().stitched_blocks, 1U);
  EXPECT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
}

TEST_F(PoolOnFake, APeerThatCannotBeGivenAccessCostsNothing) {
  ab::Pool pool;
  set_machine(&Machine::peer_access, false);
  EXPECT_NO_THROW(use(pool, ab::Stream{}, mib));
}

TEST_F(PoolOnFake, ANewThreadStartsNoContextOnAnotherGpu) {
  const ab::Device second = ab::Device::cuda(1);
  second.make_current();
  const ab::Stream stream{second};
  for (const bool map_pages : {true, false}) {
    ab::Pool pool{second, {4 * mib, 0, map_pages}};
    ab::PinnedPool pinned;
    void* on_host = pinned.allocate(stream, mib);
    std::async(std::launch::async, [&] {
      for (const ab::StreamRef named :
           {ab::StreamRef{stream}, ab::StreamRef{stream.get()}, ab::StreamRef{nullptr}}) {
        pool.deallocate(named, pool.allocate(named, 4 * mib));
        void* block = pool.allocate(named, mib);
        pool.record_use(block, stream.get());
        pool.abandon(block);
        pool.trim();
      }
      pinned.deallocate(stream, on_host);
      EXPECT_EQ(ab::Device::current().index(), 0);
    }).get();
  }
  EXPECT_FALSE(fake_cuda::has_context(0));
}

TEST(StaticPoolOnFakeDeathTest, ExitsCleanlyFiftyTimes) { expect_clean_exits(50); }

using AllocatorsOnFake = LeaksNothing;

TEST_F(AllocatorsOnFake, ExhaustionNamesTheRequestAndClearsTheError) {
  ab::CudaMalloc plain;
  ab::MallocAsync async;
  ab::CubCaching cub;
  ab::Pinned pinned;
  ab::HugeRegistered huge;
  ab::PinnedPool pinned_pool;
  Machine small;
  small.memory_bytes = fake_cuda::resources().device_bytes + (4 * mib);
  small.pinnable_bytes = fake_cuda::resources().pinned_bytes + (4 * mib);
  fake_cuda::configure(small);
  const ab::Stream stream;
  for (const ab::AllocatorRef& allocator :
       std::vector<ab::AllocatorRef>{plain, async, cub, pinned, huge, pinned_pool}) {
    EXPECT_THAT(message_of<ab::OutOfMemory>([&] { allocator.allocate(stream, 8 * mib); }),
                AllOf(HasSubstr("8388608 bytes"), HasSubstr("out of memory")));
    EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
    EXPECT_NO_THROW(use(allocator, stream, kib));
  }
}

TEST_F(AllocatorsOnFake, AllocateOnTheirOwnDevice) {
  const ab::Device second = ab::Device::cuda(1);
  const ab::Stream stream{second};
  ab::CudaMalloc plain;
  ab::MallocAsync async{second};
  ab::CubCaching cub{second};
  ab::Arena arena{second, mib};
  for (const ab::AllocatorRef& allocator :
       std::vector<ab::AllocatorRef>{plain, async, cub, arena}) {
    EXPECT_EQ(device_holding(ab::zeros<char>({kib}, stream, allocator).data()), 1);
    EXPECT_EQ(ab::Device::current().index(), 0);
  }
}

TEST_F(AllocatorsOnFake, AnArenaResetKeepsEarlierWorkSafe) {
  ab::Arena arena{ab::Device::cuda(), mib};
  const ab::Stream first;
  const ab::Stream second;
  const Hold hold{first};
  void* block = use(arena, first, mib);
  arena.reset();
  EXPECT_EQ(use(arena, first, mib), block);
  arena.reset();
  EXPECT_FALSE(hold.blocked_host());
  EXPECT_EQ(use(arena, second, mib), block);
  EXPECT_THAT(standard_error_of([&] { arena.deallocate(second, block); }),
              HasSubstr("double free"));
}

TEST_F(AllocatorsOnFake, APinnedPoolGrowsRatherThanWait) {
  ab::PinnedPool pool;
  const ab::Stream stream;
  Hold hold{stream};
  void* first = use(pool, stream, 2 * mib);
  EXPECT_NE(use(pool, stream, 2 * mib), first);
  EXPECT_FALSE(hold.blocked_host());
  hold.release();
  for (int i = 0; i < 10; ++i) use(pool, stream, 2 * mib);
  EXPECT_EQ(pool.reserved_bytes(), 4 * mib);
}

TEST_F(AllocatorsOnFake, APinnedPoolWaitsOnlyBeyondItsBudget) {
  ab::PinnedPool pool{1024 * mib, 16 * mib};
  const ab::Stream stream;
  const Hold hold{stream};
  for (int i = 0; i < 18; ++i) use(pool, stream, mib);
  EXPECT_FALSE(hold.blocked_host());
  for (int i = 0; i < 18; ++i) use(pool, stream, mib);
  EXPECT_TRUE(hold.blocked_host());
  EXPECT_LE(pool.reserved_bytes(), 20 * mib);
}

}  // namespace
