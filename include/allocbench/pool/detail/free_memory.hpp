#pragma once

#include <algorithm>
#include <memory>
#include <unordered_map>

#include <allocbench/pool/detail/waiting_blocks.hpp>

namespace allocbench::detail {

/// What one stream has freed, which that stream may reuse at once.
template <class Work>
struct StreamCache {
  /// Covers every block here, for any other stream. Null if nothing has been queued on them.
  std::shared_ptr<Work> work;
  /// A graph keeps all that is in its cache, so that cache takes no more than it uses.
  bool is_graph = false;
  /// Only running out of memory takes its blocks away. See Note [Per-stream pools].
  bool is_kept = false;
  /// Frees since another stream last wanted these blocks. See Note [Raw handles].
  std::size_t undisturbed_frees = 0;
  FreeList blocks;
};

/// Who may use each free block of a heap. It is in a stream's cache, waiting, or idle.
template <class Work>
class FreeMemory {
 public:
  using Cache = StreamCache<Work>;
  using Works = WorkList<Work>;

  /// Free memory that is neither one stream's, nor idle, nor a graph's.
  struct Held {
    std::size_t bytes = 0;
    std::size_t caches = 0;
    std::size_t kept_bytes = 0;  ///< Not counted in the others.
  };

  FreeMemory(Heap& heap, bool per_stream) : heap_(heap), per_stream_(per_stream), waiting_(heap) {}

  /// A stream's cache, or null. It lasts until the next `cache_of` or `drop_empty_caches`.
  Cache* find_cache(StreamId id) noexcept {
    if (recent_ != nullptr && recent_id_ == id) return recent_;
    const auto found = caches_.find(id);
    if (found == caches_.end()) return nullptr;
    recent_id_ = id;
    return recent_ = &found->second;
  }

  Cache& cache_of(StreamId id) {
    if (Cache* cache = find_cache(id)) return *cache;
    if (caches_.size() >= sweep_at_) {
      // Short-lived streams would otherwise leave a cache each.
      collect_caches(nullptr);
      drop_empty_caches();
      sweep_at_ = std::max(first_sweep, 2 * caches_.size());
    }
    return caches_[id];
  }

  /// A block of at least `size` that the cache's stream may use at once, or null.
  Block* find(Cache& cache, std::size_t size) noexcept {
    Block* block = heap_.find(cache.blocks, size);
    return block != nullptr ? block : heap_.find(idle_, size);
  }

  /// The list that receives memory on a cache's behalf.
  FreeList& inlet(Cache& cache) noexcept { return cache.is_graph ? idle_ : cache.blocks; }
  FreeList& idle() noexcept { return idle_; }
  WaitingBlocks<Work>& waiting() noexcept { return waiting_; }

  Held held_beside(const Cache* own) const {
    Held held;
    for (const auto& [id, other] : caches_) {
      if (&other == own || other.is_graph || bytes_in(other) == 0) continue;
      (other.is_kept ? held.kept_bytes : held.bytes) += bytes_in(other);
      held.caches += other.is_kept ? 0 : 1;
    }
    waiting_.for_each_queue([&](const auto& queue) {
      const auto is_known = [](Work& one) { return one.stream() != Work::unknown_stream; };
      const bool is_kept = per_stream_ && queue.batches.front().work.all(is_known);
      (is_kept ? held.kept_bytes : held.bytes) += queue.bytes;
    });
    return held;
  }

  /// Makes idle the waiting blocks, and the graphs' caches, whose work is done.
  void collect_waiting() {
    waiting_.release_if(idle_, [](const Works& work) { return work.poll(); });
    for (auto& [id, cache] : caches_) {
      if (cache.is_graph && cache.work->is_done()) heap_.move_all(cache.blocks, idle_);
    }
  }
  /// Likewise for the streams' caches.
  void collect_caches(const Cache* except) {
    for (auto& [id, cache] : caches_) {
      if (&cache == except || bytes_in(cache) == 0) continue;
      disturb(cache);
      if (!cache.work || cache.work->is_done()) heap_.move_all(cache.blocks, idle_);
    }
  }

  /// Lets idle blocks merge with a stream's, towards a block of `size`. What a stream of a
  /// per-stream pool takes is lost to the others, so it takes only what merges.
  void merge_idle(Cache& own, std::size_t size) noexcept {
    if (!per_stream_) return heap_.move_all(idle_, inlet(own));
    if (!own.is_graph) heap_.move_neighbours(idle_, own.blocks, size / 8);
  }

  /// Moves at least `size` in one block, and `wanted` if the block has it, from an idle stream.
  /// The rest stays with that stream, where it can still merge with what it frees.
  bool borrow(Cache& own, std::size_t size, std::size_t wanted) {
    for (auto& [id, other] : caches_) {
      Block* block = &other != &own ? heap_.find(other.blocks, size) : nullptr;
      if (block == nullptr || (other.work && !other.work->is_done())) continue;
      disturb(other);
      heap_.prepare();
      heap_.release(heap_.isolate(block, {block->address, std::min(block->size, wanted)}),
                    inlet(own));
      return true;
    }
    return false;
  }

  /// Moves others' memory to `own` until `enough()`. `order(work)` must make the cache's stream
  /// wait for that work, see that the cache's own work covers the wait, and say whether it could.
  template <class Order, class Enough>
  void take_from_busy(Cache& own, Order&& order, Enough&& enough) {
    for (auto& [id, other] : caches_) {
      if (&other == &own || bytes_in(other) == 0 || enough()) continue;
      disturb(other);
      if (!other.work || order(*other.work)) heap_.move_all(other.blocks, own.blocks);
    }
    waiting_.release_if(own.blocks, [&](const Works& work) {
      return work.can_be_asked() && !enough() && work.all(order);
    });
  }

  /// Makes a cache's blocks wait for its work, which is sealed and returned.
  Works seal(Cache& cache) {
    disturb(cache);
    if (!cache.work) cache.work = std::make_shared<Work>();
    cache.work->seal();
    heap_.take_all(cache.blocks, waiting_.open({cache.work}));
    return {cache.work};
  }

  /// Likewise for all the free memory that no graph holds.
  Works seal_all() {
    for (auto& [id, cache] : caches_) {
      if (bytes_in(cache) != 0 && !(cache.work && cache.work->is_held_by_graph())) seal(cache);
    }
    Works all;
    waiting_.for_each_queue([&](const auto& queue) {
      for (const auto& batch : queue.batches) all.add(batch.work);
    });
    return all;
  }

  /// The work of the batch that has waited longest, of those whose work can be asked about.
  Works oldest_work() const {
    const typename WaitingBlocks<Work>::Batch* oldest = nullptr;
    waiting_.for_each_queue([&](const auto& queue) {
      const auto& front = queue.batches.front();
      if ((oldest == nullptr || front.serial < oldest->serial) && front.work.can_be_asked())
        oldest = &front;
    });
    return oldest != nullptr ? oldest->work : Works{};
  }

  /// Puts an event in place of each Stream that is followed, and collects what is done.
  void stop_following() {
    for (auto& [id, cache] : caches_) {
      if (cache.work && cache.work->is_followed()) cache.work->seal();
    }
    collect_caches(nullptr);
    collect_waiting();
  }

  void drop_empty_caches() noexcept {
    recent_ = nullptr;
    for (auto entry = caches_.begin(); entry != caches_.end();) {
      const bool stays = entry->second.is_kept || bytes_in(entry->second) != 0;
      entry = stays ? std::next(entry) : caches_.erase(entry);
    }
  }

  std::size_t largest_block() const noexcept {
    std::size_t largest = heap_.largest(idle_).first;
    for (const auto& [id, cache] : caches_)
      largest = std::max(largest, heap_.largest(cache.blocks).first);
    return largest;
  }

 private:
  static constexpr std::size_t first_sweep = 32;

  std::size_t bytes_in(const Cache& cache) const noexcept { return heap_.free_bytes(cache.blocks); }

  void disturb(Cache& cache) const noexcept {
    cache.undisturbed_frees = 0;
    if (cache.work && !per_stream_) cache.work->stop_skipping();
  }

  Cache* recent_ = nullptr;
  StreamId recent_id_ = 0;
  Heap& heap_;
  bool per_stream_;
  std::size_t sweep_at_ = first_sweep;
  std::unordered_map<StreamId, Cache> caches_;
  WaitingBlocks<Work> waiting_;
  FreeList idle_;
};

}  // namespace allocbench::detail
