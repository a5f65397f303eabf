#pragma once

#include "method.hpp"

namespace allocbench::detail {

/// A method that simply calls the operation. It suits every workload, so it plans first, and its
/// estimates serve the other methods.
class DirectMethod : public Method {
 public:
  using Method::Method;

  /// Caches, pools and clocks settle while the batch grows to its length.
  void plan(Workload& workload, Clock /*reported*/) override {
    constexpr double warm_up_ns = 4 * millisecond;
    Plan& plan = rig_.plan;
    std::size_t count = 1;
    std::size_t spans = 0;
    std::size_t strays = 0;
    const auto estimate = [&] {
      const Span span = take(workload, count);
      plan.operation_ns = span.stream_ns / static_cast<double>(count);
      plan.host_ns = span.host_ns / static_cast<double>(count);
      ++spans;
      strays += span.stray != Stray::none ? 1 : 0;
      return span.stream_ns < slow_ns;
    };
    // The first run loads kernels, which would block behind the gate.
    bool is_quick = estimate();
    const Stopwatch wall;
    while (is_quick && (spans == 1 || wall.nanoseconds() < warm_up_ns)) {
      count = rig_.batch_for(workload, sample_ns, std::min(max_batch, 64 * count));
      is_quick = estimate();
    }
    plan.undeclared_streams = 2 * strays > spans;
    plan.batch = rig_.batch_for(workload, sample_ns, max_batch);
  }

  std::size_t batch() const noexcept final { return rig_.plan.batch; }

 protected:
  virtual Span take(Workload& workload, std::size_t count) = 0;
};

}  // namespace allocbench::detail
