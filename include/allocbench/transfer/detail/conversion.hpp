#pragma once

#include <optional>

#include <allocbench/cuda/stream.hpp>
#include <allocbench/memory/element_type.hpp>
#include <allocbench/system/stream_cast.hpp>
#include <allocbench/transfer/detail/job.hpp>

namespace allocbench::detail {

/// The CPU's conversion between two types, if it has one. It has those that make a transfer
/// shorter: narrowing on the way up, and widening on the way down.
constexpr std::optional<StreamCast> host_cast(ElementType to, ElementType from, bool up) noexcept {
  using E = ElementType;
  if (!up) {
    if (to == E::float32 && from == E::bfloat16) return stream_cast<FloatCast<Float32, Bfloat16>>;
    if (to == E::float32 && from == E::float16) return stream_cast<FloatCast<Float32, Float16>>;
  } else if (from == E::float32) {
    if (to == E::bfloat16) return stream_cast<FloatCast<Bfloat16, Float32>>;
    if (to == E::float16) return stream_cast<FloatCast<Float16, Float32>>;
  } else if (from == E::float64) {
    if (to == E::float32) return stream_cast<FloatCast<Float32, Float64>>;
    if (to == E::bfloat16) return stream_cast<FloatCast<Bfloat16, Float64>>;
    if (to == E::float16) return stream_cast<FloatCast<Float16, Float64>>;
  } else if (from == E::int64 && to == E::int32) {
    return stream_cast<LowWords>;
  }
  return std::nullopt;
}

/// Runs a job, whose two sides have these types, on the current GPU.
using GpuCopy = void (*)(const CopyJob& job, ElementType to, ElementType from, StreamRef stream);

/// Which side converts a piece's elements, and so the type in which they cross the link.
struct Conversion {
  Conversion(ElementType host_type, ElementType device_type, bool up) noexcept
      : on_host(host_cast(up ? device_type : host_type, up ? host_type : device_type, up)
                    .value_or(nullptr)),
        host(host_type),
        link(on_host != nullptr ? device_type : host_type),
        device(device_type) {}

  StreamCast on_host;
  ElementType host;
  ElementType link;
  ElementType device;
};

}  // namespace allocbench::detail
