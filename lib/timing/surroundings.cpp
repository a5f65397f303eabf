#include "surroundings.hpp"

#include "machine/cpu_probe.hpp"
#include "machine/gpu_monitor.hpp"

namespace allocbench::detail {

bool is_shared(Device gpu, unsigned partners) { return neighbours_on(gpu).count > partners; }

Surroundings::Surroundings(std::optional<Device> gpu, Cache cache, Clock clock, unsigned partners)
    : gpu_(gpu), partners_(partners) {
  if (gpu_) {
    conditions_.cache = cache;
    conditions_.instrumented_by = instrumenting_tool();
  }
  look();
  if (is_paced_by_host(clock)) conditions_.cpu_probe_ns = cpu_probe_ns();
}

void Surroundings::look() {
  if (gpu_ && is_shared(*gpu_, partners_)) conditions_.shared_gpu = true;
  since_look_ = {};
}

void Surroundings::glance() {
  // No process starts and ends a CUDA context in less.
  if (since_look_.nanoseconds() > 100 * millisecond) look();
}

Conditions Surroundings::finish(Clock clock) {
  if (is_paced_by_host(clock)) {
    const double before_ns = conditions_.cpu_probe_ns;
    const double after_ns = cpu_probe_ns();
    conditions_.cpu_probe_ns = before_ns == 0 ? after_ns : (before_ns + after_ns) / 2;
  }
  look();
  conditions_.throttled = gpu_ && !throttle_causes(*gpu_).value_or("").empty();
  return conditions_;
}

}  // namespace allocbench::detail
