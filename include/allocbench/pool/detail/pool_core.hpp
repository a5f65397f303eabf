#pragma once

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/pool/detail/free_memory.hpp>
#include <allocbench/pool/detail/reservation.hpp>

// Note [Device resets]
//
// cudaDeviceReset ends the streams and events that a pool holds, and any memory from cudaMalloc or
// cudaHostAlloc. A pool that finds its context gone touches none of them, and starts again empty.
// Every stream after a reset has a new id, so a Pool need only look when it has no cache that fits.

// Note [Taking turns]
//
// Streams that each cut blocks from their own caches scatter the free memory, differently every
// time, and a compact pool then pays for stitch after stitch. One heap for all of them would not.
// So a stream that allocates after another has done so begins a *turn*: it first takes all that the
// finished streams hold. That costs a CUDA call, so turns are paid for by the stitches they save:
// each new alias earns some, and when they are spent the caches are left alone again.

namespace allocbench::detail {

/// A pool's policy: which free memory serves a request, and when to grow, stitch or wait. It makes
/// no CUDA call itself.
///
/// Hold `lock()` for every call. `refill`, `drain` and `trim` let go of it while they wait for the
/// GPU or the driver, so a Cache does not last across them.
template <class Work>
class PoolCore {
 public:
  using Cache = StreamCache<Work>;
  using Works = WorkList<Work>;
  using WaitForGpu = std::function<void()>;

  /// The stream, graph or host that asks for memory.
  struct Requester {
    StreamId id = 0;
    WaitForGpu wait_for_gpu;
    /// Makes a stream wait for some work, and says whether it could. Empty for the others.
    std::function<bool(Work&)> order{};
    /// Makes a stream's cache cover all that the stream has queued. It does not throw.
    std::function<void(Cache&)> cover = [](Cache& /*cache*/) {};
    std::shared_ptr<Work> graph{};
    StreamId id_outside_capture = Work::unknown_stream;
  };

  PoolCore(const char* name, std::unique_ptr<Backing> backing, const PoolOptions& options)
      : memory_(heap_, options.per_stream),
        reservation_(heap_, lock_, std::move(backing), options),
        name_(name),
        options_(options) {}

  bool is_lost() const noexcept { return reservation_.is_lost(); }
  /// Forgets every block, live or free, and keeps only the limit. See Note [Device resets].
  void restart(std::unique_ptr<Backing> backing) noexcept {
    options_.limit_bytes = reservation_.limit();
    remake(reservation_, heap_, lock_, std::move(backing), options_);
    remake(memory_, heap_, options_.per_stream);
    remake(heap_);
    live_bytes_ = peak_live_bytes_ = 0;
  }

  SpinLock& lock() noexcept { return lock_; }
  FreeMemory<Work>& memory() noexcept { return memory_; }
  Cache& cache_of(StreamId id, std::shared_ptr<Work> graph = nullptr) {
    Cache& cache = memory_.cache_of(id);
    cache.is_graph = graph != nullptr;
    if (cache.is_graph) cache.work = std::move(graph);
    return cache;
  }

  /// Serves a request from the stream's cache or idle memory, or returns null.
  void* reuse(Cache& own, std::size_t bytes, std::size_t alignment) {
    return begins_turn(own) ? nullptr : cut_what_fits(own, bytes, alignment);
  }

  /// Serves any request, or throws OutOfMemory. Each step that lets go of the lock starts the
  /// search again, since other threads may have changed anything.
  void* refill(const Requester& requester, std::size_t bytes, std::size_t alignment) {
    Search search{requester, bytes, alignment, padded(bytes, alignment)};
    while (is_within_limit(search.size)) {
      Cache& own = cache_of(search);
      if (Block* block = find_free(search, own)) return cut(own, block, bytes, alignment);
      if (wait_rather_than_grow(search, own)) continue;
      if (!reservation_.lock_driver(search.driver)) continue;
      if (grow_rather_than_stitch(search, own)) continue;
      if (!reservation_.could_hold(live_bytes_ + search.size)) break;
      const StitchPlan plan = plan_stitch(search, own);
      if (plan.missing == 0 && make_room_for_alias(search, plan)) continue;
      if (plan.missing == 0) return stitch(search, plan);
      if (!grow(search, plan.missing) && !wait(search)) break;
    }
    // Another thread may have freed something while the last attempt to grow failed.
    if (void* pointer = cut_what_fits(cache_of(search), bytes, alignment)) return pointer;
    throw exhausted(bytes);
  }

  /// Frees into a cache whose work covers the block. Returns false, having done nothing, for a
  /// special block or a wrong pointer.
  bool try_free(Cache& cache, void* pointer) noexcept {
    Block* block = heap_.live().take_unless_special(address_of(pointer));
    if (block == nullptr) return false;
    handed_over_ |= block->source != &cache.blocks;
    live_bytes_ -= block->requested;
    heap_.release(block, cache.blocks);
    return true;
  }

  void free(Cache& cache, void* pointer) {
    if (try_free(cache, pointer) || !check_live(pointer)) return;
    end_life(pointer, cache.work ? Works{cache.work} : Works{},
             [&, this](Block* block) { heap_.release(block, cache.blocks); });
  }

  /// Frees a block that nobody may reuse until all of `work` is done.
  void free_after(const Works& work, void* pointer) {
    if (check_live(pointer)) end_life(pointer, work, memory_.waiting().open(work));
  }

  /// Makes `try_free` refuse a live block. Returns false if there is none.
  bool make_special(void* pointer) noexcept {
    Block* block = heap_.live().find(address_of(pointer));
    if (block != nullptr) block->source = nullptr;
    return block != nullptr;
  }

  /// Waits until all that is free now is idle, but for what a graph holds.
  void drain(const WaitForGpu& wait_for_gpu) {
    Works work = memory_.seal_all();
    reservation_.aliases().for_each([&](const auto& alias) {
      if (!alias.work.is_held_by_graph()) work.add(alias.work);
    });
    await(work, wait_for_gpu);
  }

  void trim(const WaitForGpu& wait_for_gpu) {
    drain(wait_for_gpu);
    memory_.drop_empty_caches();
    reservation_.release(memory_.idle());
  }

  void set_limit(std::size_t bytes) noexcept { reservation_.set_limit(bytes); }
  bool can_stitch() const noexcept { return reservation_.can_stitch(); }
  std::size_t reserved_bytes() const noexcept { return reservation_.bytes(); }
  bool is_all_idle() noexcept { return heap_.free_bytes(memory_.idle()) == reservation_.bytes(); }

  PoolStats stats() const noexcept {
    PoolStats stats = reservation_.stats();
    stats.live_bytes = live_bytes_;
    stats.live_blocks = heap_.live_blocks();
    stats.peak_live_bytes = peak_live_bytes_;
    stats.largest_free_block = memory_.largest_block();
    stats.invalid_frees = invalid_frees_;
    return stats;
  }

  void reset_peaks() noexcept {
    peak_live_bytes_ = live_bytes_;
    reservation_.reset_peak();
  }

 private:
  enum class Shortage { none, to_stay_compact, real };

  /// One request, and how far the search for its memory has come.
  struct Search {
    const Requester& from;
    std::size_t bytes;
    std::size_t alignment;
    std::size_t size;  ///< Enough at any address.
    Shortage shortage = Shortage::none;
    unsigned waits = 0;
    unsigned drains = 0;
    typename Reservation<Work>::DriverLock driver{};
  };

  /// Other threads can take what each wait brings, so a request gives up after this many.
  static constexpr unsigned most_waits = 64;
  static constexpr unsigned most_drains = 16;
  static constexpr std::size_t turns_for_alias = 1024;
  static constexpr std::size_t small_bytes = std::size_t{256} << 10;
  static constexpr std::size_t cluster_bytes = std::size_t{1} << 20;

  template <class Part, class... Arguments>
  static void remake(Part& part, Arguments&&... arguments) {
    std::destroy_at(&part);
    new (&part) Part(std::forward<Arguments>(arguments)...);
  }

  static std::uintptr_t address_of(void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
  }
  static std::size_t padded(std::size_t bytes, std::size_t alignment) noexcept {
    return round_up(bytes, granule) + (alignment > granule ? alignment - granule : 0);
  }
  bool is_within_limit(std::size_t size) const noexcept {
    return live_bytes_ + size <= reservation_.limit();
  }
  Cache& cache_of(const Search& search) { return cache_of(search.from.id, search.from.graph); }

  void* cut_what_fits(Cache& own, std::size_t bytes, std::size_t alignment) {
    const std::size_t size = padded(bytes, alignment);
    Block* block = is_within_limit(size) ? memory_.find(own, size) : nullptr;
    return block != nullptr ? cut(own, block, bytes, alignment) : nullptr;
  }

  /// See Note [Taking turns].
  bool begins_turn(const Cache& own) const noexcept { return turns_ != 0 && last_turn_ != &own; }
  void begin_turn(const Search& search, Cache& own) {
    // Moving the free blocks takes time too, and there may be one for each live block.
    turns_ -= std::min(turns_, 1 + (heap_.live_blocks() / 128));
    last_turn_ = &own;
    memory_.collect_caches(&own);
    memory_.merge_idle(own, search.size);
  }

  /// Free memory, from the nearest to the furthest. Waiting for a busy stream ties two streams
  /// together, so that is for when growing is no choice.
  Block* find_free(const Search& search, Cache& own) {
    const bool is_short = search.shortage != Shortage::none;
    const auto fit = [&, this] { return memory_.find(own, search.size); };
    const auto merged_fit = [&, this] {
      if (fit() == nullptr) memory_.merge_idle(own, search.size);
      return fit();
    };
    take_waiting(search, own);
    if (begins_turn(own)) begin_turn(search, own);
    if (Block* block = fit()) return block;
    if (handed_over_) {
      // Memory that drains to streams which only free would use up any slack, again and again.
      memory_.collect_caches(&own);
      const std::size_t grown = reservation_.bytes() + round_up(search.size, page_bytes);
      if (merged_fit() == nullptr && grown > peak_and_a_part(search, 4))
        take_from_busy(search, own, [] { return false; });
      handed_over_ = memory_.held_beside(&own).caches != 0;
      if (Block* block = fit()) return block;
    }
    if (is_short || memory_.held_beside(&own).bytes > options_.stream_slack_bytes) {
      if (!memory_.borrow(own, search.size, std::max(search.size, page_bytes)) || fit() == nullptr)
        memory_.collect_caches(&own);
    }
    if (Block* block = merged_fit()) return block;
    if (is_short || others_hold_too_much(own)) take_from_busy(search, own, fit);
    if (Block* block = fit(); block != nullptr || !is_short) return block;
    // `find` looks at only a few blocks of the request's own bin.
    for (FreeList* list : {&own.blocks, &memory_.idle()}) {
      if (const auto [size, block] = heap_.largest(*list); size >= search.size) return block;
    }
    return nullptr;
  }

  /// Takes the waiting blocks whose work is done, but for the requester's own.
  void take_waiting(const Search& search, Cache& own) {
    memory_.collect_waiting();
    if (!search.from.order) return;
    memory_.waiting().release_if(own.blocks, [&](const Works& work) {
      const auto is_own = [&](Work& one) { return one.stream() == search.from.id; };
      if (work.all(std::not_fn(is_own))) return false;
      if (!work.all([&](Work& one) { return is_own(one) || one.is_done(); })) return false;
      search.from.cover(own);
      return true;
    });
  }

  template <class Enough>
  void take_from_busy(const Search& search, Cache& own, Enough&& enough) {
    const auto order = [&](Work& work) {
      if (!search.from.order(work)) return false;
      search.from.cover(own);
      return true;
    };
    if (search.from.order) memory_.take_from_busy(own, order, enough);
  }

  bool wait_rather_than_grow(Search& search, const Cache& own) {
    // A graph may be launched on any stream, so only the host can order it after its stream's past.
    Cache* past = memory_.find_cache(search.from.id_outside_capture);
    if (past != nullptr && past->work && past->work->is_sealed() && !past->work->is_untracked() &&
        heap_.find(past->blocks, search.size) != nullptr) {
      return await(search, memory_.seal(*past));
    }
    return search.shortage == Shortage::none && others_hold_too_much(own) && wait(search);
  }

  /// A stitch takes as long as thousands of allocations, so it must save some memory that matters.
  bool grow_rather_than_stitch(Search& search, const Cache& own) {
    if (search.shortage == Shortage::real) return false;
    if (search.shortage == Shortage::to_stay_compact)
      return search.size < peak_live_bytes_ / 512 && grow(search, growth_for(search));
    if (!options_.compact || reservation_.bytes() + growth_for(search) <= compact_size(search, own))
      return grow(search, growth_for(search));
    search.shortage = Shortage::to_stay_compact;
    return true;
  }

  /// If there is no plan, `missing` is the least growth that may help.
  StitchPlan plan_stitch(const Search& search, const Cache& own) {
    const std::size_t growth = std::max(growth_for(search), page_bytes);
    if (!reservation_.can_stitch()) return {growth};
    StitchPlan plan = reservation_.plan(own.blocks, memory_.idle(), round_up(search.bytes, granule),
                                        search.alignment);
    if (plan.missing != 0)
      plan.missing = std::clamp(reservation_.placeable(plan.missing), page_bytes, growth);
    return plan;
  }

  bool needs_new_alias(const StitchPlan& plan) {
    return plan.loans.size() > 1 && reservation_.aliases().find(plan.runs) == nullptr;
  }

  /// Keeps the aliases bounded, by unmapping, by growing, or at worst by waiting.
  bool make_room_for_alias(Search& search, const StitchPlan& plan) {
    if (!needs_new_alias(plan) || reservation_.has_room_for_aliases()) return false;
    if (reservation_.unmap(reservation_.aliases().evict())) return true;
    if (search.shortage == Shortage::real) return search.drains == 0 && drain(search);
    return grow(search, growth_for(search));
  }

  /// How much growth would serve the request by itself.
  std::size_t growth_for(const Search& search) {
    return reservation_.growth_for(memory_.inlet(cache_of(search)), search.size);
  }

  /// False only if memory was already known to be short, and still is.
  bool grow(Search& search, std::size_t bytes) {
    const auto inlet = [&, this]() -> FreeList& { return memory_.inlet(cache_of(search)); };
    if (reservation_.grow(bytes, inlet)) return true;
    if (search.shortage == Shortage::real) return false;
    search.shortage = Shortage::real;
    search.drains = 0;
    return true;
  }

  /// Waits for some memory that the requester could not take. False if there is none to wait for.
  bool wait(Search& search) {
    const Works oldest = ++search.waits <= most_waits ? memory_.oldest_work() : Works{};
    if (!oldest.empty()) return await(search, oldest);
    const auto held = memory_.held_beside(&cache_of(search));
    const bool may_help = search.drains == 0 || held.bytes + held.kept_bytes != 0;
    return may_help && search.drains < most_drains && drain(search);
  }

  bool drain(Search& search) {
    ++search.drains;
    search.driver = {};
    // Small segments cannot be stitched, so they go back, to make room for one that fits.
    const bool is_stuck = search.shortage == Shortage::real && !reservation_.can_stitch();
    is_stuck ? trim(search.from.wait_for_gpu) : drain(search.from.wait_for_gpu);
    return true;
  }

  bool await(Search& search, const Works& work) {
    search.driver = {};
    await(work, search.from.wait_for_gpu);
    return true;
  }

  /// None of `work` may be a live graph's.
  void await(const Works& work, const WaitForGpu& wait_for_gpu) {
    work.seal();
    const bool is_tracked = work.can_be_asked();
    std::vector<Work> copies;  // Another thread may finish the originals meanwhile.
    for (const auto& one : work) copies.push_back(*one);
    {
      const Unlocked unlocked{lock_};
      if (!is_tracked) wait_for_gpu();
      for (const Work& copy : copies) copy.wait();
    }
    for (const auto& one : work) one->finish();
    memory_.collect_waiting();
  }

  /// The live peak, with the request and one part in `parts` more.
  std::size_t peak_and_a_part(const Search& search, std::size_t parts) const noexcept {
    const std::size_t peak = std::max(peak_live_bytes_, live_bytes_ + search.size);
    return peak + (peak / parts);
  }

  /// How large a compact pool gets before it stitches. Each other stream may keep a little besides,
  /// or they would trade it for ever.
  std::size_t compact_size(const Search& search, const Cache& own) const {
    return peak_and_a_part(search, 100) +
           std::min(options_.stream_slack_bytes, memory_.held_beside(&own).caches * 2 * page_bytes);
  }

  bool others_hold_too_much(const Cache& own) const {
    const std::size_t held = memory_.held_beside(&own).bytes;
    return held - std::min(held, options_.stream_slack_bytes) > 2 * peak_live_bytes_;
  }

  /// A small block between large ones would outlive them and keep a whole chunk. So one that is
  /// cut from a large block leaves a hole below it, where best fit puts the small blocks to come.
  bool starts_cluster(const Block& from, std::size_t size, std::size_t alignment) const noexcept {
    return (from.size >= 8 * cluster_bytes || heap_.is_top(from)) && size <= small_bytes &&
           alignment <= granule && from.below != nullptr && from.below->size > small_bytes;
  }

  void* cut(Cache& own, Block* block, std::size_t bytes, std::size_t alignment) {
    heap_.prepare();
    const std::size_t size = round_up(bytes, granule);
    const std::uintptr_t start = starts_cluster(*block, size, alignment)
                                     ? block->address + std::min(block->size, cluster_bytes) - size
                                     : round_up(block->address, alignment);
    return begin_life(heap_.isolate(block, {start, size}), bytes, &own.blocks);
  }

  void* stitch(const Search& search, const StitchPlan& plan) {
    // The padding for alignment has made a block seem too small.
    if (plan.loans.size() == 1)
      return cut(cache_of(search), plan.loans[0].block, search.bytes, search.alignment);
    // An alias can be unmapped only if the work on it can be asked about.
    const auto covered = [&, this]() -> FreeList& {
      Cache& own = cache_of(search);
      search.from.cover(own);
      return own.blocks;
    };
    covered();
    if (options_.compact && !options_.per_stream && needs_new_alias(plan))
      turns_ += turns_for_alias;
    Block* block = reservation_.stitch(plan, covered);
    if (block == nullptr) throw exhausted(search.bytes);
    return begin_life(block, search.bytes, nullptr);
  }

  void* begin_life(Block* block, std::size_t bytes, const FreeList* source) noexcept {
    heap_.live().insert(block);
    block->source = source;
    block->requested = bytes;
    live_bytes_ += bytes;
    peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
    ALLOCBENCH_INVARIANT(bytes <= block->size && live_bytes_ <= reservation_.bytes());
    return reinterpret_cast<void*>(block->address);
  }

  /// Passes a live block, or what it was stitched from, to `put`.
  template <class Put>
  void end_life(void* pointer, const Works& work, Put&& put) {
    const std::vector<Block*> loans = reservation_.aliases().end_use(address_of(pointer), work);
    Block* block = heap_.live().take(address_of(pointer));
    live_bytes_ -= block->requested;
    if (loans.empty()) return put(block);
    heap_.recycle(block);
    for (Block* loan : loans) put(loan);
  }

  bool check_live(void* pointer) noexcept {
    if (heap_.live().find(address_of(pointer)) != nullptr) return true;
    ++invalid_frees_;
    std::fprintf(stderr,
                 "allocbench: %s: ignored the free of %p, which is not in use: a double free, or "
                 "another allocator's pointer\n",
                 name_, pointer);
    return false;
  }

  OutOfMemory exhausted(std::size_t bytes) const {
    const auto on_gpu = reservation_.free_on_gpu();
    return OutOfMemory(std::string{name_} + ": out of memory: asked for " + describe_bytes(bytes) +
                       "; live " + describe_bytes(live_bytes_) + ", reserved " +
                       describe_bytes(reservation_.bytes()) + ", largest free block " +
                       describe_bytes(memory_.largest_block()) + ", limit " +
                       describe_bytes(reservation_.limit()) +
                       (on_gpu ? ", free on the GPU " + describe_bytes(*on_gpu) : "") +
                       "; release memory or ask for less");
  }

  SpinLock lock_;
  bool handed_over_ = false;  ///< A block was freed on another stream than it was allocated on.
  std::size_t turns_ = 0;
  const Cache* last_turn_ = nullptr;  ///< Only compared: the cache may be gone.
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
  Heap heap_;
  FreeMemory<Work> memory_;
  Reservation<Work> reservation_;
  const char* name_;
  PoolOptions options_;
  std::size_t invalid_frees_ = 0;
};

}  // namespace allocbench::detail
