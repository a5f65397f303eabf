#pragma once

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include <allocbench/pool/detail/waiting_blocks.hpp>

namespace allocbench::detail {

/// The addresses at which chunks are mapped a second time, for stitched blocks. An alias stays
/// mapped after its block is freed, since mapping is slow and the same chunks are often stitched
/// again. See Note [Stitching].
template <class Work>
class Aliases {
 public:
  struct Alias {
    AddressRange addresses;
    std::vector<Block*> loans{};  ///< What its block is made of; none while it is unused.
    WorkList<Work> work{};        ///< On its last block.
    std::uint64_t last_use = 0;
  };

  Alias* find(const std::vector<AddressRange>& runs) {
    const auto found = by_runs_.find(runs);
    return found != by_runs_.end() ? &found->second : nullptr;
  }

  Alias& add(const std::vector<AddressRange>& runs, AddressRange addresses) {
    Alias& alias = by_runs_.emplace(runs, Alias{addresses}).first->second;
    bytes_ += addresses.size;
    return alias;
  }

  void begin_use(Alias& alias, std::uintptr_t block, const std::vector<Block*>& loans) {
    ALLOCBENCH_INVARIANT(alias.loans.empty());
    by_block_[block] = &alias;
    alias.loans = loans;
    alias.work.clear();
    alias.last_use = ++uses_;
  }

  /// The loans of a stitched block, which is then no longer in use. Empty for any other block.
  std::vector<Block*> end_use(std::uintptr_t block, const WorkList<Work>& work) {
    const auto found = by_block_.find(block);
    if (found == by_block_.end()) return {};
    Alias& alias = *found->second;
    alias.work = work;
    by_block_.erase(found);
    return std::exchange(alias.loans, {});
  }

  bool is_full(std::size_t most_bytes) const noexcept {
    return bytes_ > most_bytes || by_runs_.size() > most_aliases;
  }

  /// Forgets the longest unused, of those whose work is done. The caller unmaps what is returned.
  std::vector<AddressRange> evict() {
    std::vector<AliasIterator> unused;
    for (auto entry = by_runs_.begin(); entry != by_runs_.end(); ++entry) {
      if (entry->second.loans.empty() && entry->second.work.can_be_asked()) unused.push_back(entry);
    }
    std::sort(unused.begin(), unused.end(), [](AliasIterator a, AliasIterator b) {
      return a->second.last_use < b->second.last_use;
    });
    // A failed query must not lose an alias that was already forgotten, so all come first.
    unused.resize(std::min(unused.size(), most_evictions));
    const auto is_busy = [](AliasIterator entry) { return !entry->second.work.poll(); };
    unused.erase(std::remove_if(unused.begin(), unused.end(), is_busy), unused.end());
    std::vector<AddressRange> evicted(unused.size());
    std::transform(unused.begin(), unused.end(), evicted.begin(),
                   [this](AliasIterator e) { return erase(e); });
    return evicted;
  }

  /// Forgets one alias that maps any of `chunks`; empty if there is none. With those chunks free
  /// and idle, its work is done too, because a block's loans are all freed together.
  std::vector<AddressRange> evict_one_of(AddressRange chunks) {
    const auto overlaps = [&](AddressRange run) {
      return run.address < chunks.end() && chunks.address < run.end();
    };
    for (auto entry = by_runs_.begin(); entry != by_runs_.end(); ++entry) {
      if (std::any_of(entry->first.begin(), entry->first.end(), overlaps)) return {erase(entry)};
    }
    return {};
  }

  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const auto& entry : by_runs_) visit(entry.second);
  }

 private:
  using AliasIterator = typename std::map<std::vector<AddressRange>, Alias>::iterator;
  static constexpr std::size_t most_aliases = 1024;
  static constexpr std::size_t most_evictions = 8;

  AddressRange erase(AliasIterator entry) noexcept {
    ALLOCBENCH_INVARIANT(entry->second.loans.empty());
    const AddressRange addresses = entry->second.addresses;
    bytes_ -= addresses.size;
    by_runs_.erase(entry);
    return addresses;
  }

  std::map<std::vector<AddressRange>, Alias> by_runs_;
  std::unordered_map<std::uintptr_t, Alias*> by_block_;
  std::size_t bytes_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace allocbench::detail
