#include <memory>
#include <string>

#include <allocbench/bench/measure.hpp>

#include "compat.hpp"
#include "row_runner.hpp"

namespace allocbench {
namespace {

using detail::RowRunner;

/// Google Benchmark 1.7 gives no name, so there rows that differ in nothing else share a runner. No
/// figure passes through it from call to call, and it starts afresh wherever a new row may begin.
RowRunner& runner_for(const benchmark::State& state, const Workload& workload) {
  const std::string name = detail::function_name(state);
  std::shared_ptr<RowRunner>& runner =
      detail::session().plain_rows[{workload.run.target_type(), name, detail::arguments_of(state)}];
  const auto may_be_another_row = [&] {
    return state.max_iterations == 1 ||
           (runner->is_stopped() && !runner->calibration().has_grown());
  };
  if (runner == nullptr || (name.empty() && may_be_another_row())) {
    runner = std::make_shared<RowRunner>(RowRunner::Kind::plain,
                                         detail::name_with_arguments(name, state));
  }
  return *runner;
}

}  // namespace

void measure(benchmark::State& state, StreamRef stream, Workload workload) {
  if (detail::has_stopped(state)) return;
  if (state.threads() > 1) {
    return detail::fail(
        state, "measure() runs on one benchmark thread: start threads inside the operation");
  }
  detail::Session& session = detail::session();
  const auto measure_with = [&](RowRunner& runner) {
    session.gpu();  // Leaves the row out if there is none.
    runner.measure(state, workload, stream.or_on(Device::current()));
  };
  // Inside a CudaFixture, the row already has a runner.
  if (const detail::CurrentRow* current = session.current_row(); current && current->in_call)
    return measure_with(*current->runner);
  RowRunner& runner = runner_for(state, workload);
  runner.run(state, [&](detail::CurrentRow& /*current*/) { measure_with(runner); });
}

}  // namespace allocbench
