// The conformance suite and the fake runtime must catch allocators with known faults.

#include <mutex>

#include <gtest/gtest-spi.h>

#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/checks.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
namespace conformance = ab::conformance;
using namespace support;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

enum class Fault {
  none,
  ignores_streams,
  trusts_handles,
  guards_the_allocating_stream,
  misaligns,
  overlaps,
  size_wraps_around,
  refuses_zero_bytes,
  ignores_capture,
  changes_device,
};

/// Caches whole blocks for the stream that freed them. It is correct but for one fault.
class Cache {
 public:
  explicit Cache(Fault fault) : fault_(fault) {}
  ~Cache() {
    for (const Entry& entry : entries_) cudaFree(entry.memory);
  }
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;

  void* allocate(ab::StreamRef stream, std::size_t bytes, std::size_t /*alignment*/) {
    if (bytes == 0 && fault_ == Fault::refuses_zero_bytes) throw std::bad_alloc{};
    if (bytes > 4 * mib && fault_ != Fault::size_wraps_around) throw std::bad_alloc{};
    if (fault_ != Fault::ignores_capture) stream.refuse_capture("Cache");
    bytes += 256;
    const ab::StreamId key = key_of(stream);
    const std::lock_guard<std::mutex> lock{mutex_};
    auto entry = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& cached) {
      return (!cached.live || fault_ == Fault::overlaps) && cached.key == key &&
             cached.bytes >= bytes;
    });
    if (entry == entries_.end()) {
      void* memory = nullptr;
      ab::check(cudaMalloc(&memory, bytes), "cudaMalloc");
      entry = entries_.insert(entry, {static_cast<char*>(memory), bytes, key, true});
    }
    entry->live = true;
    return entry->memory + offset();
  }

  void deallocate(ab::StreamRef stream, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/) {
    if (fault_ == Fault::changes_device) ab::Device::cuda(0).make_current();
    const std::lock_guard<std::mutex> lock{mutex_};
    for (Entry& entry : entries_) {
      if (entry.memory + offset() != pointer) continue;
      entry.live = false;
      if (fault_ != Fault::guards_the_allocating_stream) entry.key = key_of(stream);
    }
  }

 private:
  struct Entry {
    char* memory;
    std::size_t bytes;
    ab::StreamId key;
    bool live;
  };

  std::size_t offset() const { return fault_ == Fault::misaligns ? 16 : 0; }

  ab::StreamId key_of(ab::StreamRef stream) const {
    if (fault_ == Fault::ignores_streams) return 0;
    if (fault_ == Fault::trusts_handles) return reinterpret_cast<std::uintptr_t>(stream.get());
    return ab::detail::identify(stream).value_or(0);
  }

  Fault fault_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

using Check = void (*)(const conformance::Subject&);

std::vector<std::string> failures_of(Check check, ab::AllocatorRef allocator) {
  conformance::Options options;
  options.hold_limit = std::chrono::seconds{30};  // A slow machine must not hide the fault.
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter intercept{
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &results};
    check({allocator, ab::Device::current(), options});
  }
  std::vector<std::string> messages;
  messages.reserve(static_cast<std::size_t>(results.size()));
  for (int i = 0; i < results.size(); ++i) {
    messages.emplace_back(results.GetTestPartResult(i).message());
  }
  return messages;
}

struct Case {
  const char* name;
  Fault fault;
  Check check;
  const char* complaint;
  bool is_a_race = false;
};

std::ostream& operator<<(std::ostream& out, const Case& test) { return out << test.name; }

constexpr Case cases[] = {
    {"IgnoresStreams", Fault::ignores_streams, conformance::check_reuse_on_another_stream,
     "was reused", true},
    {"TrustsAnInheritedHandle", Fault::trusts_handles, conformance::check_inherited_handle,
     "was reused", true},
    {"TrustsThePerThreadHandle", Fault::trusts_handles, conformance::check_per_thread_streams,
     "was reused", true},
    {"GuardsTheAllocatingStream", Fault::guards_the_allocating_stream,
     conformance::check_free_on_another_stream, "was reused", true},
    {"Misaligns", Fault::misaligns, conformance::check_blocks_are_aligned_and_separate,
     "Misaligned"},
    {"Overlaps", Fault::overlaps, conformance::check_blocks_are_aligned_and_separate, "overlap"},
    {"OverlapsUnderChurn", Fault::overlaps, conformance::check_churn, "overwritten"},
    {"OverlapsAcrossThreads", Fault::overlaps, conformance::check_threads, "overwritten"},
    {"SizeWrapsAround", Fault::size_wraps_around, conformance::check_impossible_requests,
     "claimed to allocate"},
    {"RefusesZeroBytes", Fault::refuses_zero_bytes, conformance::check_zero_bytes, "throws"},
    {"IgnoresCapture", Fault::ignores_capture, conformance::check_graph_capture, "invalidated"},
    {"ChangesDevice", Fault::changes_device, conformance::check_current_device, "current device"}};

class BrokenAllocator : public LeaksNothing, public testing::WithParamInterface<Case> {};
INSTANTIATE_TEST_SUITE_P(, BrokenAllocator, testing::ValuesIn(cases),
                         testing::PrintToStringParamName());

TEST_P(BrokenAllocator, IsCaught) {
  Cache cache{GetParam().fault};
  EXPECT_THAT(failures_of(GetParam().check, cache), Contains(HasSubstr(GetParam().complaint)));
  const std::vector<std::string> violations = fake_cuda::take_violations();
  if (GetParam().is_a_race) {
    EXPECT_THAT(violations, Contains(HasSubstr("unordered")));
  }
}

TEST_P(BrokenAllocator, PassesWithoutItsFault) {
  Cache cache{Fault::none};
  EXPECT_THAT(failures_of(GetParam().check, cache), IsEmpty());
}

/// Treats pinned memory like device memory, although the CPU does not follow stream order.
class HastyPinned {
 public:
  static constexpr ab::MemoryKind memory_kind = ab::MemoryKind::pinned;

  void* allocate(ab::StreamRef /*stream*/, std::size_t /*bytes*/, std::size_t /*alignment*/) {
    return memory_.data() + (next_++ % 4 * mib);
  }
  void deallocate(ab::StreamRef /*stream*/, void* /*pointer*/, std::size_t /*bytes*/,
                  std::size_t /*alignment*/) {}

 private:
  ab::Tensor<char> memory_ = ab::empty<char>({4 * mib}, memory_kind);
  std::size_t next_ = 0;
};

using BrokenPinnedAllocator = LeaksNothing;

TEST_F(BrokenPinnedAllocator, IsCaughtEvenOnOneStream) {
  HastyPinned allocator;
  EXPECT_THAT(failures_of(conformance::check_reuse_on_the_same_stream, allocator),
              Contains(HasSubstr("was reused")));
}

}  // namespace
