#pragma once

#include <algorithm>
#include <cstdio>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/pool/detail/backing.hpp>
#include <allocbench/pool/pool_options.hpp>

namespace allocbench::detail {

/// A pool's policy: which free memory serves a request, and when to grow. It makes no CUDA call
/// and takes no lock. `Work` says whether a stream is done with what it freed: see StreamWork.
///
/// Free memory is in one of three places. A stream's lane holds what that stream freed, and it
/// may reuse that at once. A parked lane holds one block that must wait for other work too. The
/// clean list holds memory with no work pending, for anyone.
template <class Work>
class PoolCore {
 public:
  struct Lane {
    Work work;
    std::vector<Work> other_work;
    FreeList blocks;
  };

  PoolCore(const char* name, std::unique_ptr<Backing> backing, const PoolOptions& options)
      : name_(name),
        backing_(std::move(backing)),
        limit_(round_up(std::min(options.limit_bytes, FreeList::size_limit / 2), page_bytes)),
        slack_(options.stream_slack_bytes) {}

  /// The lane of a stream, or null. It lasts until the next `lane_of` or `trim`.
  Lane* find_lane(StreamId id) noexcept {
    if (recent_ != nullptr && recent_id_ == id) return recent_;
    const auto found = lanes_.find(id);
    if (found == lanes_.end()) return nullptr;
    recent_id_ = id;
    return recent_ = &found->second;
  }

  Lane& lane_of(StreamId id) {
    if (Lane* lane = find_lane(id)) return *lane;
    if (lanes_.size() >= sweep_at_) {
      // Short-lived streams would otherwise leave a lane each.
      collect_finished(nullptr);
      drop_empty_lanes();
      sweep_at_ = std::max<std::size_t>(32, 2 * lanes_.size());
    }
    return lanes_[id];
  }

  /// Serves a request from memory that needs no waiting, or returns null.
  void* reuse(Lane& lane, std::size_t bytes, std::size_t alignment) {
    heap_.prepare();
    Block* block = heap_.find(lane.blocks, padded(bytes, alignment));
    if (block == nullptr) block = heap_.find(clean_, padded(bytes, alignment));
    return block != nullptr ? hand_out(block, bytes, alignment) : nullptr;
  }

  /// Serves a request that `reuse` could not. `order(work)` must make the requester wait for that
  /// work, see that `lane.work` covers the wait, and return whether it could.
  template <class Order>
  void* refill(Lane& lane, std::size_t bytes, std::size_t alignment, Order&& order) {
    const std::size_t size = padded(bytes, alignment);
    if (size > limit_) throw exhausted(bytes);
    const auto fits = [&] {
      return heap_.find(lane.blocks, size) != nullptr || heap_.find(clean_, size) != nullptr;
    };
    const auto adopt_clean = [&] {
      heap_.move_all(clean_, lane.blocks);
      return fits();
    };
    const auto take_from_idle = [&] {
      collect_finished(&lane);
      return fits() || adopt_clean();
    };
    const auto take_from_busy = [&] {
      for_each_lane([&](Lane& other) {
        if (&other != &lane && holds(other) && !fits() && all_work(other, order))
          heap_.move_all(other.blocks, lane.blocks);
      });
      return fits();
    };
    // Waiting for a busy stream ties two streams together, so growing comes first, up to a point.
    const bool served =
        ((held_elsewhere(lane) > slack_ || !parked_.empty()) && take_from_idle()) ||
        adopt_clean() ||
        (held_elsewhere(lane) > slack_ + (2 * stats_.peak_live_bytes) && take_from_busy()) ||
        grow(lane, size) || take_from_idle() || take_from_busy();
    if (!served) {
      // What is free lies in pieces too small: give them back, and ask for one that fits.
      wait_and_clean(lane);
      release_clean();
      if (!adopt_clean() && !grow(lane, size)) {
        // `find` looks at only a few blocks of the request's own bin.
        Block* largest = lane.blocks.largest();
        if (largest == nullptr || largest->size < size) throw exhausted(bytes);
        heap_.prepare();
        return hand_out(largest, bytes, alignment);
      }
    }
    return reuse(lane, bytes, alignment);
  }

  bool is_live(void* pointer) noexcept {
    return heap_.find_live(reinterpret_cast<std::uintptr_t>(pointer)) != nullptr;
  }

  void free(Lane& lane, void* pointer) noexcept { free_into(lane.blocks, pointer); }

  /// Frees a block that nobody may reuse until all of `work` is done.
  void park(void* pointer, std::vector<Work> work) {
    Lane& lane = parked_.emplace_back();
    lane.other_work = std::move(work);
    free_into(lane.blocks, pointer);
  }

  /// Waits for freed blocks to fall idle, and gives back every unused piece.
  void trim() {
    wait_for_all_work();
    drop_empty_lanes();
    release_clean();
  }

  /// Whether some free block waits for work that could not be tracked.
  bool has_lost_work() {
    bool lost = false;
    for_each_lane([&](Lane& lane) {
      lost |= !all_work(lane, [](Work& work) { return !work.is_lost(); }) && holds(lane);
    });
    return lost;
  }

  /// Call only when the device is idle.
  void forget_all_work() noexcept {
    for_each_lane([&](Lane& lane) { heap_.move_all(lane.blocks, clean_); });
    drop_empty_lanes();
  }

  void wait_for_all_work() {
    for_each_lane([&](Lane& lane) { wait_and_clean(lane); });
  }

  std::size_t reserved_bytes() const noexcept { return stats_.reserved_bytes; }
  std::size_t live_blocks() const noexcept { return heap_.live_blocks(); }

  PoolStats stats() {
    PoolStats stats = stats_;
    stats.live_blocks = heap_.live_blocks();
    stats.largest_free_block = heap_.largest_free(clean_);
    for_each_lane([&](Lane& lane) {
      stats.largest_free_block =
          std::max(stats.largest_free_block, heap_.largest_free(lane.blocks));
    });
    return stats;
  }

  void reset_peaks() noexcept {
    stats_.peak_live_bytes = stats_.live_bytes;
    stats_.peak_reserved_bytes = stats_.reserved_bytes;
  }

 private:
  static std::size_t padded(std::size_t bytes, std::size_t alignment) noexcept {
    return round_up(bytes, granule) + (alignment > granule ? alignment - granule : 0);
  }

  void* hand_out(Block* block, std::size_t bytes, std::size_t alignment) noexcept {
    block = heap_.carve(block, round_up(bytes, granule), alignment);
    block->requested = bytes;
    stats_.live_bytes += bytes;
    stats_.peak_live_bytes = std::max(stats_.peak_live_bytes, stats_.live_bytes);
    return reinterpret_cast<void*>(block->address);
  }

  void free_into(FreeList& list, void* pointer) noexcept {
    Block* block = heap_.take_live(reinterpret_cast<std::uintptr_t>(pointer));
    if (block == nullptr) {
      ++stats_.invalid_frees;
      std::fprintf(stderr,
                   "allocbench: %s: ignored the free of %p, which is not in use: a double free, or "
                   "another allocator's pointer\n",
                   name_, pointer);
      return;
    }
    stats_.live_bytes -= block->requested;
    heap_.release(block, list);
  }

  bool grow(Lane& lane, std::size_t size) {
    std::size_t bytes = round_up(size - heap_.top_size(lane.blocks), page_bytes);
    const bool joins = backing_->extends(heap_.top_end(), bytes);
    if (!joins) bytes = round_up(size, page_bytes);
    if (bytes > limit_ - stats_.reserved_bytes) return false;
    heap_.prepare();
    const std::uintptr_t address = backing_->acquire(bytes);
    if (address == 0) return false;
    heap_.add({address, bytes}, joins, lane.blocks);
    stats_.reserved_bytes += bytes;
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
    return true;
  }

  template <class Visit>
  void for_each_lane(Visit&& visit) {
    for (auto& entry : lanes_) visit(entry.second);
    for (Lane& lane : parked_) visit(lane);
  }

  template <class Test>
  static bool all_work(Lane& lane, Test&& test) {
    return test(lane.work) && std::all_of(lane.other_work.begin(), lane.other_work.end(), test);
  }

  bool holds(const Lane& lane) const noexcept { return heap_.free_bytes(lane.blocks) != 0; }

  std::size_t held_elsewhere(const Lane& lane) {
    std::size_t bytes = 0;
    for_each_lane(
        [&](Lane& other) { bytes += &other != &lane ? heap_.free_bytes(other.blocks) : 0; });
    return bytes;
  }

  void collect_finished(const Lane* except) {
    for_each_lane([&](Lane& lane) {
      if (&lane != except && holds(lane) &&
          all_work(lane, [](Work& work) { return work.is_finished(); })) {
        heap_.move_all(lane.blocks, clean_);
      }
    });
    parked_.remove_if([&](const Lane& lane) { return !holds(lane); });
  }

  void wait_and_clean(Lane& lane) {
    if (holds(lane) && all_work(lane, [](Work& work) { return work.wait(); }))
      heap_.move_all(lane.blocks, clean_);
  }

  void drop_empty_lanes() noexcept {
    recent_ = nullptr;
    parked_.remove_if([&](const Lane& lane) { return !holds(lane); });
    for (auto entry = lanes_.begin(); entry != lanes_.end();) {
      entry = holds(entry->second) ? std::next(entry) : lanes_.erase(entry);
    }
  }

  void release_clean() {
    for (Block* block : heap_.free_blocks(clean_)) {
      heap_.prepare();
      const Span released = backing_->release_within({block->address, block->size});
      if (released.size == 0) continue;
      heap_.remove(block, released);
      stats_.reserved_bytes -= released.size;
    }
  }

  OutOfMemory exhausted(std::size_t bytes) {
    const PoolStats now = stats();
    return OutOfMemory(std::string{name_} + ": out of memory: asked for " + describe_bytes(bytes) +
                       "; live " + describe_bytes(now.live_bytes) + ", reserved " +
                       describe_bytes(now.reserved_bytes) + ", largest free block " +
                       describe_bytes(now.largest_free_block) + ", limit " +
                       describe_bytes(limit_) + "; release memory or ask for less");
  }

  Lane* recent_ = nullptr;
  StreamId recent_id_ = 0;
  PoolStats stats_;
  Heap heap_;
  const char* name_;
  std::unique_ptr<Backing> backing_;
  std::size_t limit_;
  std::size_t slack_;
  std::size_t sweep_at_ = 32;
  std::unordered_map<StreamId, Lane> lanes_;
  std::list<Lane> parked_;
  FreeList clean_;
};

}  // namespace allocbench::detail
