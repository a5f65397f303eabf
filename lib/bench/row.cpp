#include <memory>

#include <allocbench/bench/row.hpp>

#include "row_runner.hpp"

namespace allocbench {

Row::~Row() {
  // A failed row may leave work running on its buffers.
  if (stream_) detail::warn_if_throws("ending a row", [this] { synchronize(device()); });
  while (!owned_.empty()) owned_.pop_back();
}

const Stream& Row::stream() { return stream_ ? *stream_ : stream_.emplace(detail::selected_gpu()); }

std::optional<StreamRef> Row::stream_in_use() const {
  return stream_ ? std::optional<StreamRef>{*stream_} : std::nullopt;
}

Registered* register_row(const std::string& name, std::function<Workload(Row&)> prepare) {
  const auto body = [runner = std::make_shared<detail::RowRunner>(),
                     prepare = std::move(prepare)](benchmark::State& state) {
    if (state.threads() > 1) return detail::fail(state, "a row runs on one benchmark thread");
    runner->run(state, [&] {
      if (runner->answer_again(state)) return;
      std::optional<Workload>& workload = runner->prepared();
      runner->measure(state, workload ? *workload : workload.emplace(prepare(runner->row())));
    });
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns it.
  return benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime();
}

}  // namespace allocbench
