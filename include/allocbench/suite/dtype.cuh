#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <allocbench/bench/options.hpp>
#include <allocbench/bench/row.hpp>

namespace allocbench {

/// Calls `visit` with a value of the type that --dtype names. Throws CannotRun for bool, the 8-bit
/// floats, and unsigned integers of more than 8 bits.
template <class Visit>
auto with_dtype(Visit&& visit) {
  const ElementType type = options().dtype;
  if (type == ElementType::uint8) return visit(std::uint8_t{});
  if (type == ElementType::int8) return visit(std::int8_t{});
  if (type == ElementType::int16) return visit(std::int16_t{});
  if (type == ElementType::int32) return visit(std::int32_t{});
  if (type == ElementType::int64) return visit(std::int64_t{});
  if (type == ElementType::float16) return visit(__half{});
  if (type == ElementType::bfloat16) return visit(__nv_bfloat16{});
  if (type == ElementType::float32) return visit(float{});
  if (type == ElementType::float64) return visit(double{});
  throw CannotRun("this row has no code for --dtype=" + std::string{name(type)});
}

/// The element whose every byte is `byte`, which memset can write too.
template <class T>
T element_of(int byte) {
  T value;
  std::memset(static_cast<void*>(&value), byte, sizeof value);
  return value;
}

/// Makes an ordinary number of every type.
inline constexpr int value_byte = 0x3C;

}  // namespace allocbench
