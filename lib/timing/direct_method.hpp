#pragma once

#include <limits>
#include <utility>

#include "method.hpp"

namespace allocbench::detail {

/// A method that simply calls the operation. It suits every workload, so it plans first, and its
/// estimates serve the other methods.
class DirectMethod : public Method {
 public:
  using Method::Method;

  /// Caches, pools and clocks settle while the batch grows to its length. Any one span may hold a
  /// compilation, so the estimate is the quicker of the last two.
  void plan(Workload& workload, Clock reported) override {
    const double warm_up_ns = (rig_.is_steady(reported) ? 2 : 4) * millisecond;
    constexpr double infinity = std::numeric_limits<double>::infinity();
    Plan& plan = rig_.plan;
    std::size_t count = 1;
    std::size_t spans = 0;
    std::size_t strays = 0;
    double warm_ns = 0;
    double earlier_ns = 0;
    double earlier_operation_ns = infinity;
    double earlier_host_ns = infinity;
    while (warm_ns < warm_up_ns) {
      const Stopwatch wall;
      const Span span = take(workload, count);
      const double operation_ns = span.stream_ns / static_cast<double>(count);
      const double host_ns = span.host_ns / static_cast<double>(count);
      plan.operation_ns = std::min(operation_ns, std::exchange(earlier_operation_ns, operation_ns));
      plan.host_ns = std::min(host_ns, std::exchange(earlier_host_ns, host_ns));
      const double wall_ns = wall.nanoseconds();
      warm_ns += std::min(wall_ns, std::exchange(earlier_ns, wall_ns));
      ++spans;
      strays += span.stray != Stray::none ? 1 : 0;
      count = rig_.batch_for(workload, sample_ns, std::min(max_batch, 64 * count));
    }
    plan.undeclared_streams = 2 * strays > spans;
    plan.batch = rig_.batch_for(workload, sample_ns, max_batch);
  }

  std::size_t batch() const noexcept final { return rig_.plan.batch; }

 protected:
  virtual Span take(Workload& workload, std::size_t count) = 0;
};

}  // namespace allocbench::detail
