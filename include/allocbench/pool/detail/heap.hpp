#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include <allocbench/pool/detail/live_table.hpp>

namespace allocbench::detail {

struct Span {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::uintptr_t end() const noexcept { return address + size; }
};

/// Splits and merges address ranges. It knows nothing of CUDA or of streams: each free block
/// belongs to a FreeList that the caller supplies, and merges only with that list's blocks.
///
/// The last block added is the top. While free it stays out of the bins and is used last, so a
/// workload lays itself out the same way however far the heap has grown.
class Heap {
 public:
  /// Adds memory. With `joins` set, and directly above the top, it can merge with the top.
  /// Call `prepare` first.
  void add(Span span, bool joins, FreeList& list) noexcept {
    Block* block = new_block(span);
    Block* old_top = top_;
    top_ = block;
    if (old_top != nullptr) {
      if (old_top->owner != nullptr) old_top->owner->insert(old_top);
      if (joins && old_top->end() == span.address) link(old_top, block);
    }
    release(block, list);
  }

  /// Makes sure that the next `add`, `carve` or `remove` need not allocate.
  void prepare() {
    live_.reserve_one();
    while (spare_count_ < 3) recycle(&storage_.emplace_back());
  }

  Block* find(FreeList& list, std::size_t size) const noexcept {
    if (Block* block = list.find(size)) return block;
    return top_size(list) >= size ? top_ : nullptr;
  }

  /// Turns the start of a free block into a live one. Call `prepare` first.
  Block* carve(Block* block, std::size_t size, std::size_t alignment) noexcept {
    FreeList& list = *block->owner;
    unlist(block);
    if (const std::size_t padding = (0 - block->address) & (alignment - 1); padding != 0) {
      Block* front = block;
      block = split(front, padding);
      enlist(front, list);
    }
    if (block->size > size) enlist(split(block, size), list);
    block->owner = nullptr;
    live_.insert(block);
    return block;
  }

  Block* find_live(std::uintptr_t address) noexcept { return live_.find(address); }
  /// Ends a block's life, or returns null if there is none. Pass it to `release` next.
  Block* take_live(std::uintptr_t address) noexcept { return live_.take(address); }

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

  /// Hands every block of one list to another.
  void move_all(FreeList& from, FreeList& to) noexcept {
    if (top_size(from) != 0) release(top_, to);
    while (Block* block = from.any_large()) {
      from.remove(block);
      release(block, to);
    }
  }

  /// Cuts `span` out of the free block that holds it, for good. Call `prepare` first.
  void remove(Block* block, Span span) noexcept {
    FreeList& list = *block->owner;
    unlist(block);
    if (span.address != block->address) {
      Block* front = block;
      block = split(front, span.address - front->address);
      enlist(front, list);
    }
    if (block->size > span.size) enlist(split(block, span.size), list);
    if (block->below != nullptr) block->below->above = nullptr;
    if (block->above != nullptr) block->above->below = nullptr;
    if (block == top_) {
      if (block->below != nullptr && block->below->owner != nullptr) unlist(block->below);
      top_ = block->below;
    }
    recycle(block);
  }

  std::vector<Block*> free_blocks(const FreeList& list) const {
    std::vector<Block*> blocks;
    list.for_each([&](Block* block) { blocks.push_back(block); });
    if (top_size(list) != 0) blocks.push_back(top_);
    return blocks;
  }

  /// The size of the top block if it is free and in this list, else zero.
  std::size_t top_size(const FreeList& list) const noexcept {
    return top_ != nullptr && top_->owner == &list ? top_->size : 0;
  }
  std::uintptr_t top_end() const noexcept { return top_ != nullptr ? top_->end() : 0; }
  std::size_t free_bytes(const FreeList& list) const noexcept {
    return list.bytes() + top_size(list);
  }
  std::size_t largest_free(const FreeList& list) const noexcept {
    const Block* block = list.largest();
    return std::max(top_size(list), block != nullptr ? block->size : 0);
  }
  std::size_t live_blocks() const noexcept { return live_.size(); }

 private:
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
    block->size += upper->size;
    link(block, upper->above);
    if (upper == top_) top_ = block;
    recycle(upper);
  }

  Block* new_block(Span span) noexcept {
    Block* block = spare_;
    spare_ = block->next;
    --spare_count_;
    *block = Block{span.address, span.size};
    return block;
  }
  void recycle(Block* block) noexcept {
    block->next = spare_;
    spare_ = block;
    ++spare_count_;
  }

  Block* top_ = nullptr;
  Block* spare_ = nullptr;
  std::size_t spare_count_ = 0;
  LiveTable live_;
  std::deque<Block> storage_;
};

}  // namespace allocbench::detail
