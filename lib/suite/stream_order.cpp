#include <algorithm>
#include <chrono>
#include <cstdint>
#include <new>
#include <set>
#include <vector>

#include <allocbench/bench/verify.hpp>
#include <allocbench/cuda/event.hpp>
#include <allocbench/suite/stream_order.hpp>
#include <allocbench/timing/gate.hpp>

namespace allocbench {
namespace {

/// An allocator that waits for the busy stream, as it may, waits for so long.
constexpr std::chrono::milliseconds held_for{10};
constexpr std::size_t most_blocks = 8;

/// Some blocks of one size, on one allocator.
struct Handover {
  AllocatorRef allocator;
  std::size_t bytes;
  std::size_t count;

  bool overlap(const void* first, const void* second) const {
    const auto one = reinterpret_cast<std::uintptr_t>(first);
    const auto two = reinterpret_cast<std::uintptr_t>(second);
    return std::max(one, two) - std::min(one, two) < bytes;
  }

  /// Adds a block to `blocks`. Returns false if they are enough, or if the allocator has no more.
  bool add_block(std::vector<void*>& blocks, StreamRef stream) const {
    if (blocks.size() == count) return false;
    try {
      blocks.push_back(allocator.allocate(stream, bytes));
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  /// Allocates on `first`, frees on `busy`, and allocates again on `other`. Returns whether `other`
  /// could use a freed block before `busy` had come to its free.
  bool races(Gate& gate, StreamRef first, StreamRef busy, StreamRef other) const {
    Event freed{busy.device()};
    std::vector<void*> earlier;
    while (add_block(earlier, first)) continue;
    first.synchronize();
    gate.close(busy, held_for);
    freed.record(busy);
    for (void* block : earlier) allocator.deallocate(busy, block, bytes);

    std::vector<void*> later;
    bool raced = false;
    while (!raced && add_block(later, other)) {
      const auto is_reused = [&](const void* old) { return overlap(old, later.back()); };
      if (std::none_of(earlier.begin(), earlier.end(), is_reused)) continue;
      other.synchronize();
      raced = !freed.is_done();
    }
    gate.open();
    busy.synchronize();
    for (void* block : later) allocator.deallocate(other, block, bytes);
    other.synchronize();
    return raced;
  }
};

}  // namespace

void verify_stream_order(const AllocatorEntry& entry, const AllocatorNeeds& needs,
                         std::initializer_list<std::size_t> sizes, StreamRef busy,
                         StreamRef other) {
  const AnyAllocator owner = entry.make(needs);
  Gate gate;
  // The earlier and the later blocks together stay within what the row needs.
  const std::size_t room = std::max(needs.peak_live_bytes / 2, default_alignment);
  for (const std::size_t size : std::set<std::size_t>{sizes}) {
    const std::size_t bytes = std::clamp<std::size_t>(size, 1, room);
    const std::size_t fit = room / detail::round_up(bytes, default_alignment);
    const Handover handover{owner.ref(), bytes, std::clamp<std::size_t>(fit, 1, most_blocks)};
    if (handover.races(gate, busy, busy, other) ||
        (needs.frees_elsewhere && handover.races(gate, other, busy, other))) {
      throw Mismatch("the allocator gave a block of " + detail::describe_bytes(bytes) +
                     " to another stream while the stream that freed it was still busy: keep the "
                     "block for that stream, or make the other wait for an event");
    }
  }
}

}  // namespace allocbench
