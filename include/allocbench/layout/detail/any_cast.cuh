#pragma once

#include <cstdint>

#include <allocbench/layout/any_copy.hpp>
#include <allocbench/layout/detail/convert.cuh>

// Chooses a conversion at run time. Kernels for all 210 pairs of types would take minutes to
// compile.

namespace allocbench::detail {

template <class T>
struct Tag {
  using Type = T;
};

/// Calls `visit` with the Tag of a type, which has this width.
template <std::size_t width, class Visit>
__device__ auto with_type(ElementType type, Visit visit) {
  using E = ElementType;
  if constexpr (width == 1) {
    if (type == E::boolean) return visit(Tag<bool>{});
    if (type == E::uint8) return visit(Tag<std::uint8_t>{});
    if (type == E::int8) return visit(Tag<std::int8_t>{});
    return type == E::float8_e4m3fn ? visit(Tag<__nv_fp8_e4m3>{}) : visit(Tag<__nv_fp8_e5m2>{});
  } else if constexpr (width == 2) {
    if (type == E::float16) return visit(Tag<__half>{});
    if (type == E::bfloat16) return visit(Tag<__nv_bfloat16>{});
    return type == E::int16 ? visit(Tag<std::int16_t>{}) : visit(Tag<std::uint16_t>{});
  } else if constexpr (width == 4) {
    if (type == E::float32) return visit(Tag<float>{});
    return type == E::int32 ? visit(Tag<std::int32_t>{}) : visit(Tag<std::uint32_t>{});
  } else {
    if (type == E::float64) return visit(Tag<double>{});
    return type == E::int64 ? visit(Tag<std::int64_t>{}) : visit(Tag<std::uint64_t>{});
  }
}

/// Any conversion between two widths. A kernel calls it for each pack, and so chooses once for
/// several elements.
template <std::size_t to_width, std::size_t from_width>
struct AnyCast {
  using To = Bits<to_width>;
  using From = Bits<from_width>;

  __device__ To operator()(From bits) const { return convert(Pack<From, 1>{bits}, to, from).at[0]; }
  template <unsigned n>
  __device__ Pack<To, n> operator()(Pack<From, n> pack) const {
    return convert(pack, to, from);
  }

  template <unsigned n>
  __device__ __noinline__ static Pack<To, n> convert(Pack<From, n> pack, ElementType to_type,
                                                     ElementType from_type) {
    return with_type<to_width>(to_type, [=](auto to_tag) {
      return with_type<from_width>(from_type, [=](auto from_tag) {
        return Cast<typename decltype(to_tag)::Type, typename decltype(from_tag)::Type>{}(pack);
      });
    });
  }

  ElementType to;
  ElementType from;
};

template <class Visit>
void with_width(std::int64_t width, Visit visit) {
  if (width == 1) return visit(std::integral_constant<std::size_t, 1>{});
  if (width == 2) return visit(std::integral_constant<std::size_t, 2>{});
  if (width == 4) return visit(std::integral_constant<std::size_t, 4>{});
  visit(std::integral_constant<std::size_t, 8>{});
}

/// Calls `visit` with the conversion between two different types.
template <class Visit>
void with_cast(ElementType to, ElementType from, Visit visit) {
  using E = ElementType;
  if (from == E::float32 && to == E::bfloat16) return visit(Cast<__nv_bfloat16, float>{});
  if (from == E::float32 && to == E::float16) return visit(Cast<__half, float>{});
  if (from == E::bfloat16 && to == E::float32) return visit(Cast<float, __nv_bfloat16>{});
  if (from == E::float16 && to == E::float32) return visit(Cast<float, __half>{});
  if (from == E::uint8 && to == E::float16) return visit(Cast<__half, std::uint8_t>{});
  if (from == E::bfloat16 && to == E::float8_e4m3fn)
    return visit(Cast<__nv_fp8_e4m3, __nv_bfloat16>{});
  if (from == E::bfloat16 && to == E::float8_e5m2)
    return visit(Cast<__nv_fp8_e5m2, __nv_bfloat16>{});
  with_width(width_of(to), [&](auto to_width) {
    with_width(width_of(from), [&](auto from_width) {
      visit(AnyCast<decltype(to_width)::value, decltype(from_width)::value>{to, from});
    });
  });
}

}  // namespace allocbench::detail
