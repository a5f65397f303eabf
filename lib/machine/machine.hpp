#pragma once

#include <map>
#include <optional>
#include <string>

#include <allocbench/cuda/device.hpp>

namespace allocbench::detail {

using RunContext = std::map<std::string, std::string>;

const char* allocbench_version() noexcept;

/// "13.0" for 13000, and "none" for zero.
std::string cuda_version(int version);

/// The tool that has injected itself to watch CUDA calls, such as "compute-sanitizer"; or empty.
std::string instrumenting_tool();

/// What can be known of a GPU without using it.
RunContext identify_gpu(Device device);

/// The software, the GPU and its link, as they go into a result's context. Start CUDA on the GPU
/// first: NVML can be believed only if it lists this process.
RunContext describe_machine(std::optional<Device> gpu);

}  // namespace allocbench::detail
