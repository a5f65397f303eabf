#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include <allocbench/pool/detail/aliases.hpp>
#include <allocbench/pool/detail/stitching.hpp>
#include <allocbench/pool/pool_options.hpp>
#include <allocbench/system/spin_lock.hpp>

namespace allocbench::detail {

/// The memory behind a heap: it grows, stitches and gives back.
///
/// The heap's lock is held on entry, and let go around the driver's slow calls, so that other
/// threads can reuse and free meanwhile. Those calls go one at a time, under the *driver lock*.
template <class Work>
class Reservation {
 public:
  using DriverLock = std::unique_lock<std::mutex>;

  Reservation(Heap& heap, SpinLock& lock, std::unique_ptr<Backing> backing,
              const PoolOptions& options)
      : heap_(heap),
        lock_(lock),
        backing_(std::move(backing)),
        range_(backing_->as_range()),
        compact_(options.compact) {
    set_limit(options.limit_bytes);
  }
  ~Reservation() {
    aliases_.for_each([this](const auto& alias) { range_->drop_alias(alias.addresses); });
  }

  std::size_t bytes() const noexcept { return stats_.reserved_bytes; }
  std::size_t limit() const noexcept { return limit_; }
  void set_limit(std::size_t bytes) noexcept {
    limit_ = round_up(std::min(bytes, FreeList::size_limit / 2), page_bytes);
  }
  const PoolStats& stats() const noexcept { return stats_; }
  void reset_peak() noexcept { stats_.peak_reserved_bytes = bytes(); }
  bool is_lost() const noexcept { return backing_->context.is_gone(); }
  bool can_stitch() const noexcept { return range_ != nullptr; }
  std::optional<std::size_t> free_on_gpu() const { return backing_->free_bytes(); }
  Aliases<Work>& aliases() noexcept { return aliases_; }
  bool has_room_for_aliases() const noexcept {
    return !aliases_.is_full(aliases_for_each_byte * bytes());
  }

  /// Whether the GPU has room for the pool to reach this size.
  bool could_hold(std::size_t total) const {
    return total <= bytes() || total - bytes() <= free_on_gpu().value_or(total);
  }

  /// Returns false if it had to let go of the heap's lock.
  bool lock_driver(DriverLock& driver) {
    if (driver.owns_lock()) return true;
    const DriverLock queued{next_for_driver_, std::try_to_lock};
    if (queued.owns_lock()) driver = DriverLock{driver_, std::try_to_lock};
    if (driver.owns_lock()) return true;
    // Holding the first mutex while waiting keeps a long trim from taking the second every time.
    const Unlocked unlocked{lock_};
    const DriverLock waiting = queued.owns_lock() ? DriverLock{} : DriverLock{next_for_driver_};
    driver = DriverLock{driver_};
    return false;
  }

  /// Gives back the whole chunks in a list of idle blocks, a little at a time.
  void release(FreeList& idle) {
    for (std::size_t left = heap_.free_bytes(idle); left != 0;) {
      DriverLock driver;
      lock_driver(driver);
      AddressRange chunks;
      Block* block = heap_.find_if(idle, page_bytes, [&](const Block& free) {
        chunks = backing_->chunks_within({free.address, free.size}, released_at_once);
        return chunks.size != 0;
      });
      if (block == nullptr) return;
      if (unmap(aliases_.evict_one_of(chunks))) continue;
      heap_.prepare();
      heap_.remove(block, chunks);
      stats_.reserved_bytes -= chunks.size;
      left -= std::min(left, chunks.size);
      const Unlocked unlocked{lock_};
      const std::function<void()> rest = backing_->release(chunks);
      driver.unlock();
      if (rest) rest();
    }
  }

  // The rest need the driver lock.

  /// How much more memory gives `list` a block of `size`.
  std::size_t growth_for(const FreeList& list, std::size_t size) const {
    const std::size_t joined = round_up(size - std::min(size, heap_.top_size(list)), page_bytes);
    return backing_->extends(heap_.top_end(), joined) ? joined : round_up(size, page_bytes);
  }

  /// As much of `wanted` as there are addresses for in one place.
  std::size_t placeable(std::size_t wanted) const {
    return std::min(round_up(wanted, page_bytes), range_->gap_for(wanted).size);
  }

  /// Adds memory to `list()`, or returns false.
  template <class List>
  bool grow(std::size_t more, List&& list) {
    if (more == 0 || bytes() + more > limit_) return false;
    const bool joins = backing_->extends(heap_.top_end(), more);
    const std::size_t chunk = chunk_bytes(bytes() + more);
    // Taking all that the GPU has, only to fail, would fail other programs too.
    const auto acquire = [&, this] {
      return more <= unchecked_growth || more <= free_on_gpu().value_or(more)
                 ? backing_->acquire(more, chunk)
                 : 0;
    };
    const AddressRange span{unlocked(acquire), more};
    if (span.address == 0) return false;
    ScopeExit undo{[&, this] {
      const Unlocked unlocked{lock_};
      if (const std::function<void()> rest = backing_->release(span)) rest();
    }};
    FreeList& to = list();
    heap_.prepare();
    undo.dismiss();
    heap_.add(span, joins, to);
    stats_.reserved_bytes += more;
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, bytes());
    return true;
  }

  StitchPlan plan(const FreeList& own, const FreeList& idle, std::size_t size,
                  std::size_t alignment) const {
    std::vector<Block*> blocks;
    for (const FreeList* list : {&own, &idle}) {
      heap_.find_if(*list, std::min(size, page_bytes) / 8, [&](Block& block) {
        blocks.push_back(&block);
        return false;
      });
    }
    return StitchPlanner{*range_, blocks}.plan(size, alignment);
  }

  /// Returns false, having kept the heap's lock, if there is nothing to unmap.
  bool unmap(const std::vector<AddressRange>& evicted) {
    if (evicted.empty()) return false;
    const Unlocked unlocked{lock_};
    for (const AddressRange alias : evicted) range_->drop_alias(alias);
    return true;
  }

  /// Carries out a plan, and returns a block that is ready to be made live. If that fails, the
  /// loans go to `list()`, and the result is null or an exception.
  template <class List>
  Block* stitch(const StitchPlan& plan, List&& list) {
    std::vector<Block*> loans;
    loans.reserve(plan.loans.size());
    heap_.prepare(plan.loans.size());
    std::size_t size = 0;
    for (const auto& loan : plan.loans) {
      loans.push_back(heap_.isolate(loan.block, loan.span));
      size += loan.span.size;
    }
    ScopeExit undo{[&] {
      warn_if_throws("undoing a stitch", [&] {
        FreeList& to = list();
        for (Block* loan : loans) heap_.release(loan, to);
      });
    }};
    auto* alias = aliases_.find(plan.runs);
    if (alias == nullptr) {
      const AddressRange addresses = unlocked([&, this] { return range_->alias(plan.runs); });
      if (addresses.size == 0) return nullptr;
      stats_.remapped_bytes += addresses.size;
      alias = &aliases_.add(plan.runs, addresses);
    }
    const AddressRange span{alias->addresses.address + plan.offset, size};
    heap_.prepare();
    aliases_.begin_use(*alias, span.address, loans);
    undo.dismiss();
    ++stats_.stitched_blocks;
    return heap_.new_block(span);
  }

 private:
  static constexpr std::size_t released_at_once = std::size_t{64} << 20;
  /// Asking the GPU what it has left takes as long as mapping a chunk.
  static constexpr std::size_t unchecked_growth = std::size_t{256} << 20;
  /// Aliases cost addresses and page tables, and each must be unmapped in the end.
  static constexpr std::size_t aliases_for_each_byte = 8;

  template <class Call>
  auto unlocked(Call&& call) {
    const Unlocked scope{lock_};
    return call();
  }

  /// Each chunk costs the driver the same time whatever its size, but a live block keeps its whole
  /// chunk from being stitched or given back. So they follow the size at which that will matter.
  std::size_t chunk_bytes(std::size_t total) const noexcept {
    const std::size_t loose = std::clamp(total / 8, 4 * page_bytes, 64 * page_bytes);
    const std::size_t most =
        compact_ ? std::min(total / 128, 16 * page_bytes) : std::min(loose, limit_ / 512);
    std::size_t chunk = page_bytes;
    while (2 * chunk <= most) chunk *= 2;
    return chunk;
  }

  Heap& heap_;
  SpinLock& lock_;
  std::mutex next_for_driver_;
  std::mutex driver_;
  std::unique_ptr<Backing> backing_;
  RangeBacking* range_;
  Aliases<Work> aliases_;
  std::size_t limit_ = 0;
  bool compact_;
  PoolStats stats_;
};

}  // namespace allocbench::detail
