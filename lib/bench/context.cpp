#include "context.hpp"

#include <iomanip>
#include <sstream>

#include <allocbench/transfer/stager_options.hpp>

#include "session.hpp"
#include "text/text.hpp"

namespace allocbench::detail {

RunContext describe_run() {
  const Options& in_force = options();
  std::string sizes;
  for (const Size& size : in_force.sizes) sizes += (sizes.empty() ? "" : ",") + size.name();
  RunContext context{
      {"copy_threads", std::to_string(StagerOptions{}.threads)},
      {"option_device", in_force.device.value_or(Device::cuda()).name()},
      {"option_sizes", sizes.empty() ? "default" : sizes},
      {"option_dtype", std::string{facts_of(in_force.dtype).flag_name}},
      {"option_cache", name(in_force.cache)},
      {"option_clock", in_force.clock ? name(*in_force.clock) : "auto"},
  };
  std::optional<Device> gpu;
  try {
    gpu = session().gpu();
    session().start_cuda();
  } catch (const CannotRun&) {
    gpu.reset();
  }
  context.merge(describe_machine(gpu));
  return context;
}

std::string describe_versions() {
  return std::string{"allocbench "} + allocbench_version() + ", CUDA " +
         cuda_version(CUDART_VERSION) + '\n';
}

std::string describe_gpus() {
  session().gpu();  // Says why there is none.
  std::ostringstream json;
  for (int index = 0; index < Device::count(); ++index) {
    const char* separator = index == 0 ? "[\n  {" : ",\n  {";
    for (const auto& [key, value] : identify_gpu(Device::cuda(index))) {
      json << std::exchange(separator, ", ") << std::quoted(key) << ": "
           << std::quoted(printable(value));
    }
    json << '}';
  }
  return json.str() + "\n]\n";
}

}  // namespace allocbench::detail
