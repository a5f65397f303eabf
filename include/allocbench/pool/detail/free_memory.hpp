#pragma once

#include <algorithm>
#include <memory>
#include <unordered_map>

#include <allocbench/pool/detail/parked.hpp>

namespace allocbench::detail {

/// Who may use each free block of a heap. `Work` says whether a stream is done with what it freed:
/// see StreamWork. Where there is no Work, nothing is pending.
///
/// A block is in one of three places. A stream's lane holds what that stream freed, and it may
/// reuse that at once. Parked blocks wait for other work too. The clean list is for anyone.
template <class Work>
class FreeMemory {
 public:
  using Works = typename Parked<Work>::Works;

  struct Lane {
    std::shared_ptr<Work> work;
    /// A graph keeps all that is in its lane, so that lane takes no more than it uses.
    bool is_graph = false;
    bool was_capturing = false;
    /// Frees since another stream last wanted this lane's memory.
    std::size_t undisturbed_frees = 0;
    Block mark;  ///< Its address marks the live blocks that this lane allocated.
    FreeList blocks;
  };

  /// What other streams hold, leaving out graphs.
  struct Held {
    std::size_t bytes = 0;
    std::size_t lanes = 0;
  };

  explicit FreeMemory(Heap& heap) : heap_(heap), parked_(heap) {}

  /// The lane of a stream, or null. It lasts until the next `lane_of` or `drop_empty_lanes`.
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

  /// A block of at least `size` that the lane may use at once, or null.
  Block* find(Lane& lane, std::size_t size) noexcept {
    Block* block = heap_.find(lane.blocks, size);
    return block != nullptr ? block : heap_.find(clean_, size);
  }

  /// The list that receives memory for the lane.
  FreeList& inlet(Lane& lane) noexcept { return lane.is_graph ? clean_ : lane.blocks; }
  FreeList& clean() noexcept { return clean_; }
  Parked<Work>& parked() noexcept { return parked_; }

  /// Lets the clean blocks merge with the lane's.
  void adopt_clean(Lane& lane) noexcept { heap_.move_all(clean_, inlet(lane)); }

  Held held_beside(const Lane* lane) const {
    Held held;
    for (const auto& entry : lanes_) {
      const Lane& other = entry.second;
      if (&other == lane || other.is_graph || bytes_in(other) == 0) continue;
      held.bytes += bytes_in(other);
      ++held.lanes;
    }
    parked_.for_each_queue([&](const auto& queue) {
      if (!any(queue.batches.front().work, is_held_by_graph)) held.bytes += queue.bytes;
    });
    return held;
  }

  /// Cleans what only waited for work that is now done.
  void collect_parked() { parked_.release_if(clean_, Work::poll); }
  void collect_graphs() {
    for (auto& [id, lane] : lanes_) {
      if (lane.is_graph && lane.work->is_finished()) heap_.move_all(lane.blocks, clean_);
    }
  }
  void collect_finished(const Lane* except) {
    for (auto& [id, lane] : lanes_) {
      if (&lane == except || bytes_in(lane) == 0) continue;
      disturb(lane);
      if (!lane.work || lane.work->is_finished()) heap_.move_all(lane.blocks, clean_);
    }
    collect_parked();
  }

  /// Moves at least `size` in one block, and `wanted` if the block has it, from an idle stream to
  /// `lane`. The rest stays with that stream, where it can still merge with what it frees.
  bool borrow(Lane& lane, std::size_t size, std::size_t wanted) {
    for (auto& [id, other] : lanes_) {
      Block* block = &other != &lane ? heap_.find(other.blocks, size) : nullptr;
      if (block == nullptr || (other.work && !other.work->is_finished())) continue;
      disturb(other);
      heap_.prepare();
      heap_.release(heap_.isolate(block, {block->address, std::min(block->size, wanted)}),
                    inlet(lane));
      return true;
    }
    return false;
  }

  /// Moves others' memory to `lane` until `enough()`. `order(work)` must make the lane's stream
  /// wait for that work, see that the lane's own work covers the wait, and say whether it could.
  template <class Order, class Enough>
  void take_from_busy(Lane& lane, Order&& order, Enough&& enough) {
    for (auto& [id, other] : lanes_) {
      if (&other == &lane || bytes_in(other) == 0 || enough()) continue;
      disturb(other);
      if (!other.work || order(*other.work)) heap_.move_all(other.blocks, lane.blocks);
    }
    parked_.release_if(lane.blocks, [&](const Works& work) {
      return !any(work, is_beyond_reach) && !enough() &&
             std::all_of(work.begin(), work.end(), [&](const auto& one) { return order(*one); });
    });
  }

  /// Parks every lane's blocks, and returns all the work that parked blocks wait for. None of it
  /// stands for later frees any more, so it can be awaited with no lock.
  Works close_all() {
    for (auto& [id, lane] : lanes_) {
      if (bytes_in(lane) == 0 || (lane.work && lane.work->is_held_by_graph())) continue;
      disturb(lane);
      if (!lane.work) {
        heap_.move_all(lane.blocks, clean_);
      } else if (lane.work->is_lost() || !lane.work->is_beyond_reach()) {
        heap_.take_all(lane.blocks, parked_.open({lane.work}));
      }
    }
    Works all;
    parked_.for_each_queue([&](const auto& queue) {
      for (const auto& batch : queue.batches) {
        if (!any(batch.work, is_held_by_graph))
          all.insert(all.end(), batch.work.begin(), batch.work.end());
      }
    });
    for (const auto& work : all) work->close();
    return all;
  }

  /// Likewise for the batch that was parked first, of those that can be awaited.
  Works close_oldest() {
    const typename Parked<Work>::Batch* oldest = nullptr;
    parked_.for_each_queue([&](const auto& queue) {
      const auto& front = queue.batches.front();
      if ((oldest == nullptr || front.serial < oldest->serial) &&
          !any(front.work, is_beyond_reach)) {
        oldest = &front;
      }
    });
    if (oldest == nullptr) return {};
    for (const auto& work : oldest->work) work->close();
    return oldest->work;
  }

  void drop_empty_lanes() noexcept {
    recent_ = nullptr;
    for (auto entry = lanes_.begin(); entry != lanes_.end();)
      entry = bytes_in(entry->second) != 0 ? std::next(entry) : lanes_.erase(entry);
  }

  std::size_t bytes_in(const Lane& lane) const noexcept { return heap_.free_bytes(lane.blocks); }

  std::size_t largest_block() const noexcept {
    std::size_t largest = heap_.largest_free(clean_);
    for (const auto& entry : lanes_)
      largest = std::max(largest, heap_.largest_free(entry.second.blocks));
    return largest;
  }

 private:
  static bool is_held_by_graph(const Work& work) { return work.is_held_by_graph(); }
  static bool is_beyond_reach(const Work& work) { return work.is_beyond_reach(); }
  static bool any(const Works& work, bool (*test)(const Work&)) {
    return std::any_of(work.begin(), work.end(), [&](const auto& one) { return test(*one); });
  }

  static void disturb(Lane& lane) noexcept {
    lane.undisturbed_frees = 0;
    if (lane.work) lane.work->stop_skipping();
  }

  Lane* recent_ = nullptr;
  StreamId recent_id_ = 0;
  Heap& heap_;
  std::size_t sweep_at_ = 32;
  std::unordered_map<StreamId, Lane> lanes_;
  Parked<Work> parked_;
  FreeList clean_;
};

}  // namespace allocbench::detail
