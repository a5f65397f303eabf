#pragma once

#include <allocbench/layout/detail/indexing.hpp>
#include <allocbench/transfer/detail/job.hpp>

// The direct kernel: each thread loads a few packs of elements and stores them, in the
// destination's order. It suits a copy that has long rows, and any that is too small to need more.

namespace allocbench::detail {

struct DirectPlan {
  static constexpr unsigned most_each = 4;

  /// With a `pack` above one, the job must have rows that are aligned to it.
  DirectPlan(const CopyJob& job, std::int64_t pack)
      : is_packed(pack > 1),
        row_packs(divide_up(job.axes[0].extent, pack)),
        row_elements(static_cast<std::uint32_t>(job.axes[0].extent)),
        pack_strides{pack * job.axes[0].to, pack * job.axes[0].from} {
    for (std::size_t i = 1; i < job.rank; ++i)
      rows.add(job.axes[i].extent, {job.axes[i].to, job.axes[i].from});
    packs = row_packs.value * rows.count();
  }

  /// A small copy is over sooner if it is spread over the whole GPU, and so are scattered short
  /// rows.
  unsigned each() const noexcept {
    const bool is_large = is_packed ? packs >= 1U << 19 && row_packs.value >= 8 : packs > 1U << 16;
    return is_large ? most_each : 1;
  }
  unsigned blocks() const noexcept { return divide_up(packs, each() * copy_threads); }

  bool is_packed;
  Divisor row_packs;
  std::uint32_t row_elements;
  std::uint32_t packs;
  Offsets pack_strides;
  Odometer rows;
};

/// The elements in a pack of the direct kernel: 16 bytes of the wider type.
template <class Convert>
inline constexpr unsigned full_pack =
    16 / std::max(sizeof(typename Convert::To), sizeof(typename Convert::From));

/// One thread's work. All of its loads come before its stores, so that they are in flight together.
template <unsigned pack, unsigned each, class Convert>
__host__ __device__ void copy_directly(std::byte* to, const std::byte* from, const DirectPlan& plan,
                                       unsigned block, unsigned thread, Convert convert) {
  using To = typename Convert::To;
  using From = typename Convert::From;
  Offsets offsets[each];
  std::uint32_t rows[each];
  std::uint32_t left[each];  // In the row, from this pack on.
  ALLOCBENCH_UNROLL
  for (unsigned i = 0; i < each; ++i) {
    const std::uint32_t index = (((block * each) + i) * copy_threads) + thread;
    rows[i] = plan.row_packs.into(index);
    const std::uint32_t column = index - (rows[i] * plan.row_packs.value);
    offsets[i] = {column * plan.pack_strides.to, column * plan.pack_strides.from};
    left[i] = index < plan.packs ? plan.row_elements - (column * pack) : 0;
  }
  plan.rows.add_to(offsets, rows);

  await_earlier_kernels();
  // As elements, small ones would take a register each, and fewer blocks could run at once.
  using Elements = Pack<From, pack>;
  using Word = Bits<(sizeof(Elements) < 8 ? sizeof(Elements) : 8)>;
  using Held = Pack<Word, sizeof(Elements) / sizeof(Word)>;
  Held loaded[each]{};
  ALLOCBENCH_UNROLL
  for (unsigned i = 0; i < each; ++i) {
    if (left[i] >= pack) loaded[i] = load<Held>(from + offsets[i].from);
  }
  ALLOCBENCH_UNROLL
  for (unsigned i = 0; i < each; ++i) {
    if (left[i] >= pack) {
      store(to + offsets[i].to, convert(same_bits<Elements>(loaded[i])));
    } else if constexpr (pack > 1) {
      ALLOCBENCH_NO_UNROLL
      for (unsigned k = 0; k < left[i]; ++k)
        store(to + offsets[i].to + (k * sizeof(To)),
              convert(load<From>(from + offsets[i].from + (k * sizeof(From)))));
    }
  }
}

}  // namespace allocbench::detail
