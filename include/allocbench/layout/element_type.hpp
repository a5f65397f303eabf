#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's own types
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace allocbench {

enum class ElementType : std::uint8_t {
  boolean,
  uint8,
  int8,
  float8_e4m3fn,
  float8_e5m2,
  uint16,
  int16,
  float16,
  bfloat16,
  uint32,
  int32,
  float32,
  uint64,
  int64,
  float64,
};

/// PyTorch's names, in the order of the enumeration.
inline constexpr std::array<std::string_view, 15> element_type_names{
    "bool",     "uint8",  "int8",  "float8_e4m3fn", "float8_e5m2", "uint16", "int16",  "float16",
    "bfloat16", "uint32", "int32", "float32",       "uint64",      "int64",  "float64"};

constexpr std::string_view name(ElementType type) noexcept {
  return element_type_names[static_cast<std::size_t>(type)];
}

constexpr std::int64_t width_of(ElementType type) noexcept {
  if (type < ElementType::uint16) return 1;
  if (type < ElementType::uint32) return 2;
  return type < ElementType::uint64 ? 4 : 8;
}

namespace detail {

/// `width` is 1, 2, 4 or 8.
constexpr ElementType integer_type(std::size_t width, bool is_signed) noexcept {
  using E = ElementType;
  if (width == 1) return is_signed ? E::int8 : E::uint8;
  if (width == 2) return is_signed ? E::int16 : E::uint16;
  if (width == 4) return is_signed ? E::int32 : E::uint32;
  return is_signed ? E::int64 : E::uint64;
}

}  // namespace detail

/// A type that is no number counts as the unsigned integer of its width.
template <class T>
constexpr ElementType element_type_of() noexcept {
  static_assert(sizeof(T) <= 8 && (sizeof(T) & (sizeof(T) - 1)) == 0,
                "elements have 1, 2, 4 or 8 bytes");
  using Plain = std::remove_const_t<T>;
  if (std::is_same_v<Plain, bool>) return ElementType::boolean;
  if (std::is_same_v<Plain, __nv_fp8_e4m3>) return ElementType::float8_e4m3fn;
  if (std::is_same_v<Plain, __nv_fp8_e5m2>) return ElementType::float8_e5m2;
  if (std::is_same_v<Plain, __half>) return ElementType::float16;
  if (std::is_same_v<Plain, __nv_bfloat16>) return ElementType::bfloat16;
  if (std::is_same_v<Plain, float>) return ElementType::float32;
  if (std::is_same_v<Plain, double>) return ElementType::float64;
  return detail::integer_type(sizeof(T), std::is_signed_v<T>);
}

}  // namespace allocbench
