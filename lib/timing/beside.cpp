#include "beside.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include <allocbench/system/scope_exit.hpp>

#include "result.hpp"
#include "stopwatch.hpp"

namespace allocbench::detail {
namespace {

/// Of the operation alone, in a round.
constexpr double alone_stretch_ns = 2 * millisecond;
/// Of the other work, both alone and not, so that its slow first call weighs alike in each.
constexpr double other_stretch_ns = 7 * millisecond;
/// A call that has not returned by then is taken to be waiting for its work.
constexpr double longest_launch_ns = millisecond;
/// By then the GPU has begun what was launched.
constexpr double head_start_ns = 50 * microsecond;

/// A thread that has slept would start its sample slowly.
void spin_while(const std::function<bool(double waited_ns)>& holds) {
  for (const Stopwatch wall; holds(wall.nanoseconds());) std::this_thread::yield();
}

}  // namespace

Beside::Beside(std::optional<Device> gpu, Threading threading) : threading_(std::move(threading)) {
  if (gpu) own_stream_.emplace(*gpu);
  thread_ = std::make_unique<WorkerThread>(threading_.hosting);
}

Beside::~Beside() {
  threading_.waiting([this] { thread_.reset(); });
}

void Beside::prepare(Workload& workload, std::optional<StreamRef> stream, GpuTimer* timer) {
  workload_ = &workload;
  timer_ = timer;
  std::vector<StreamRef> streams = workload.other_streams;
  if (stream) streams.insert(streams.begin(), *stream);
  std::vector<StreamRef> its_streams;
  if (own_stream_) its_streams = {*own_stream_};
  if (workload.beside_stream) its_streams = {*workload.beside_stream};
  const StreamRef given = its_streams.empty() ? StreamRef{nullptr} : its_streams.front();
  for (const StreamRef used : streams) {
    if (used.get() != given.get() || used.device() != given.device()) continue;
    throw std::runtime_error(
        "the operation and the work beside it share a stream, and so would only take turns: give "
        "another as Workload::beside_stream, or none");
  }
  operation_ =
      std::make_unique<Repeater>([&workload] { workload.run(1); }, streams, threading_.waiting);
  other_ = std::make_unique<Repeater>([&workload, given] { workload.beside(given); }, its_streams,
                                      directly);
  if (!its_streams.empty()) {
    task_ = thread_->start([gpu = given.device()] { gpu.make_current(); });
    stop_other_after([] {});
  }
  refuse_unnamed_streams();
}

void Beside::settle() {
  if (workload_->setup) workload_->setup();
  if (timer_ != nullptr) timer_->settle(*workload_);
}

void Beside::refuse_unnamed_streams() {
  if (operation_->uses_other_streams(timer_, [this] { settle(); })) {
    throw std::runtime_error(
        "the operation puts work on an undeclared stream, which cannot be told from the work "
        "beside it: add that stream to Workload::other_streams");
  }
  task_ = thread_->start([this] {
    if (other_->uses_other_streams(nullptr, [] {})) {
      throw std::runtime_error(
          "the work beside the operation does not keep to the stream that it is given: use that "
          "one, or name its own as Workload::beside_stream");
    }
  });
  stop_other_after([] {});
}

Span Beside::during(const std::function<Span()>& sample) {
  if (is_left_out_) return sample();
  const double lead_ns = head_start_ns + (phase_ * other_->call_ns());
  other_->keep_window_closed();
  start_other();
  Span span;
  stop_other_after([&, this] {
    threading_.waiting([&, this] {
      spin_while([this](double /*waited_ns*/) { return !has_begun_ && other_is_running(); });
      spin_while([this](double ns) { return !has_called_ && ns < longest_launch_ns; });
      spin_while([&, this](double ns) { return ns < lead_ns && other_is_running(); });
    });
    other_->open_window();
    span = sample();
    other_->close_window();
  });
  // Short samples are spread over a long call, whose parts may differ. Steps of the golden ratio
  // cover it evenly, however many there are.
  phase_ = span.stream_ns < other_->call_ns() / 2 ? std::fmod(phase_ + 0.618, 1.0) : 0;
  return span;
}

void Beside::start_other() {
  has_begun_ = has_called_ = must_stop_ = false;
  task_ = thread_->start([this] {
    other_->resume();
    has_begun_ = true;
    other_->repeat([this] {
      has_called_ = true;
      return !must_stop_;
    });
  });
}

bool Beside::other_is_running() const {
  return task_.wait_for(std::chrono::seconds{0}) != std::future_status::ready;
}

void Beside::stop_other_after(const GpuTimer::Work& meanwhile) {
  {
    const ScopeExit stop{[this] {
      must_stop_ = true;
      threading_.waiting([this] { task_.wait(); });
    }};
    meanwhile();
  }
  task_.get();
}

void Beside::weigh(Sampler& sampler, const Request& request) {
  alone_ = {};
  other_slowdowns_ = {};
  stall_ = other_stall_ = {};
  const double operation_ns = sampler.plan().operation_ns;
  const double wanted_ns = static_cast<double>(request.items_for(*workload_, operation_ns)) *
                           operation_ns / static_cast<double>(workload_->items);
  const Stopwatch wall;
  do {
    sample_alone(sampler, request.clock);
    operation_->take_pace();
    run_operation(alone_stretch_ns, false);
    const Pace alone = operation_->take_pace();
    other_->take_pace();
    run_other_alone();
    const Pace other_alone = other_->take_pace();
    run_together();
    const Pace other_together = other_->take_pace();
    const Pace together = operation_->take_pace();
    stall_.add(alone, together);
    other_stall_.add(other_alone, other_together);
    other_slowdowns_.add(other_together.mean_ns() / other_alone.mean_ns());
  } while (wall.nanoseconds() < wanted_ns ||
           (other_slowdowns_.size() < 3 && wall.nanoseconds() < 400 * millisecond));
  sampler.finish();
}

void Beside::sample_alone(Sampler& sampler, Clock clock) {
  is_left_out_ = true;
  const ScopeExit bring_back{[this] { is_left_out_ = false; }};
  Measurement round;
  round.clock = clock;
  // Untimed, as the other work has had the caches.
  std::size_t warm_count = sampler.plan().operation_ns < alone_stretch_ns ? 1 : 0;
  const Stopwatch wall;
  do {
    sampler.sample(*workload_, sampler.batch(clock), std::exchange(warm_count, 0), round);
  } while (wall.nanoseconds() < alone_stretch_ns);
  alone_[round.clock].add(round.reported().mean());
}

/// In batches, if the workload allows no more calls in a row. The other work stops between them.
void Beside::run_operation(double for_ns, bool with_other) {
  const std::size_t batch = workload_->batch == 0 && workload_->setup ? 1 : workload_->batch;
  const Stopwatch wall;
  const auto run_batch = [&, this] {
    const Stopwatch own;
    std::size_t calls = 0;
    operation_->resume();
    operation_->repeat([&] { return ++calls != batch && wall.nanoseconds() < for_ns; });
    return Span{own.nanoseconds(), own.nanoseconds()};
  };
  do {
    settle();
    with_other ? during(run_batch) : run_batch();
  } while (wall.nanoseconds() < for_ns);
}

void Beside::run_other_alone() {
  other_->open_window();
  start_other();
  stop_other_after([this] {
    threading_.waiting([this] {
      spin_while([this](double /*waited_ns*/) { return !has_begun_ && other_is_running(); });
      task_.wait_for(std::chrono::duration<double, std::nano>{other_stretch_ns});
    });
  });
}

/// Where it can, the operation starts first and ends last, so that no call of the other work is
/// partly alone.
void Beside::run_together() {
  if (workload_->setup) return run_operation(other_stretch_ns, true);
  settle();
  other_->open_window();
  start_other();
  stop_other_after([this] {
    const Stopwatch wall;
    operation_->resume();
    do {
      std::size_t calls = 0;
      operation_->repeat([&, this] {
        must_stop_ = wall.nanoseconds() > other_stretch_ns;
        return ++calls != workload_->batch && other_is_running();
      });
    } while (other_is_running());
  });
}

void Beside::Stall::add(const Pace& alone, const Pace& together) {
  alone_ns = std::min(alone_ns.value_or(alone.slowest_ns), alone.slowest_ns);
  together_ns = std::max(together_ns, together.slowest_ns);
}

double Beside::Stall::ns() const { return std::max(together_ns - alone_ns.value_or(0), 0.0); }

std::map<std::string, double> Beside::counters(const Measurement& samples) const {
  std::map<std::string, double> figures;
  const auto add_slowdown = [&](const std::string& counter, double slowdown) {
    figures[counter] = slowdown;
    figures[tolerated_prefix + counter] = 1.1 * slowdown;
  };
  // A stall is one call's, and so varies much.
  const auto add_stall = [&](const std::string& counter, double stall_ns) {
    figures[counter] = stall_ns;
    figures[tolerated_prefix + counter] = stall_ns + std::max(stall_ns, millisecond / 2);
  };
  add_stall("stall_ns", stall_.ns());
  add_stall("beside_stall_ns", other_stall_.ns());
  add_slowdown("beside_slowdown", other_slowdowns_.quantile(0.5));
  // The sampler may since have had to give up the clock.
  if (const Series& alone = alone_[samples.clock]; alone.size() != 0) {
    figures["alone_ns"] = std::max(alone.quantile(0.5) - samples.events_ns.value_or(0), tiny);
    add_slowdown("slowdown", samples.reported().mean() / figures["alone_ns"]);
  }
  return figures;
}

}  // namespace allocbench::detail
