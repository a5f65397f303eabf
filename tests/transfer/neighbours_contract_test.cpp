// Copies beside other things: other threads' streams and captures, and registered memory.

#include <cstdio>
#include <future>
#include <thread>

#include <sys/mman.h>

#include <allocbench/tensor/copy.hpp>
#include <allocbench/tensor/registration.hpp>
#include <allocbench/testing/scoped_capture.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "transfer/buffers.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::MemoryKind;
using ab::Route;
using ab::conformance::ScopedCapture;
using ab::conformance::StreamHold;
using Neighbours = NeedsGpu;

constexpr Route all_routes[] = {Route::automatic, Route::stock, Route::staged};
/// A test fails if it lasts this long.
constexpr std::chrono::seconds endless_hold{10};

TEST_F(Neighbours, NoCopyWaitsForAnotherThreadsBusyStream) {
  const ab::Stream busy;
  const ab::Stream stream;
  const Buffer large = patterned(8 * mib, 1);
  const Buffer small = patterned((3 * mib) + 1, 2);
  Buffer far = ab::upload(large, busy);
  Buffer near = ab::upload(small, stream);
  Buffer far_back = ab::download(far, busy);
  Buffer back = ab::download(near, stream);
  for (const bool stuck_going_up : {true, false}) {
    StreamHold hold{busy, endless_hold};
    auto stuck = std::async(std::launch::async, [&] {
      stuck_going_up ? ab::copy(far, large, busy, Route::staged)
                     : ab::copy(far_back, far, busy, Route::staged);
    });
    std::this_thread::sleep_for(short_hold);
    for (const Route route : {Route::automatic, Route::staged}) {
      ab::copy(back, patterned(back.size(), 3), route);
      EXPECT_TRUE(has_pattern(back.data(), back.size(), 3));
      ab::check(cudaMemsetAsync(near.data(), 0, near.size(), stream), "cudaMemsetAsync");
      ab::copy(near, small, stream, route);
      ab::copy(back, near, stream, route);
      EXPECT_TRUE(has_pattern(back.data(), back.size(), 2));
    }
    EXPECT_FALSE(hold.expired());
    hold.release();
    stuck.get();
  }
  EXPECT_TRUE(has_pattern(far_back.data(), far_back.size(), 1));
}

TEST_F(Neighbours, NoUploadWaitsForSlotsThatABusyStreamKeeps) {
  ab::Stager stager{{2, 64 * kib, 4}};
  const ab::Stream busy;
  const ab::Stream stream;
  auto first = ab::empty<char>({128 * kib}, busy);
  auto second = ab::empty<char>({(3 * mib) + 1}, stream);
  stager.upload(first.data(), "", 1, busy);
  StreamHold hold{busy, endless_hold};
  stager.upload(first.data(), patterned(first.size(), 4).data(), first.size(), busy);
  stager.upload(second.data(), patterned(second.size(), 5).data(), second.size(), stream);
  EXPECT_TRUE(holds_pattern(second, 5, stream));
  EXPECT_FALSE(hold.expired());
  hold.release();
  EXPECT_TRUE(holds_pattern(first, 4, busy));
}

TEST_F(Neighbours, NoCopyHarmsAnotherThreadsCapture) {
  const ab::Stream capturing;
  const ab::Stream stream;
  for (const std::size_t bytes : {4 * kib, 3 * mib}) {
    auto device = ab::empty<char>({bytes}, stream);
    ScopedCapture capture{capturing};
    std::async(std::launch::async, [&] {
      for (const Route route : all_routes) {
        Buffer host = patterned(bytes, 6);
        ab::copy(device, host, stream, route);
        ab::copy(host, device, stream, route);
        ab::copy(host, patterned(bytes, 6), stream, route);
        copy_as_rows(host, device, stream);
        EXPECT_EQ(ab::read(device, 1), host[1]);
      }
      for (const MemoryKind kind : {MemoryKind::pageable, MemoryKind::pinned}) {
        EXPECT_TRUE(has_pattern(ab::download(device, stream, kind).data(), bytes, 6));
        EXPECT_TRUE(has_pattern(ab::clone(device, kind).data(), bytes, 6));
      }
      Buffer host = patterned(bytes, 7);
      ab::copy(device, ab::Registration<char>{host}.view(), stream);
      ab::HugeRegistered huge;
      ab::copy(ab::empty<char>({bytes}, stream, huge), device);
      EXPECT_TRUE(stream.is_idle());
    }).get();
    EXPECT_TRUE(capture.end());
  }
}

TEST_F(Neighbours, RowsOfUnpinnedMemoryAreRefusedDuringACapture) {
  const ab::Stream stream;
  auto device = ab::empty<char>({4 * kib}, stream);
  Buffer pinned = patterned(device.size(), 8, MemoryKind::pinned);
  Buffer pageable = patterned(device.size(), 8);
  ScopedCapture capture{stream};
  EXPECT_NO_THROW(copy_as_rows(device, pinned, stream));
  EXPECT_NO_THROW(copy_as_rows(pinned, device, stream));
  EXPECT_THROW(copy_as_rows(device, pageable, stream), ab::CaptureError);
  EXPECT_THROW(copy_as_rows(pageable, device, stream), ab::CaptureError);
  EXPECT_THROW(copy_as_rows(pageable, pinned, stream), ab::CaptureError);
  EXPECT_TRUE(capture.end());
}

TEST_F(Neighbours, PartlyRegisteredMemoryIsCopiedWhole) {
  const ab::Stream stream;
  std::uint64_t seed = 0;
  for (const std::size_t bytes : {64 * kib, 3 * mib}) {
    auto device = ab::empty<char>({bytes}, stream);
    auto host = ab::empty<char>({bytes}, MemoryKind::shared);  // It starts on a page.
    for (const std::size_t quarter : {0U, 1U, 3U}) {
      SCOPED_TRACE(testing::Message() << "quarter " << quarter << " of " << bytes);
      const ab::Registration<char> part{host.view().part(quarter * bytes / 4, bytes / 4)};
      const auto round_trip = [&](const auto& copy) {
        write_pattern(host.data(), bytes, ++seed);
        copy(device, host);
        write_pattern(host.data(), bytes, 0);
        copy(host, device);
        EXPECT_TRUE(has_pattern(host.data(), bytes, seed));
      };
      for (const Route route : all_routes)
        round_trip([&](Buffer& to, const Buffer& from) { ab::copy(to, from, stream, route); });
      round_trip([&](Buffer& to, const Buffer& from) { copy_as_rows(to, from, stream); });
    }
  }
}

TEST_F(Neighbours, AnUploadSeesWhatItsStreamPutsInRegisteredMemory) {
  const ab::Stream stream;
  ab::Stager stager{{2, 64 * kib, 4}};
  std::uint64_t seed = 0;
  for (const std::size_t bytes : {64 * kib, 3 * mib}) {
    auto device = ab::empty<char>({bytes}, stream);
    auto host = ab::zeros<char>({bytes}, MemoryKind::shared);
    const std::size_t quarter = bytes / 4;
    using Part = std::pair<std::size_t, std::size_t>;
    for (const Part& part :
         {Part{0, bytes}, {0, quarter}, {quarter, quarter}, {3 * quarter, quarter}}) {
      SCOPED_TRACE(testing::Message() << part.second << " from " << part.first << " of " << bytes);
      const ab::Registration<char> pinned{host.view().part(part.first, part.second)};
      const auto expect_fresh = [&](const auto& upload) {
        const Buffer fresh = ab::upload(patterned(part.second, ++seed), stream);
        const StreamHold hold{stream, std::chrono::milliseconds{5}};
        ab::copy(pinned.view(), fresh, stream);
        upload();
        EXPECT_TRUE(has_pattern(contents(device, stream).data() + part.first, part.second, seed));
      };
      for (const Route route : all_routes) expect_fresh([&] { ab::copy(device, host, route); });
      expect_fresh([&] { copy_as_rows(device, host, stream); });
      expect_fresh([&] { stager.upload(device.data(), host.data(), bytes, stream); });
    }
  }
}

TEST_F(Neighbours, AStagerReadsPinnedMemoryInStreamOrder) {
  const ab::Stream stream;
  ab::Stager stager{{2, 64 * kib, 4}};
  const Buffer fresh = ab::upload(patterned(64 * kib, 11), stream);
  auto pinned = ab::zeros<char>(fresh.shape(), MemoryKind::pinned);
  auto device = ab::empty<char>(fresh.shape(), stream);
  stager.upload(device.data(), "", 1, stream);
  const StreamHold hold{stream, short_hold};
  ab::copy(pinned, fresh);
  stager.upload(device.data(), pinned.data(), pinned.size(), stream);
  EXPECT_TRUE(holds_pattern(device, 11, stream));
}

TEST_F(Neighbours, ReadOnlyMemoryCanBeRegistered) {
  const ab::Stream stream;
  const Buffer data = patterned(mib, 9);
  std::FILE* file = std::tmpfile();
  ASSERT_NE(file, nullptr);
  EXPECT_EQ(std::fwrite(data.data(), 1, mib, file), mib);
  std::fflush(file);
  void* mapped = mmap(nullptr, mib, PROT_READ, MAP_SHARED, fileno(file), 0);
  std::fclose(file);
  ASSERT_NE(mapped, MAP_FAILED);
  {
    const ab::Registration<const char> pinned{
        {static_cast<const char*>(mapped), ab::Shape{mib}, MemoryKind::pageable}};
    EXPECT_TRUE(ab::detail::is_registered(mapped));
    EXPECT_TRUE(holds_pattern(ab::upload(pinned.view(), stream), 9, stream));
  }
  munmap(mapped, mib);
}

TEST_F(Neighbours, MemoryRegisteredThroughAConstViewIsStillADestination) {
  const ab::Stream stream;
  const Buffer device = ab::upload(patterned(64 * kib, 10), stream);
  auto host = ab::zeros<char>(device.shape(), MemoryKind::shared);
  const ab::Registration<const char> pinned{host.view()};
  ab::copy(ab::View<char>{host.data(), host.shape(), MemoryKind::pinned}, device);
  stream.synchronize();
  EXPECT_TRUE(has_pattern(host.data(), host.size(), 10));
}

}  // namespace
