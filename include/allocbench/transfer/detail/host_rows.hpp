#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>

#include <allocbench/transfer/detail/conversion.hpp>
#include <allocbench/transfer/detail/pinned_check.hpp>

namespace allocbench::detail {

/// An outermost axis whose places in host memory come from a list.
struct RowIndex {
  const std::int64_t* places = nullptr;  ///< Null: there is no such axis.
  std::int64_t count = 1;
  std::int64_t wrap = 0;  ///< A table's rows, which is added to a negative place.
  std::int64_t host_stride = 0;
  std::int64_t device_stride = 0;

  RowIndex part(std::int64_t first, std::int64_t most) const noexcept {
    return {places + first, std::min(most, count - first), wrap, host_stride, device_stride};
  }
  std::int64_t host_offset(std::int64_t i) const noexcept {
    return (places[i] + (places[i] < 0 ? wrap : 0)) * host_stride;
  }

  /// Calls `visit` with the host memory that may be read: a whole table, or each row of a stack.
  /// `first` is the row whose place is zero.
  template <class Visit>
  void for_each_range(HostRange first, const Visit& visit) const {
    const auto reach = [&](std::int64_t low, std::int64_t high) {
      visit(HostRange{first.first + static_cast<std::uintptr_t>(low),
                      first.end + static_cast<std::uintptr_t>(high)});
    };
    const std::int64_t last = (wrap - 1) * host_stride;
    if (places == nullptr || wrap != 0)
      return reach(std::min<std::int64_t>(last, 0), std::max<std::int64_t>(last, 0));
    for (std::int64_t i = 0; i < count; ++i) reach(host_offset(i), host_offset(i));
  }
};

/// A piece's host memory, as *rows* of contiguous elements. Any thread can pack a range of
/// them into a slot, or unpack it. Ranges are in bytes on the link.
class HostRows {
 public:
  /// `piece.to` is the host's side. Axes along which it repeats do not cross the link.
  HostRows(const CopyJob& piece, const RowIndex& index, const Conversion& conversion) noexcept
      : data_(piece.to), row_bytes_(piece.to_width), cast_(conversion.on_host), index_(index) {
    while (width_of(conversion.link) << shift_ < piece.to_width) ++shift_;
    for (const CopyAxis& axis : piece) {
      if (axis.to == 0) continue;
      if (rank_ == 0 && axis.to == row_bytes_) {
        row_bytes_ *= axis.extent;
      } else if (rank_ != 0 && axis.to == axes_[rank_ - 1].stride * axes_[rank_ - 1].extent) {
        axes_[rank_ - 1].extent *= axis.extent;
      } else {
        axes_[rank_++] = {axis.extent, axis.to};
      }
    }
  }

  std::byte* data() const noexcept { return data_; }
  std::size_t row_bytes() const noexcept { return static_cast<std::size_t>(row_bytes_); }
  bool is_contiguous() const noexcept { return rank_ == 0 && index_.places == nullptr; }
  /// Whether the threads have nothing to do but copy long rows.
  bool is_plain() const noexcept {
    return cast_ == nullptr && (is_contiguous() || row_bytes_ >= long_row_bytes);
  }
  /// Whether it is the same in memory as on the link.
  bool is_bytes() const noexcept { return cast_ == nullptr && is_contiguous(); }

  void pack(std::byte* slot, std::size_t first, std::size_t bytes, Stores stores) const noexcept {
    const StreamCast cast = cast_ != nullptr ? cast_ : stream_cast<SameBytes>;
    Walk walk{*this, first << shift_};
    std::size_t left = bytes << shift_;
    if (row_bytes_ >= fetch_ahead || (row_bytes_ >> shift_) % 64 == 0 || is_contiguous()) {
      return walk.for_each(left, [&, this](std::byte* row, std::size_t count, std::byte* next) {
        is_plain() ? copy_with(stores, slot, row, count)
                   : cast(slot, row, count >> shift_, next, stores);
        slot += count >> shift_;
      });
    }
    // Streaming stores need whole cache lines, so other rows are first put side by side.
    alignas(64) std::array<std::byte, 8192> buffer;
    for (std::size_t count = 0; left != 0; left -= count, slot += count >> shift_) {
      count = std::min(left, buffer.size());
      walk.copy<Toward::packed>(buffer.data(), count);
      cast(slot, buffer.data(), count >> shift_, buffer.data(), stores);
    }
  }

  void unpack(std::byte* slot, std::size_t first, std::size_t bytes) const noexcept {
    Walk walk{*this, first << shift_};
    if (cast_ == nullptr && row_bytes_ < fetch_ahead) return walk.copy<Toward::rows>(slot, bytes);
    walk.for_each(bytes << shift_, [&, this](std::byte* row, std::size_t count, std::byte*) {
      cast_ == nullptr ? stream_copy(row, slot, count)
                       : cast_(row, slot, count, slot + 1024, Stores::streaming);
      slot += count >> shift_;
    });
  }

 private:
  /// The hardware's prefetch stops at each page, and cannot guess the next row.
  static constexpr std::int64_t fetch_ahead = 4096;
  static constexpr std::int64_t most_rows_ahead = 32;
  static constexpr std::int64_t long_row_bytes = 256 << 10;

  enum class Toward { packed, rows };
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  /// A place among the rows' bytes. After the last comes the first again.
  class Cursor {
   public:
    Cursor(const HostRows& rows, std::int64_t byte) noexcept
        : rows_(rows), column_(byte % rows.row_bytes_) {
      carry(byte / rows.row_bytes_);
    }

    std::byte* address() const noexcept { return row_ + column_; }
    std::size_t left_in_row() const noexcept { return rows_.row_bytes_ - column_; }
    /// Rows from this one on that are evenly spaced.
    std::int64_t even_rows() const noexcept { return rows_.axes_[0].extent - places_[0]; }

    /// By no more than is left in the row.
    void advance(std::size_t bytes) noexcept {
      column_ += static_cast<std::int64_t>(bytes);
      if (column_ != rows_.row_bytes_) return;
      column_ = 0;
      carry(1);
    }

    void carry(std::int64_t count) noexcept {
      const auto add = [&](std::int64_t& place, std::int64_t extent) {
        place += count;
        count = place < extent ? 0 : place / extent;
        place -= count * extent;
      };
      row_ = rows_.data_;
      for (std::size_t axis = 0; axis < rows_.rank_; ++axis) {
        add(places_[axis], rows_.axes_[axis].extent);
        row_ += places_[axis] * rows_.axes_[axis].stride;
      }
      if (rows_.index_.places == nullptr) return;
      add(listed_, rows_.index_.count);
      row_ += rows_.index_.host_offset(listed_);
    }

   private:
    const HostRows& rows_;
    std::int64_t column_;
    std::byte* row_ = nullptr;
    std::array<std::int64_t, Shape::max_rank> places_{};
    std::int64_t listed_ = 0;
  };

  /// A cursor, and another that runs ahead of it.
  class Walk {
   public:
    Walk(const HostRows& rows, std::size_t byte) noexcept
        : rows_(rows),
          here_(rows, static_cast<std::int64_t>(byte)),
          ahead_(rows, static_cast<std::int64_t>(byte) + rows.lead()) {}

    /// Calls `visit(address, bytes, address to prefetch)`, within one row each time.
    template <class Visit>
    void for_each(std::size_t bytes, const Visit& visit) noexcept {
      for (std::size_t count = 0; bytes != 0; bytes -= count) {
        count = std::min({bytes, here_.left_in_row(), ahead_.left_in_row()});
        visit(here_.address(), count, ahead_.address());
        here_.advance(count);
        ahead_.advance(count);
      }
    }

    /// With ordinary stores.
    template <Toward toward>
    void copy(std::byte* packed, std::size_t bytes) noexcept {
      if (rows_.rank_ != 0 && rows_.row_bytes_ <= 8) {
        const std::size_t done = copy_tiny_rows<toward>(packed, bytes);
        packed += done;
        bytes -= done;
      }
      for_each(bytes, [&](std::byte* row, std::size_t count, const std::byte* next) {
        for (std::size_t line = 0; line < count; line += 64) __builtin_prefetch(next + line);
        toward == Toward::packed ? std::memcpy(packed, row, count)
                                 : std::memcpy(row, packed, count);
        packed += count;
      });
    }

   private:
    /// For rows that are not worth a call each. Returns the bytes done, which may be none.
    template <Toward toward, std::size_t size = 1>
    std::size_t copy_tiny_rows(std::byte* packed, std::size_t bytes) noexcept {
      if constexpr (size < 8) {
        if (rows_.row_bytes_ > std::int64_t{size})
          return copy_tiny_rows<toward, 2 * size>(packed, bytes);
      }
      if (rows_.row_bytes_ != std::int64_t{size} || here_.left_in_row() != size) return 0;
      const std::int64_t stride = rows_.axes_[0].stride;
      for (auto left = static_cast<std::int64_t>(bytes / size); left != 0;) {
        const std::int64_t count = std::min(left, here_.even_rows());
        std::byte* row = here_.address();
        for (std::int64_t i = 0; i < count; ++i, packed += size) {
          toward == Toward::packed ? std::memcpy(packed, row + (i * stride), size)
                                   : std::memcpy(row + (i * stride), packed, size);
        }
        here_.carry(count);
        ahead_.carry(count);
        left -= count;
      }
      return bytes / size * size;
    }

    const HostRows& rows_;
    Cursor here_;
    Cursor ahead_;
  };

  /// Of short rows it is a whole number, so that both cursors reach a row's end together.
  std::int64_t lead() const noexcept {
    if (row_bytes_ > 4 * fetch_ahead) return fetch_ahead;
    // Each random row is in another page, whose address takes as long to look up as to read.
    const std::int64_t bytes = (index_.places != nullptr ? 4 : 1) * fetch_ahead;
    return std::clamp<std::int64_t>(bytes / row_bytes_, 1, most_rows_ahead) * row_bytes_;
  }

  std::byte* data_;
  std::int64_t row_bytes_;
  std::size_t rank_ = 0;
  StreamCast cast_;
  RowIndex index_;
  std::array<Axis, Shape::max_rank> axes_{};
  unsigned shift_ = 0;  ///< An element is 2^shift times as wide on the host as on the link.
};

/// The host's side of a piece. Most are plain bytes, and keep no HostRows, which is large.
class HostSide {
 public:
  explicit HostSide(const std::byte* bytes) noexcept : data_(const_cast<std::byte*>(bytes)) {}
  explicit HostSide(const HostRows& rows)
      : data_(rows.data()), rows_(rows.is_bytes() ? nullptr : std::make_shared<HostRows>(rows)) {}

  std::byte* data() const noexcept { return data_; }
  /// Null for plain bytes.
  const HostRows* rows() const noexcept { return rows_.get(); }

  void pack(std::byte* slot, std::size_t first, std::size_t bytes, Stores stores) const noexcept {
    rows_ ? rows_->pack(slot, first, bytes, stores) : copy_with(stores, slot, data_ + first, bytes);
  }
  void unpack(std::byte* slot, std::size_t first, std::size_t bytes) const noexcept {
    rows_ ? rows_->unpack(slot, first, bytes) : stream_copy(data_ + first, slot, bytes);
  }

 private:
  std::byte* data_;
  std::shared_ptr<const HostRows> rows_;
};

}  // namespace allocbench::detail
