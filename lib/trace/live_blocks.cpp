#include "live_blocks.hpp"

#include <chrono>
#include <utility>

namespace allocbench::trace_detail {
namespace {

/// Differs between loads, so that no file can hold pointers that always collide. The trace does
/// not depend on it.
std::uint64_t fresh_seed() {
  return static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
}

}  // namespace

LiveBlocks::LiveBlocks() : table_(64), seed_(fresh_seed()) {}

const LiveBlocks::Block* LiveBlocks::find(std::uint64_t pointer) const {
  const Block& block = table_[place(pointer)];
  return block.pointer == 0 ? nullptr : &block;
}

void LiveBlocks::insert(const Block& block) {
  if (++count_ > table_.size() / 4 * 3) {
    const auto old = std::exchange(table_, std::vector<Block>(table_.size() * 2));
    for (const Block& kept : old) {
      if (kept.pointer != 0) table_[place(kept.pointer)] = kept;
    }
  }
  table_[place(block.pointer)] = block;
}

void LiveBlocks::erase(std::uint64_t pointer) {
  // A search stops at an unused place, so blocks that were pushed past the hole move back into it.
  std::size_t hole = place(pointer);
  for (std::size_t at = wrap(hole + 1); table_[at].pointer != 0; at = wrap(at + 1)) {
    if (wrap(at - home(table_[at].pointer)) >= wrap(at - hole)) {
      table_[hole] = table_[at];
      hole = at;
    }
  }
  table_[hole] = {};
  --count_;
}

std::size_t LiveBlocks::home(std::uint64_t pointer) const {
  // SplitMix64's finalizer: aligned pointers differ in a few bits only.
  std::uint64_t hash = pointer + seed_;
  hash = (hash ^ (hash >> 30U)) * 0xbf58476d1ce4e5b9U;
  hash = (hash ^ (hash >> 27U)) * 0x94d049bb133111ebU;
  return wrap(hash ^ (hash >> 31U));
}

std::size_t LiveBlocks::place(std::uint64_t pointer) const {
  std::size_t at = home(pointer);
  while (table_[at].pointer != 0 && table_[at].pointer != pointer) at = wrap(at + 1);
  return at;
}

}  // namespace allocbench::trace_detail
