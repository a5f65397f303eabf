#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <allocbench/layout/any_copy.hpp>
#include <allocbench/layout/detail/transfer_run.hpp>

// Link allocbench::layout.

namespace allocbench {

/// A view whose type is known at run time. Any tensor or view converts to one.
template <class Void>
struct AnyView {
  AnyView(const Strided<Void>& view, ElementType element) : elements(view), type(element) {}

  template <class Source, class Typed = decltype(strided(std::declval<Source&>()))>
  AnyView(Source&& source) : type(element_type_of<typename Typed::value_type>()) {
    const Typed view = strided(source);
    elements = {view.data, view.shape, view.strides, view.kind, view.device};
  }

  Strided<Void> elements;
  ElementType type;
};

namespace detail {

extern const TransferKernels any_transfer_kernels;

/// The first row of a view, which has at least one axis.
template <class Void>
Strided<Void> first_row(const Strided<Void>& view) {
  if (view.shape.rank() == 0) throw std::invalid_argument("a view of no axes has no rows");
  const std::vector<std::int64_t> extents = extents_of(view.shape);
  Strided<Void> row = view;
  row.shape = Shape{std::vector<std::int64_t>{extents.begin() + 1, extents.end()}};
  std::rotate(row.strides.begin(), row.strides.begin() + 1, row.strides.end());
  return row;
}

inline void check_places(View<const std::int64_t> index, std::size_t rows) {
  // Either difference has its top bit set for a place outside. This loop has no branch.
  std::uint64_t signs = 0;
  for (const std::int64_t place : index)
    signs |= (static_cast<std::uint64_t>(place) + rows) | (rows - 1 - place);
  if (signs >> 63 == 0) return;
  const auto count = static_cast<std::int64_t>(rows);
  const std::int64_t* bad = std::find_if(index.begin(), index.end(), [&](std::int64_t place) {
    return place < -count || place >= count;
  });
  throw std::out_of_range("index " + std::to_string(*bad) + " is outside a table of " +
                          std::to_string(rows) + " rows");
}

}  // namespace detail

/// Copies between host memory and one GPU that change layout or type, gather or stack, all made as
/// one staged transfer. Add the pieces once, and run them as often as you like.
///
/// Every piece must go the same way, and no two destinations may overlap. A piece that cannot be
/// copied throws when it is added, and leaves the rest as they were.
class Transfer {
 public:
  using To = AnyView<void>;
  using From = AnyView<const void>;

  void add(const To& to, const From& from) {
    plan_.add(to.elements, to.type, from.elements, from.type);
  }

  /// Uploads row `index[i]` of `table` to row `i` of `to`. A negative index counts from the end,
  /// and one outside the table throws std::out_of_range. `index` is host memory, and must stay as
  /// it is until the last run.
  void add_gather(const To& to, const From& table, View<const std::int64_t> index) {
    if (index.kind() == MemoryKind::device)
      throw std::invalid_argument("a gather's index must be in host memory");
    const From row{detail::first_row(table.elements), table.type};
    const std::size_t rows = table.elements.shape[0];
    detail::check_places(index, rows);
    add_rows(to, row,
             {index.data(), static_cast<std::int64_t>(index.size()),
              static_cast<std::int64_t>(rows), table.elements.strides[0] * width_of(table.type)});
  }

  /// Uploads `sources[i]` to row `i` of `to`. They have one shape, layout and type.
  void add_stack(const To& to, const std::vector<From>& sources) {
    if (sources.empty()) throw std::invalid_argument("a stack needs at least one source");
    const From& first = sources.front();
    std::vector<std::int64_t> offsets;
    for (const auto& [elements, type] : sources) {
      if (type != first.type || elements.shape != first.elements.shape ||
          elements.strides != first.elements.strides || elements.kind != first.elements.kind)
        throw std::invalid_argument("a stack's sources must have one shape, layout and type");
      offsets.push_back(reinterpret_cast<std::intptr_t>(elements.data) -
                        reinterpret_cast<std::intptr_t>(first.elements.data));
    }
    const auto& kept = stacks_.emplace_back(std::make_shared<decltype(offsets)>(offsets));
    add_rows(to, first, {kept->data(), static_cast<std::int64_t>(sources.size()), 0, 1});
  }

  /// Device memory that a run needs: up to 16 MiB, and 24 bytes for each small piece.
  std::size_t scratch_bytes() const noexcept { return detail::TransferRun::scratch_bytes(plan_); }

  /// Device memory is used in the order of `stream`; on return the host memory is done with.
  /// `scratch` is aligned to 256 bytes.
  void run(StreamRef stream, Bytes scratch) const {
    detail::TransferRun::run(plan_, detail::any_transfer_kernels, scratch, stream);
  }

  /// Takes the scratch memory from an allocator for the duration.
  void run(StreamRef stream, AllocatorRef scratch) const {
    stream.refuse_capture("A transfer");
    run(stream, empty<std::byte>({scratch_bytes()}, stream, scratch).view());
  }

 private:
  void add_rows(const To& to, const From& row, detail::RowIndex index) {
    const Strided<void> target = detail::first_row(to.elements);
    if (to.elements.kind != MemoryKind::device)
      throw std::invalid_argument("a gather or a stack goes to device memory");
    if (to.elements.shape[0] != static_cast<std::size_t>(index.count)) {
      throw std::invalid_argument("cannot copy " + std::to_string(index.count) +
                                  " rows into shape " + to.elements.shape.name());
    }
    index.device_stride = to.elements.strides[0] * width_of(to.type);
    plan_.add(target, to.type, row.elements, row.type, index);
  }

  detail::TransferPlan plan_;
  std::vector<std::shared_ptr<const std::vector<std::int64_t>>> stacks_;
};

}  // namespace allocbench
