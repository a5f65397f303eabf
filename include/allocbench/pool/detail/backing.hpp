#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <allocbench/cuda/detail/context.hpp>
#include <allocbench/pool/detail/heap.hpp>
#include <allocbench/system/scope_exit.hpp>

namespace allocbench::detail {

/// Pools grow in multiples of this.
inline constexpr std::size_t page_bytes = std::size_t{2} << 20;

class RangeBacking;

/// Where a pool gets its memory. It comes in chunks, which are multiples of `page_bytes` and can
/// only be given back or mapped whole. Not thread-safe.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  /// Whether the next `bytes` acquired would start at `end`, and be usable as one with what is
  /// there.
  virtual bool extends(std::uintptr_t end, std::size_t bytes) const = 0;
  /// Returns zero if there is not that much memory. `chunk_bytes` is a wish.
  virtual std::uintptr_t acquire(std::size_t bytes, std::size_t chunk_bytes) = 0;
  /// The part of a span that is whole chunks: of many, the highest that make up about `most`.
  virtual AddressRange chunks_within(AddressRange span, std::size_t most) const = 0;
  /// Gives back what `chunks_within` named. If that may wait for the GPU, it is left to the
  /// function returned, which needs no lock.
  virtual std::function<void()> release(AddressRange chunks) = 0;

  /// Null unless chunks can be mapped at a second address.
  virtual RangeBacking* as_range() noexcept { return nullptr; }

  /// What the GPU has left, if that is known.
  std::function<std::optional<std::size_t>()> free_bytes = [] { return std::nullopt; };
  /// When this is gone, so is all that the pool holds. See Note [Device resets].
  ContextMark context;
};

/// Separate allocations that never merge: pinned memory, and GPUs that cannot map pages.
class SegmentBacking : public Backing {
 public:
  /// `allocate` returns null if there is not that much memory.
  SegmentBacking(std::function<void*(std::size_t)> allocate, std::function<void(void*)> free)
      : allocate_(std::move(allocate)), free_(std::move(free)) {}
  ~SegmentBacking() override {
    if (context.is_gone()) return;
    for (const auto& segment : segments_) free_(reinterpret_cast<void*>(segment.first));
  }

  bool extends(std::uintptr_t /*end*/, std::size_t /*bytes*/) const override { return false; }

  std::uintptr_t acquire(std::size_t bytes, std::size_t /*chunk_bytes*/) override {
    const auto address = reinterpret_cast<std::uintptr_t>(allocate_(bytes));
    if (address != 0) segments_[address] = bytes;
    return address;
  }

  AddressRange chunks_within(AddressRange span, std::size_t /*most*/) const override {
    const auto segment = segments_.find(span.address);
    return segment != segments_.end() && segment->second == span.size ? span : AddressRange{};
  }

  std::function<void()> release(AddressRange chunks) override {
    segments_.erase(chunks.address);
    return [this, address = chunks.address] { free_(reinterpret_cast<void*>(address)); };
  }

 private:
  std::function<void*(std::size_t)> allocate_;
  std::function<void(void*)> free_;
  std::map<std::uintptr_t, std::size_t> segments_;
};

/// One address range that grows at its end. This class places the chunks; by itself it puts no
/// memory behind them, which is all that a measurement of footprint needs.
class RangeBacking : public Backing {
 public:
  explicit RangeBacking(AddressRange range) : range_(range), next_alias_(range.end()) {}

  RangeBacking* as_range() noexcept override { return this; }

  bool extends(std::uintptr_t end, std::size_t bytes) const override {
    return end == mapped_end() && bytes <= range_.end() - end;
  }

  std::uintptr_t acquire(std::size_t bytes, std::size_t chunk_bytes) override {
    const AddressRange gap = gap_for(bytes);
    if (gap.size < bytes) return 0;
    AddressRange done{gap.address, 0};
    ScopeExit undo{[&, this] { remove(done); }};
    for (; done.size < bytes; done.size = std::min(bytes, done.size + chunk_bytes)) {
      if (!add({done.end(), std::min(bytes - done.size, chunk_bytes)})) return 0;
    }
    if (!allow_access(done)) return 0;
    undo.dismiss();
    return done.address;
  }

  AddressRange chunks_within(AddressRange span, std::size_t most) const override {
    const std::uintptr_t end = boundary_below(span.end());
    if (end <= span.address) return {};
    const std::uintptr_t start = std::max(boundary_above(span.address),
                                          boundary_below(end - std::min(most, end - span.address)));
    return {start, end - start};
  }

  std::function<void()> release(AddressRange chunks) override {
    remove(chunks);
    return nullptr;
  }

  /// The nearest edge of a chunk, for an address in one or at the end of one.
  std::uintptr_t boundary_below(std::uintptr_t address) const noexcept {
    const AddressRange chunk = chunk_from(address);
    return address == chunk.end() ? address : chunk.address;
  }
  std::uintptr_t boundary_above(std::uintptr_t address) const noexcept {
    const AddressRange chunk = chunk_from(address);
    return address == chunk.address ? address : chunk.end();
  }

  /// The end of the mapped part if `bytes` fit there, else the largest gap that trimming has left.
  AddressRange gap_for(std::size_t bytes) const noexcept {
    AddressRange best{mapped_end(), range_.end() - mapped_end()};
    if (bytes <= best.size) return best;
    std::uintptr_t start = range_.address;
    for (const auto& [address, chunk] : chunks_) {
      if (address - start > best.size) best = {start, address - start};
      start = address + chunk.size;
    }
    return best;
  }

  /// Maps runs of whole chunks once more, one after another, at new addresses. The result is empty
  /// if there is no memory for that.
  AddressRange alias(const std::vector<AddressRange>& runs) {
    AddressRange whole;
    for (const AddressRange run : runs) whole.size += run.size;
    whole.address = reserve(whole.size);
    if (whole.address == 0) return {};
    AddressRange done{whole.address, 0};
    ScopeExit undo{[&, this] {
      if (done.size != 0) unmap(done);
      unreserve(whole);
    }};
    for (const AddressRange run : runs) {
      for (auto at = chunks_.find(run.address); at != chunks_.end() && at->first < run.end();
           ++at) {
        if (!map({done.end(), at->second.size}, at->second.memory)) return {};
        done.size += at->second.size;
      }
    }
    if (!allow_access(whole)) return {};
    undo.dismiss();
    return whole;
  }

  void drop_alias(AddressRange alias) noexcept {
    unmap(alias);
    unreserve(alias);
  }

 protected:
  using Memory = unsigned long long;

  // The first four return nothing, false or zero if there is not that much memory.
  virtual std::optional<Memory> create(std::size_t /*bytes*/) { return Memory{}; }
  virtual bool map(AddressRange /*at*/, Memory /*memory*/) { return true; }
  virtual bool allow_access(AddressRange /*mappings*/) { return true; }
  virtual std::uintptr_t reserve(std::size_t bytes) {
    return std::exchange(next_alias_, next_alias_ + bytes);
  }
  virtual void destroy(Memory /*memory*/) noexcept {}
  virtual void unmap(AddressRange /*mappings*/) noexcept {}
  virtual void unreserve(AddressRange /*addresses*/) noexcept {}

  AddressRange range() const noexcept { return range_; }

  void remove(AddressRange span) noexcept {
    auto at = chunks_.lower_bound(span.address);
    for (; at != chunks_.end() && at->first < span.end(); at = chunks_.erase(at)) {
      unmap({at->first, at->second.size});
      destroy(at->second.memory);
    }
  }

 private:
  struct Chunk {
    std::size_t size;
    Memory memory;
  };

  bool add(AddressRange span) {
    const std::optional<Memory> memory = create(span.size);
    if (!memory) return false;
    ScopeExit undo{[&, this] {
      chunks_.erase(span.address);
      destroy(*memory);
    }};
    chunks_[span.address] = {span.size, *memory};
    if (!map(span, *memory)) return false;
    undo.dismiss();
    return true;
  }

  /// The last chunk that starts at or below the address.
  AddressRange chunk_from(std::uintptr_t address) const noexcept {
    const auto chunk = std::prev(chunks_.upper_bound(address));
    return {chunk->first, chunk->second.size};
  }

  std::uintptr_t mapped_end() const noexcept {
    return chunks_.empty() ? range_.address : chunk_from(range_.end()).end();
  }

  AddressRange range_;
  std::uintptr_t next_alias_;
  std::map<std::uintptr_t, Chunk> chunks_;
};

}  // namespace allocbench::detail
