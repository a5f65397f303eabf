#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include <allocbench/cuda/stream.hpp>
#include <allocbench/pool/detail/heap.hpp>

namespace allocbench::detail {

/// Freed blocks that nobody may reuse until some work is done. Blocks that wait for the same work
/// form a batch, and batches that wait for the same streams form a queue. A stream finishes its
/// work in order, so only the front of a queue need be asked.
template <class Work>
class Parked {
 public:
  using Works = std::vector<std::shared_ptr<Work>>;

  struct Batch {
    Works work;
    std::uint64_t serial;
    Block* blocks = nullptr;
  };
  struct Queue {
    std::deque<Batch> batches;
    std::size_t bytes = 0;
  };

  explicit Parked(Heap& heap) : heap_(heap) {}

  /// Returns a function that adds a block, and cannot fail. Call it at least once, and at once.
  auto open(Works work) {
    std::sort(work.begin(), work.end(), [](const auto& a, const auto& b) {
      return std::pair{a->stream(), a.get()} < std::pair{b->stream(), b.get()};
    });
    work.erase(std::unique(work.begin(), work.end()), work.end());
    std::vector<StreamId> streams;
    streams.reserve(work.size());
    for (const auto& one : work) streams.push_back(one->stream());
    Queue& queue = queues_[streams];
    if (queue.batches.empty() || queue.batches.back().work != work) {
      queue.batches.push_back({std::move(work), ++serial_});
      ++batches_;
    }
    return [&queue](Block* block) noexcept {
      block->owner = nullptr;
      block->next = std::exchange(queue.batches.back().blocks, block);
      queue.bytes += block->size;
    };
  }

  /// Frees into `list` the batches at the front of each queue for which `ready(work)` holds.
  template <class Ready>
  void release_if(FreeList& list, Ready&& ready) {
    for (auto entry = queues_.begin(); entry != queues_.end();) {
      Queue& queue = entry->second;
      while (!queue.batches.empty() && ready(queue.batches.front().work)) pop(queue, list);
      entry = queue.batches.empty() ? queues_.erase(entry) : std::next(entry);
    }
  }

  bool waits_only_for(StreamId stream) const { return !empty() && queues_.count({stream}) != 0; }
  /// Frees the blocks that wait for that stream alone.
  void release_of(StreamId stream, FreeList& list) {
    const auto entry = queues_.find({stream});
    while (!entry->second.batches.empty()) pop(entry->second, list);
    queues_.erase(entry);
  }

  template <class Visit>
  void for_each_queue(Visit&& visit) const {
    for (const auto& entry : queues_) {
      if (!entry.second.batches.empty()) visit(entry.second);
    }
  }

  bool empty() const noexcept { return batches_ == 0; }
  std::size_t batches() const noexcept { return batches_; }

 private:
  void pop(Queue& queue, FreeList& list) noexcept {
    for (Block* block = queue.batches.front().blocks; block != nullptr;) {
      queue.bytes -= block->size;
      heap_.release(std::exchange(block, block->next), list);
    }
    queue.batches.pop_front();
    --batches_;
  }

  Heap& heap_;
  std::map<std::vector<StreamId>, Queue> queues_;
  std::size_t batches_ = 0;
  std::uint64_t serial_ = 0;
};

}  // namespace allocbench::detail
