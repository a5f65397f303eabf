#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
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

struct ElementTypeFacts {
  std::string_view name;       ///< PyTorch's.
  std::string_view flag_name;  ///< What --help and a result's `option_dtype` call it.
  std::array<std::string_view, 2> other_names;
  std::int64_t width;        ///< In bytes.
  std::uint8_t dlpack_code;  ///< A DLDataTypeCode.
};

/// In the order of the enumeration.
inline constexpr std::array<ElementTypeFacts, 15> element_types{{
    {"bool", "bool", {}, 1, 6},
    {"uint8", "uint8", {"u8"}, 1, 1},
    {"int8", "int8", {"i8"}, 1, 0},
    {"float8_e4m3fn", "float8_e4m3fn", {"e4m3"}, 1, 10},
    {"float8_e5m2", "float8_e5m2", {"e5m2"}, 1, 12},
    {"uint16", "uint16", {"u16"}, 2, 1},
    {"int16", "int16", {"i16"}, 2, 0},
    {"float16", "half", {"f16"}, 2, 2},
    {"bfloat16", "bfloat16", {"bf16"}, 2, 4},
    {"uint32", "uint32", {"u32"}, 4, 1},
    {"int32", "int32", {"i32", "int"}, 4, 0},
    {"float32", "float", {"f32"}, 4, 2},
    {"uint64", "uint64", {"u64"}, 8, 1},
    {"int64", "int64", {"i64"}, 8, 0},
    {"float64", "double", {"f64"}, 8, 2},
}};

constexpr const ElementTypeFacts& facts_of(ElementType type) noexcept {
  return element_types[static_cast<std::size_t>(type)];
}
constexpr std::string_view name(ElementType type) noexcept { return facts_of(type).name; }
constexpr std::int64_t width_of(ElementType type) noexcept { return facts_of(type).width; }

/// Reads any name of a type, in any letter case. Throws std::invalid_argument.
inline ElementType parse_element_type(std::string_view text) {
  std::string wanted{text};
  for (char& c : wanted) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  std::string choices;
  for (const ElementTypeFacts& type : element_types) {
    const std::array names{type.name, type.flag_name, type.other_names[0], type.other_names[1]};
    if (!wanted.empty() && std::find(names.begin(), names.end(), wanted) != names.end())
      return static_cast<ElementType>(&type - element_types.data());
    choices.append(" ").append(type.flag_name);
  }
  throw std::invalid_argument("'" + std::string{text} + "' is not one of" + choices);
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

/// Whether a copy can convert it to another type.
template <class T>
inline constexpr bool is_number =
    std::is_arithmetic_v<T> || std::is_same_v<T, std::byte> || std::is_same_v<T, __half> ||
    std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __nv_fp8_e4m3> ||
    std::is_same_v<T, __nv_fp8_e5m2>;

}  // namespace detail

/// A type that is no number is moved as the unsigned integer of its width, and never converted.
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
