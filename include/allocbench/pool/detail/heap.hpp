#pragma once

#include <algorithm>
#include <deque>

#include <allocbench/pool/detail/live_table.hpp>

namespace allocbench::detail {

struct AddressRange {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::uintptr_t end() const noexcept { return address + size; }
  bool operator<(const AddressRange& other) const noexcept {
    return address != other.address ? address < other.address : size < other.size;
  }
};

/// Splits and merges address ranges. It knows nothing of CUDA or of streams: each free block
/// belongs to a FreeList that the caller supplies, and merges only with that list's blocks.
///
/// The last block added is the top. While free it stays out of the bins and is used last, so a
/// workload lays itself out the same way however far the heap has grown.
class Heap {
 public:
  /// Adds memory. With `joins` set, and directly above the top, it can merge with the top.
  void add(AddressRange span, bool joins, FreeList& list) noexcept {
    Block* block = new_block(span);
    if (Block* old_top = std::exchange(top_, block)) {
      if (old_top->owner != nullptr) old_top->owner->insert(old_top);
      if (joins && old_top->end() == span.address) link(old_top, block);
    }
    release(block, list);
  }

  /// Call this before `add`, `isolate`, `remove` or `new_block`, so that they cannot fail.
  void prepare(std::size_t calls = 1) {
    if (spare_count_ < 2 * calls || live_.is_full()) allocate_for(calls);
  }

  Block* find(FreeList& list, std::size_t size) const noexcept {
    if (Block* block = list.find(size)) return block;
    return top_size(list) >= size ? top_ : nullptr;
  }

  /// The blocks in use. One that is taken out goes to `release` next.
  LiveTable& live() noexcept { return live_; }
  std::size_t live_blocks() const noexcept { return live_.size(); }

  /// A block that is in no list. One at addresses outside the heap goes to `recycle` at its end.
  Block* new_block(AddressRange span) noexcept {
    ALLOCBENCH_INVARIANT(spare_count_ != 0);
    Block* block = std::exchange(spare_, spare_->next);
    --spare_count_;
    *block = Block{};
    block->address = span.address;
    block->size = span.size;
    return block;
  }

  void release(Block* block, FreeList& list) noexcept {
    if (Block* below = block->below; below != nullptr && below->owner == &list) {
      unlist(below);
      absorb_above(below);
      block = below;
    }
    if (block->above != nullptr && block->above->owner == &list) {
      unlist(block->above);
      absorb_above(block);
    }
    enlist(block, list);
  }

  /// Empties a list. `take` must give each block another owner, or none.
  template <class Take>
  void take_all(FreeList& from, Take&& take) noexcept {
    if (top_size(from) != 0) take(top_);
    while (Block* block = from.any_large()) {
      from.remove(block);
      take(block);
    }
  }

  /// Hands every block of one list to another.
  void move_all(FreeList& from, FreeList& to) noexcept {
    if (&from != &to) take_all(from, [&, this](Block* block) { release(block, to); });
  }

  /// Makes `span` of a free block into a block that is neither free nor live.
  Block* isolate(Block* block, AddressRange span) noexcept {
    ALLOCBENCH_INVARIANT(block->owner && block->address <= span.address &&
                         span.end() <= block->end());
    FreeList& list = *block->owner;
    unlist(block);
    if (span.address != block->address) {
      Block* front = block;
      block = split(front, span.address - front->address);
      enlist(front, list);
    }
    if (block->size > span.size) enlist(split(block, span.size), list);
    block->owner = nullptr;
    return block;
  }

  /// Cuts `span` out of the free block that holds it, for good.
  void remove(Block* block, AddressRange span) noexcept {
    block = isolate(block, span);
    if (block->below != nullptr) block->below->above = nullptr;
    if (block->above != nullptr) block->above->below = nullptr;
    if (block == top_) {
      if (block->below != nullptr && block->below->owner != nullptr) unlist(block->below);
      top_ = block->below;
    }
    recycle(block);
  }

  /// Moves the blocks of about `least` or more that would merge with one of `to`'s.
  void move_neighbours(FreeList& from, FreeList& to, std::size_t least) noexcept {
    const auto borders = [&](const Block& block) {
      return (block.below && block.below->owner == &to) ||
             (block.above && block.above->owner == &to);
    };
    while (Block* block = find_if(from, least, borders)) {
      unlist(block);
      release(block, to);
    }
  }

  /// The first block to pass `test`, of the top and then those of about `least` or more, downwards.
  template <class Test>
  Block* find_if(const FreeList& list, std::size_t least, Test&& test) const {
    return top_size(list) != 0 && test(*top_) ? top_ : list.find_if(least, test);
  }

  /// The size of the top block if it is free and in this list, else zero.
  std::size_t top_size(const FreeList& list) const noexcept {
    return top_ != nullptr && top_->owner == &list ? top_->size : 0;
  }
  bool is_top(const Block& block) const noexcept { return &block == top_; }
  std::uintptr_t top_end() const noexcept { return top_ != nullptr ? top_->end() : 0; }
  std::size_t free_bytes(const FreeList& list) const noexcept {
    return list.bytes() + top_size(list);
  }
  /// The size and place of the list's largest block.
  std::pair<std::size_t, Block*> largest(const FreeList& list) const noexcept {
    Block* block = list.largest();
    const std::size_t size = block != nullptr ? block->size : 0;
    return top_size(list) > size ? std::pair{top_->size, top_} : std::pair{size, block};
  }

  void recycle(Block* block) noexcept {
    block->next = std::exchange(spare_, block);
    ++spare_count_;
  }

 private:
  [[gnu::noinline]] void allocate_for(std::size_t calls) {
    if (live_.is_full()) live_.grow();
    while (spare_count_ < 2 * calls) recycle(&storage_.emplace_back());
  }

  void enlist(Block* block, FreeList& list) noexcept {
    block->owner = &list;
    if (block != top_) list.insert(block);
  }
  void unlist(Block* block) noexcept {
    if (block != top_) block->owner->remove(block);
  }

  static void link(Block* lower, Block* upper) noexcept {
    lower->above = upper;
    if (upper != nullptr) upper->below = lower;
  }

  /// Shrinks an unlisted block to `size` and returns the rest.
  Block* split(Block* block, std::size_t size) noexcept {
    Block* rest = new_block({block->address + size, block->size - size});
    block->size = size;
    link(rest, block->above);
    link(block, rest);
    if (block == top_) top_ = rest;
    return rest;
  }

  void absorb_above(Block* block) noexcept {
    Block* upper = block->above;
    ALLOCBENCH_INVARIANT(upper->address == block->end());
    block->size += upper->size;
    link(block, upper->above);
    if (upper == top_) top_ = block;
    recycle(upper);
  }

  Block* top_ = nullptr;
  Block* spare_ = nullptr;
  std::size_t spare_count_ = 0;
  LiveTable live_;
  std::deque<Block> storage_;
};

}  // namespace allocbench::detail
