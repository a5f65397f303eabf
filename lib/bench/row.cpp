#include <map>
#include <memory>

#include <allocbench/bench/row.hpp>

#include "compat.hpp"
#include "row_runner.hpp"
#include "text/text.hpp"

namespace allocbench {

Row::~Row() {
  // A failed row may leave work running on its buffers.
  if (const auto stream = stream_in_use())
    detail::warn_if_throws("ending a row", [&] { synchronize(stream->device()); });
  while (!owned_.empty()) owned_.pop_back();
}

const Stream& Row::stream() {
  return stream_ ? *stream_ : stream_.emplace(detail::session().gpu());
}

void Row::adopt(StreamRef stream) { adopted_ = stream.or_on(detail::session().gpu()); }

std::optional<StreamRef> Row::stream_in_use() const {
  if (adopted_) return adopted_;
  return stream_ ? std::optional<StreamRef>{*stream_} : std::nullopt;
}

std::int64_t Row::range(std::size_t position) const {
  if (position < arguments_.size()) return arguments_[position];
  throw std::out_of_range("range(" + std::to_string(position) + ") of a row with " +
                          detail::counted(arguments_.size(), "argument") +
                          ": add them with ->Arg(), ->Args() or ->Range()");
}

Registered* register_row(const std::string& name, std::function<Workload(Row&)> prepare) {
  using detail::RowRunner;
  using Runners = std::map<std::vector<std::int64_t>, RowRunner>;
  const auto body = [name, runners = std::make_shared<Runners>(),
                     prepare = std::move(prepare)](benchmark::State& state) {
    if (state.threads() > 1) return detail::fail(state, "a row runs on one benchmark thread");
    RowRunner& runner = runners
                            ->try_emplace(detail::arguments_of(state), RowRunner::Kind::registered,
                                          detail::name_with_arguments(name, state))
                            .first->second;
    runner.run(state, [&](detail::CurrentRow& current) {
      if (runner.answer_again(state)) return;
      std::optional<Workload>& workload = current.workload;
      runner.measure(state, workload ? *workload : workload.emplace(prepare(current.row)));
    });
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns it.
  return benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime();
}

}  // namespace allocbench
