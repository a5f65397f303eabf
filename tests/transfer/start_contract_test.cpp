// Transfers that are started and left to run. Calls of cudaMemcpyAsync stand in for their kernel.

#include <future>
#include <random>

#include <sys/wait.h>
#include <unistd.h>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/scoped_capture.hpp>
#include <allocbench/testing/stream_hold.hpp>

#include "transfer/pieces.hpp"

namespace start_test {

namespace ab = allocbench;
using namespace support;
using ab::MemoryKind;
using ab::StreamRef;
using ab::conformance::ScopedCapture;
using ab::conformance::StreamHold;
using Start = NeedsGpu;

/// A test fails if it lasts this long.
constexpr std::chrono::seconds endless{10};

/// Takes random bytes up from either kind of memory, down, and up again.
class RoundTrip {
 public:
  explicit RoundTrip(unsigned seed) : random_(seed) {}

  StreamRef stream() const { return stream_; }

  void prepare(int round) {
    bytes_ = round == 0 ? most : 1 + (random_() % (most >> random_() % 12));
    is_pinned_ = round % 3 == 2;
    pattern_ = random_();
    write_pattern(pageable_.data(), bytes_, pattern_);
    if (is_pinned_) plain_copy(second_.data(), pageable_.data(), bytes_, stream_);
  }

  void start(ab::PinnedPool& staging) {
    const auto send = [&, this](Buffer& to, const Buffer& from) {
      start_pieces(random_pieces(to, from, bytes_, random_), scratch_, stream_, staging);
    };
    if (is_pinned_) send(pinned_, second_);
    send(first_, is_pinned_ ? pinned_ : pageable_);
    std::fill_n(pageable_.data(), bytes_, 0);
    send(back_, first_);
    send(second_, back_);
  }

  void expect_arrival() const {
    stream_.synchronize();
    EXPECT_TRUE(has_pattern(back_.data(), bytes_, pattern_));
    EXPECT_TRUE(has_pattern(contents(second_, stream_).data(), bytes_, pattern_));
  }

 private:
  static constexpr std::size_t most = 13 * mib;

  std::mt19937 random_;
  ab::Stream stream_;
  Buffer pageable_ = patterned(most, 0);
  Buffer pinned_ = patterned(most, 0, MemoryKind::pinned);
  Buffer back_ = patterned(most, 0, MemoryKind::pinned);
  Buffer first_ = ab::upload(pageable_, stream_);
  Buffer second_ = ab::upload(pageable_, stream_);
  Buffer scratch_ = ab::empty<char>({most + mib}, stream_);
  std::size_t bytes_ = 0;
  bool is_pinned_ = false;
  std::uint64_t pattern_ = 0;
};

// One hold delays both streams, and the threads do nothing under it but start. A second hold, or a
// cudaFree, may wait for the first, and hold up the other thread's calls meanwhile.
TEST_F(Start, KeepsStreamOrderAndNeverWaitsOnThreadsThatSharePinnedMemory) {
  ab::PinnedPool staging;
  RoundTrip one{1};
  RoundTrip other{2};
  for (int round = 0; round < 9; ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round);
    one.prepare(round);
    other.prepare(round);
    StreamHold hold{one.stream(), endless};
    ab::order_after(other.stream(), one.stream());
    auto beside = std::async(std::launch::async, [&] { other.start(staging); });
    one.start(staging);
    beside.get();
    ASSERT_FALSE(hold.expired());
    hold.release();
    one.expect_arrival();
    other.expect_arrival();
  }
  EXPECT_EQ(staging.stats().live_bytes, 0U);
  EXPECT_GT(staging.reserved_bytes(), 0U);
  staging.trim();
  EXPECT_EQ(staging.reserved_bytes(), 0U);
}

TEST_F(Start, GoesOnWhenItsStagingMemoryIsFull) {
  const ab::Stream stream;
  for (const std::size_t limit : {2 * mib, 10 * mib}) {
    ab::PinnedPool staging{limit};
    Buffer host = patterned(20 * mib, limit);
    Buffer device = ab::zeros<char>(host.shape(), stream);
    const StreamHold hold{stream, short_hold};
    start_pieces(one_piece(device, host), {}, stream, staging);
    std::fill(host.begin(), host.end(), 0);
    EXPECT_LE(staging.reserved_bytes(), limit);
    EXPECT_TRUE(holds_pattern(device, limit, stream));
  }
}

TEST_F(Start, WaitsWhereTheCpuMustFollowTheStream) {
  const ab::Stream stream;
  ab::PinnedPool staging;
  const Buffer source = ab::upload(patterned(mib, 4), stream);
  Buffer device = ab::zeros<char>({2 * mib}, stream);
  Buffer pinned = patterned(mib, 0, MemoryKind::pinned);
  Buffer pageable = patterned(mib, 0);
  {
    const StreamHold hold{stream, short_hold};
    start_pieces(one_piece(pageable, source), {}, stream, staging);
    EXPECT_TRUE(has_pattern(pageable.data(), mib, 4));
  }
  ab::detail::TransferPlan mixed;
  mixed.add_bytes(device.view().as_bytes().part(0, mib), pinned.view().as_bytes());
  mixed.add_bytes(device.view().as_bytes().part(mib, mib), pageable.view().as_bytes());
  const StreamHold hold{stream, short_hold};
  start_pieces(one_piece(pinned, source), {}, stream, staging);
  start_pieces(mixed, {}, stream, staging);
  const std::string arrived = contents(device, stream);
  EXPECT_TRUE(has_pattern(arrived.data(), mib, 4));
  EXPECT_TRUE(has_pattern(arrived.data() + mib, mib, 4));
}

TEST_F(Start, SourcesThatAreFreedAtOnceOutliveTheirTransfers) {
  const ab::Stream owner;
  const ab::Stream stream;
  ab::Pool pool;
  ab::PinnedPool pinned_pool;
  Buffer on_gpu = ab::upload(patterned(mib, 10), owner, pool);
  Buffer on_host = ab::empty<char>({mib}, owner, pinned_pool);
  write_pattern(on_host.data(), mib, 11);
  Buffer landed = ab::zeros<char>({mib}, stream);
  Buffer fetched = patterned(mib, 0, MemoryKind::pinned);
  const auto start_and_free = [&](Buffer& to, Buffer& from) {
    ab::detail::TransferPlan plan = one_piece(to, from);
    plan.order_with(ab::detail::own_streams(to, from));
    start_pieces(plan, {}, stream, pinned_pool);
    from.reset();
  };
  const StreamHold hold{stream, short_hold};
  start_and_free(fetched, on_gpu);
  start_and_free(landed, on_host);
  const Buffer next_on_gpu = ab::zeros<char>({mib}, owner, pool);
  Buffer next_on_host = ab::empty<char>({mib}, owner, pinned_pool);
  std::fill(next_on_host.begin(), next_on_host.end(), 0);
  EXPECT_TRUE(holds_pattern(landed, 11, stream));
  EXPECT_TRUE(has_pattern(fetched.data(), mib, 10));
}

TEST_F(Start, OneWayEndsWhileTheOtherIsHeld) {
  const ab::Stream up;
  const ab::Stream down;
  ab::PinnedPool staging;
  const Buffer host = patterned(13 * mib, 5);
  const Buffer source = ab::upload(patterned(host.size(), 6), down);
  Buffer device = ab::zeros<char>(host.shape(), up);
  Buffer pinned = patterned(host.size(), 0, MemoryKind::pinned);
  StreamHold hold{up, endless};
  start_pieces(one_piece(device, host), {}, up, staging);
  start_pieces(one_piece(pinned, source), {}, down, staging);
  down.synchronize();
  EXPECT_FALSE(hold.expired());
  EXPECT_TRUE(has_pattern(pinned.data(), pinned.size(), 6));
  hold.release();
  EXPECT_TRUE(holds_pattern(device, 5, up));
}

TEST_F(Start, HarmsNoOtherThreadsCaptureAndIsRefusedInItsOwn) {
  const ab::Stream capturing;
  const ab::Stream stream;
  ab::PinnedPool staging;
  const Buffer host = patterned(13 * mib, 7);
  Buffer device = ab::zeros<char>(host.shape(), stream);
  Buffer pinned = patterned(host.size(), 0, MemoryKind::pinned);
  {
    const StreamHold hold{stream, endless};
    ScopedCapture capture{capturing};
    EXPECT_THROW(start_pieces(one_piece(device, pinned), {}, capturing, staging), ab::CaptureError);
    std::async(std::launch::async, [&] {
      start_pieces(one_piece(device, host), {}, stream, staging);
      start_pieces(one_piece(pinned, device), {}, stream, staging);
    }).get();
    EXPECT_TRUE(capture.end());
  }
  stream.synchronize();
  EXPECT_TRUE(has_pattern(pinned.data(), pinned.size(), 7));
}

TEST_F(Start, OutlastsAFork) {
  const ab::Stream stream;
  ab::PinnedPool staging;
  Buffer host = patterned(13 * mib, 8);
  Buffer device = ab::zeros<char>(host.shape(), stream);
  Buffer pinned = patterned(host.size(), 0, MemoryKind::pinned);
  StreamHold hold{stream, endless};
  start_pieces(one_piece(device, host), {}, stream, staging);
  start_pieces(one_piece(pinned, device), {}, stream, staging);
  const pid_t child = fork();
  if (child == 0) _exit(0);
  std::fill(host.begin(), host.end(), 0);
  hold.release();
  stream.synchronize();
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_TRUE(has_pattern(pinned.data(), pinned.size(), 8));
}

TEST_F(Start, RefusesStagingMemoryThatIsNotPinned) {
  const ab::Stream stream;
  const Buffer host = patterned(kib, 9);
  Buffer device = ab::zeros<char>(host.shape(), stream);
  EXPECT_THAT(message_of<std::invalid_argument>([&] {
                start_pieces(one_piece(device, host), {}, stream,
                             ab::plain_allocator(MemoryKind::pageable));
              }),
              testing::HasSubstr("PinnedPool"));
}

}  // namespace start_test
