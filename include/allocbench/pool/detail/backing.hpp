#pragma once

#include <functional>
#include <map>
#include <utility>

#include <allocbench/pool/detail/heap.hpp>

namespace allocbench::detail {

/// Pools grow in multiples of this.
inline constexpr std::size_t page_bytes = std::size_t{2} << 20;

/// Where a pool gets its memory. Sizes are multiples of `page_bytes`.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  /// Whether the next `bytes` acquired would start at `end`, and be usable as one with what is
  /// there.
  virtual bool extends(std::uintptr_t end, std::size_t bytes) const = 0;
  /// Returns zero if there is not that much memory.
  virtual std::uintptr_t acquire(std::size_t bytes) = 0;
  /// Gives back the whole pieces inside an unused span, and returns the part that they covered.
  virtual Span release_within(Span unused) noexcept = 0;
};

/// Separate allocations that never merge: pinned memory, and GPUs that cannot map pages.
class SegmentBacking final : public Backing {
 public:
  /// `allocate` returns null if there is not that much memory.
  SegmentBacking(std::function<void*(std::size_t)> allocate, std::function<void(void*)> free)
      : allocate_(std::move(allocate)), free_(std::move(free)) {}
  ~SegmentBacking() override {
    for (const auto& segment : segments_) free_(reinterpret_cast<void*>(segment.first));
  }
  SegmentBacking(const SegmentBacking&) = delete;
  SegmentBacking& operator=(const SegmentBacking&) = delete;

  bool extends(std::uintptr_t /*end*/, std::size_t /*bytes*/) const override { return false; }

  std::uintptr_t acquire(std::size_t bytes) override {
    const auto address = reinterpret_cast<std::uintptr_t>(allocate_(bytes));
    if (address != 0) segments_[address] = bytes;
    return address;
  }

  Span release_within(Span unused) noexcept override {
    const auto segment = segments_.find(unused.address);
    if (segment == segments_.end() || segment->second != unused.size) return {};
    free_(reinterpret_cast<void*>(unused.address));
    segments_.erase(segment);
    return unused;
  }

 private:
  std::function<void*(std::size_t)> allocate_;
  std::function<void(void*)> free_;
  std::map<std::uintptr_t, std::size_t> segments_;
};

/// One address range that grows at its end. This class places the pieces; by itself it puts no
/// memory behind them, which is all that a measurement of footprint needs.
class RangeBacking : public Backing {
 public:
  explicit RangeBacking(Span range) : range_(range) {}

  bool extends(std::uintptr_t end, std::size_t bytes) const override {
    return end == mapped_end() && bytes <= range_.end() - end;
  }

  std::uintptr_t acquire(std::size_t bytes) override {
    const std::uintptr_t start = place(bytes);
    if (start == 0) return 0;
    std::size_t done = 0;
    try {
      while (done < bytes) {
        const Span piece{start + done, std::min(bytes - done, max_piece_bytes)};
        if (!map(piece)) break;
        pieces_[piece.address] = piece.size;
        done += piece.size;
      }
    } catch (...) {
      release_within({start, done});
      throw;
    }
    if (done == bytes) return start;
    release_within({start, done});
    return 0;
  }

  Span release_within(Span unused) noexcept override {
    auto piece = pieces_.lower_bound(unused.address);
    Span released{piece != pieces_.end() ? piece->first : 0, 0};
    while (piece != pieces_.end() && piece->first + piece->second <= unused.end()) {
      unmap({piece->first, piece->second});
      released.size += piece->second;
      piece = pieces_.erase(piece);
    }
    return released;
  }

 protected:
  /// Returns false if there is not that much memory.
  virtual bool map(Span /*piece*/) { return true; }
  virtual void unmap(Span /*piece*/) noexcept {}
  Span range() const noexcept { return range_; }

 private:
  /// A piece can only be given back whole, so one small live block must not hold gigabytes.
  static constexpr std::size_t max_piece_bytes = std::size_t{256} << 20;

  std::uintptr_t mapped_end() const noexcept {
    return pieces_.empty() ? range_.address : pieces_.rbegin()->first + pieces_.rbegin()->second;
  }

  /// The end of the mapped part, or else the first gap that trimming has left.
  std::uintptr_t place(std::size_t bytes) const noexcept {
    if (bytes <= range_.end() - mapped_end()) return mapped_end();
    std::uintptr_t start = range_.address;
    for (const auto& [address, size] : pieces_) {
      if (address - start >= bytes) return start;
      start = address + size;
    }
    return 0;
  }

  Span range_;
  std::map<std::uintptr_t, std::size_t> pieces_;
};

}  // namespace allocbench::detail
