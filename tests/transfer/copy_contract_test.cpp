// Every route of a copy: its data, and when its buffers are safe.

#include <algorithm>
#include <future>
#include <random>
#include <vector>

#include <allocbench/pool/pool.hpp>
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

/// Often within a byte of a power of two, where the routes change their ways.
std::size_t random_size(std::mt19937_64& random, unsigned max_power) {
  const std::size_t power = std::size_t{1} << (random() % (max_power + 1));
  return random() % 2 == 0 ? power + (random() % 3) - 1 : random() % power;
}

class CopyRoute : public NeedsGpu, public testing::WithParamInterface<Route> {};

std::string route_name(const testing::TestParamInfo<Route>& test) {
  if (test.param == Route::automatic) return "Automatic";
  return test.param == Route::stock ? "Stock" : "Staged";
}
INSTANTIATE_TEST_SUITE_P(, CopyRoute,
                         testing::Values(Route::automatic, Route::stock, Route::staged),
                         route_name);

TEST_P(CopyRoute, MovesExactlyTheBytesAskedBetweenAnyKindsOfMemory) {
  constexpr std::size_t margin = 128;
  constexpr std::size_t capacity = (4 * mib) + 1 + (2 * margin);
  const ab::Stream stream;
  const Buffer data = patterned(capacity, 1);
  const std::string poison(capacity, '\x7E');
  std::mt19937_64 random{static_cast<unsigned>(GetParam())};
  for (const MemoryKind from_kind : all_kinds) {
    auto from = ab::empty<char>({capacity}, stream, from_kind);
    plain_copy(from.data(), data.data(), capacity, stream);
    for (const MemoryKind to_kind : all_kinds) {
      auto to = ab::empty<char>({capacity}, stream, to_kind);
      for (int round = 0; round < 12; ++round) {
        const std::size_t bytes = round == 0 ? (4 * mib) + 1 : random_size(random, 22);
        const std::size_t source = random() % margin;
        const std::size_t target = random() % margin;
        const std::size_t watched = target + bytes + margin;
        plain_copy(to.data(), poison.data(), watched, stream);
        ab::copy(to.view().part(target, bytes), from.view().part(source, bytes), stream,
                 GetParam());

        std::string expected = poison.substr(0, watched);
        expected.replace(target, bytes, data.data() + source, bytes);
        std::string actual(watched, '\0');
        plain_copy(actual.data(), to.data(), watched, stream);
        ASSERT_TRUE(actual == expected) << bytes << " bytes from " << name(from_kind) << " + "
                                        << source << " to " << name(to_kind) << " + " << target;
      }
    }
  }
}

TEST_P(CopyRoute, AnUnpinnedSourceMayChangeOnReturn) {
  const ab::Stream stream;
  for (const MemoryKind kind : {MemoryKind::pageable, MemoryKind::shared}) {
    for (const std::size_t bytes : {4 * kib, 3 * mib}) {
      Buffer source = patterned(bytes, 2, kind);
      auto device = ab::empty<char>({bytes}, stream);
      StreamHold hold{stream, short_hold};
      ab::copy(device, source, stream, GetParam());
      write_pattern(source.data(), bytes, 3);
      hold.release();
      EXPECT_TRUE(holds_pattern(device, 2, stream)) << name(kind);
    }
  }
}

TEST_P(CopyRoute, AnUnpinnedResultIsCompleteOnReturnAndFollowsEarlierWork) {
  const ab::Stream stream;
  const Buffer source = patterned(3 * mib, 4, MemoryKind::pinned);
  for (const MemoryKind middle_kind : {MemoryKind::device, MemoryKind::pinned}) {
    auto device = ab::zeros<char>(source.shape(), stream);
    auto middle = ab::zeros<char>(source.shape(), stream, middle_kind);
    auto result = ab::zeros<char>(source.shape(), MemoryKind::pageable);
    const StreamHold hold{stream, short_hold};
    ab::copy(device, source, stream, GetParam());
    ab::copy(middle, device, stream, GetParam());
    ab::copy(result, middle, stream, GetParam());
    EXPECT_TRUE(has_pattern(result.data(), result.size(), 4)) << name(middle_kind);
  }
}

TEST_P(CopyRoute, IsSafeFromSeveralThreads) {
  const Route route = GetParam();
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, [=] {
      const ab::Stream stream;
      const std::size_t bytes = (3 * mib) + seed;
      auto device = ab::empty<char>({bytes}, stream);
      auto back = ab::empty<char>({bytes}, MemoryKind::pageable);
      for (std::uint64_t round = 0; round < 4; ++round) {
        ab::copy(device, patterned(bytes, (4 * round) + seed), stream, route);
        ab::copy(back, device, stream, route);
        EXPECT_TRUE(has_pattern(back.data(), bytes, (4 * round) + seed));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
}

TEST_P(CopyRoute, RefusesUnpinnedMemoryDuringACapture) {
  const ab::Stream stream;
  for (const std::size_t bytes : {kib, 3 * mib}) {
    auto device = ab::empty<char>({bytes}, stream);
    Buffer pinned = patterned(bytes, 5, MemoryKind::pinned);
    Buffer pageable = patterned(bytes, 5);
    ScopedCapture capture{stream};
    EXPECT_NO_THROW(ab::copy(device, pinned, stream, GetParam()));
    EXPECT_NO_THROW(ab::copy(pinned, device, stream, GetParam()));
    EXPECT_THROW(ab::copy(device, pageable, stream, GetParam()), ab::CaptureError);
    EXPECT_THROW(ab::copy(pageable, device, stream, GetParam()), ab::CaptureError);
    EXPECT_THROW(ab::copy(pageable, pinned, stream, GetParam()), ab::CaptureError);
    EXPECT_TRUE(capture.end());
  }
}

using CopyContract = NeedsGpu;

TEST_F(CopyContract, ADownloadIsCompleteOnReturn) {
  const ab::Stream stream;
  const Buffer source = patterned(64 * kib, 6, MemoryKind::pinned);
  for (const MemoryKind kind : {MemoryKind::pageable, MemoryKind::pinned, MemoryKind::shared}) {
    auto device = ab::zeros<char>(source.shape(), stream);
    const StreamHold hold{stream, short_hold};
    ab::copy(device, source);
    const Buffer host = ab::download(device, stream, kind);
    EXPECT_TRUE(has_pattern(host.data(), host.size(), 6)) << name(kind);
  }
}

TEST_F(CopyContract, WaitsForTheSourcesOwnStream) {
  const ab::Stream producer;
  const ab::Stream copier;
  const Buffer host = patterned(64 * kib, 7, MemoryKind::pinned);
  auto from = ab::zeros<char>(host.shape(), producer);
  auto to = ab::zeros<char>(host.shape(), copier);
  const StreamHold hold{producer, short_hold};
  ab::copy(from, host);
  ab::copy(to, from, copier);
  EXPECT_TRUE(holds_pattern(to, 7, copier));
}

TEST_F(CopyContract, ASourceMayBeFreedAndReusedWhileAnotherStreamCopiesIt) {
  const ab::Stream owner;
  const ab::Stream copier;
  ab::Pool pool;
  Buffer from = ab::upload(patterned(64 * kib, 8), owner, pool);
  auto to = ab::empty<char>(from.shape(), copier);
  const StreamHold hold{copier, short_hold};
  ab::copy(to, from, copier);
  from.reset();
  const auto next = ab::zeros<char>(to.shape(), owner, pool);
  owner.synchronize();
  EXPECT_TRUE(holds_pattern(to, 8, copier));
}

TEST_F(CopyContract, RefusesToMakeACaptureWaitForAStreamOutsideIt) {
  const ab::Stream inside;
  const ab::Stream outside;
  auto captured = ab::empty<char>({kib}, inside);
  auto uncaptured = ab::empty<char>({kib}, outside);
  ScopedCapture capture{inside};
  EXPECT_THROW(ab::copy(captured, uncaptured, inside), ab::CaptureError);
  EXPECT_NO_THROW(ab::copy(captured, uncaptured.view(), inside));
  EXPECT_TRUE(capture.end());
}

using StagerContract = NeedsGpu;

TEST_F(StagerContract, APayloadLargerThanTheRingArrivesIntactOnABusyStream) {
  ab::Stager stager{{/*threads=*/3, /*slot_bytes=*/64 * kib, /*slots=*/4}};
  const ab::Stream stream;
  const Buffer source = patterned((2 * mib) + 3, 9);
  auto device = ab::zeros<char>(source.shape(), stream);
  auto back = ab::zeros<char>(source.shape(), MemoryKind::pageable);
  stager.upload(device.data(), source.data(), 1, stream);  // Pinning the ring may wait for the GPU.
  const StreamHold up{stream, short_hold};
  stager.upload(device.data(), source.data(), source.size(), stream);
  EXPECT_TRUE(holds_pattern(device, 9, stream));
  const StreamHold down{stream, short_hold};
  stager.download(back.data(), device.data(), back.size(), stream);
  EXPECT_TRUE(has_pattern(back.data(), back.size(), 9));
}

TEST_F(StagerContract, SlotsOfABusyStreamAreNotGivenToAnother) {
  ab::Stager stager{{2, 64 * kib, 2}};
  const ab::Stream busy;
  const ab::Stream other;
  auto first = ab::empty<char>({128 * kib}, busy);
  auto second = ab::empty<char>({128 * kib}, other);
  stager.upload(first.data(), "", 1, busy);
  const StreamHold hold{busy, short_hold};
  stager.upload(first.data(), patterned(first.size(), 10).data(), first.size(), busy);
  stager.upload(second.data(), patterned(second.size(), 11).data(), second.size(), other);
  EXPECT_TRUE(holds_pattern(second, 11, other));
  EXPECT_TRUE(holds_pattern(first, 10, busy));
}

TEST_F(StagerContract, TakesAnySizeAndAlignmentWithAnyRing) {
  const ab::Stream stream;
  std::mt19937_64 random{12};
  auto device = ab::empty<char>({mib}, stream);
  for (int ring = 0; ring < 12; ++ring) {
    const ab::StagerOptions options{1 + static_cast<unsigned>(random() % 4),
                                    (4 * kib) + random_size(random, 18), 1 + (random() % 5)};
    ab::Stager stager{options};
    for (std::uint64_t round = 0; round < 8; ++round) {
      const std::size_t bytes = random_size(random, 19);
      const std::size_t offset = random() % 100;
      std::string from(offset + bytes, '\0');
      write_pattern(from.data() + offset, bytes, round);
      std::string back(bytes + 2, '#');
      char* middle = device.data() + (random() % 100);
      stager.upload(middle, from.data() + offset, bytes, stream);
      stager.download(back.data() + 1, middle, bytes, stream);
      ASSERT_TRUE(back == "#" + from.substr(offset) + "#")
          << bytes << " bytes through " << options.slots << " slots of " << options.slot_bytes;
    }
  }
}

TEST_F(StagerContract, AThreadsExceptionReachesTheCallerAndTheRingStillWorks) {
  const ab::Stream stream;
  ab::detail::Ring ring{ab::detail::CopyTeam::make(2), 64 * kib, 2};
  auto device = ab::zeros<char>({mib}, stream);
  const auto up = [&](std::byte* slot, std::size_t offset, std::size_t bytes) {
    ab::detail::queue_copy(device.data() + offset, slot, bytes, stream);
  };
  const auto down = [&](std::byte* slot, std::size_t offset, std::size_t bytes) {
    ab::detail::queue_copy(slot, device.data() + offset, bytes, stream);
  };
  for (const std::size_t bad : {std::size_t{0}, mib / 2, mib - 1}) {
    const auto mover = [bad](std::byte* slot, std::size_t offset, std::size_t bytes) {
      std::memset(slot, offset <= bad && bad < offset + bytes ? 1 : 0, bytes);
      if (slot[0] != std::byte{0}) throw std::range_error("no");
    };
    EXPECT_THROW(ring.send(mib, stream, mover, up, ab::detail::ThreadUse::paced), std::range_error);
    EXPECT_EQ(contents(device, stream).find('\1'), std::string::npos);
    EXPECT_THROW(ring.receive(mib, stream, down, mover), std::range_error);
  }
  ring.upload(device.data(), patterned(mib, 16).data(), mib, stream);
  EXPECT_TRUE(holds_pattern(device, 16, stream));
}

TEST(StagerOptions, MustBeUsable) {
  EXPECT_THROW(ab::Stager({0, kib, 1}), std::invalid_argument);
  EXPECT_THROW(ab::Stager({1, 0, 1}), std::invalid_argument);
  EXPECT_THROW(ab::Stager({1, kib, 0}), std::invalid_argument);
}

using RegistrationContract = NeedsGpu;

TEST_F(RegistrationContract, PinsInPlaceUntilItsCopiesAreDone) {
  const ab::Stream stream;
  for (const MemoryKind kind : {MemoryKind::pageable, MemoryKind::shared}) {
    Buffer host = patterned((3 * mib) + 5, 13, kind);
    auto device = ab::empty<char>(host.shape(), stream);
    {
      const ab::Registration<char> registration{host};
      EXPECT_EQ(registration.view().data(), host.data());
      EXPECT_TRUE(ab::detail::is_registered(host.data()));
      ab::copy(device, registration.view(), stream);
    }
    EXPECT_FALSE(ab::detail::is_registered(host.data()));
    write_pattern(host.data(), host.size(), 14);
    EXPECT_TRUE(holds_pattern(device, 13, stream)) << name(kind);
  }
}

TEST_F(RegistrationContract, ADownloadToARegisteredTensorIsStillCompleteOnReturn) {
  const ab::Stream stream;
  const Buffer device = ab::upload(patterned(3 * mib, 15), stream);
  auto host = ab::zeros<char>(device.shape(), MemoryKind::shared);
  const ab::Registration<char> registration{host};
  const StreamHold hold{stream, short_hold};
  ab::copy(host, device, stream);
  EXPECT_TRUE(has_pattern(host.data(), host.size(), 15));
}

TEST_F(RegistrationContract, TakesOnlyUnpinnedHostMemory) {
  for (const MemoryKind kind : {MemoryKind::pinned, MemoryKind::device}) {
    auto tensor = ab::empty<char>({kib}, kind);
    EXPECT_THROW(ab::Registration<char>{tensor}, std::invalid_argument);
  }
  Buffer nothing;
  EXPECT_EQ(ab::Registration<char>{nothing}.view().size(), 0U);
}

}  // namespace
