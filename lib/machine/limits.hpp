#pragma once

#include <allocbench/cuda/device.hpp>

// What the hardware can do at best. All rates are in bytes a second.

namespace allocbench::detail {

/// The rated speed of the GPU's memory.
double memory_peak(Device gpu);

/// A bound on how fast `gpu` moves a payload of so many bytes, again and again. One that fits in
/// the L2 cache may come from the caches, which are quicker than memory.
double gpu_rate_limit(Device gpu, double payload_bytes);

/// The same for all of this machine's CPUs, from their caches.
double cpu_rate_limit();

}  // namespace allocbench::detail
