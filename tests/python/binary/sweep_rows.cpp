// Sweeps with known behaviour. With PROBE_STOCK_MAIN set in the environment they run as under
// BENCHMARK_MAIN. Only the groups under gpu/ need a GPU.

#include <chrono>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include <allocbench/bench/run.hpp>
#include <allocbench/bench/sweep.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/timing/gate.hpp>

namespace {

namespace ab = allocbench;
using namespace std::chrono_literals;

void busy_wait(std::chrono::nanoseconds duration) {
  const auto end = std::chrono::steady_clock::now() + duration;
  while (std::chrono::steady_clock::now() < end) benchmark::ClobberMemory();
}

ab::Workload steady(ab::Row& /*row*/) {
  return [] { busy_wait(20us); };
}

/// Reports the point that it was given.
template <class T>
void echo(ab::SweepRow& row, ab::Type<T> /*type*/) {
  ab::Workload workload = steady(row);
  workload.counters = {{"width", sizeof(T)}, {"n", row.get<double>("n")}};
  row.measure(workload);
}

const auto at_namespace_scope = ab::sweep("grid")
                                    .types<float, std::int64_t>("dtype")
                                    .axis("n", {256, 1024})
                                    .strategy("naive", ALLOCBENCH_TEMPLATE(echo))
                                    .strategy("tiled", ALLOCBENCH_TEMPLATE(echo))
                                    .strategy("floor", ALLOCBENCH_TEMPLATE(echo), ab::Role::limit);

/// Stands for a strategy's buffers, of which there is room for `room`.
struct Buffers {
  static inline int alive = 0;
  static inline int made = 0;
  static inline const Buffers* last_used = nullptr;

  explicit Buffers(int room) {
    if (alive == room) throw std::bad_alloc{};
    ++alive;
    ++made;
  }
  ~Buffers() { --alive; }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;

  int calls = 0;
  int turns = 0;
};

/// Counts its calls, its turns, and the strategies that hold buffers meanwhile.
void watcher(ab::SweepRow& row) {
  Buffers buffers{row.get("room", 100)};
  ab::Workload workload{[&buffers, scratch = row.get("scratch", false)] {
    if (scratch && Buffers::alive > 1) throw std::bad_alloc{};
    ++buffers.calls;
    if (std::exchange(Buffers::last_used, &buffers) != &buffers) ++buffers.turns;
    busy_wait(20us);
  }};
  workload.late_counters = [&buffers](auto& counters) {
    counters.insert({{"alive", Buffers::alive}, {"made", Buffers::made}});
    counters.insert({{"calls", buffers.calls}, {"turns", buffers.turns}});
  };
  row.measure(workload);
}

void add_watchers(const ab::Sweep<>& sweep) {
  for (const char* name : {"a", "b", "c"}) sweep.strategy(name, watcher);
}

/// Fails in the step that its point names, or calls `measure` so many times.
void fails(ab::SweepRow& row) {
  static int repetitions = 0;
  const auto when = row.get<std::string>("in");
  const auto fail_in = [&](const char* step) {
    if (when == step) throw std::runtime_error("failed in " + when);
  };
  if (when == "absence") throw ab::CannotRun("it needs a unicorn");
  if (when == "repetition" && ++repetitions == 2) fail_in("repetition");
  fail_in("prepare");
  ab::Workload workload{[&] { fail_in("operation"); }};
  workload.verify = [&] { fail_in("verify"); };
  if (when != "0") row.measure(workload);
  if (when == "2") row.measure(workload);
  fail_in("the_end");
}

/// Holds so much of the memory that was free on the GPU.
ab::Workload holds(ab::SweepRow& row) {
  const ab::StreamRef stream = row.stream();
  static const double free_at_first = [] {
    std::size_t unused = 0;
    std::size_t total = 0;
    ab::check(cudaMemGetInfo(&unused, &total), "cudaMemGetInfo");
    return static_cast<double>(unused);
  }();
  const auto bytes = static_cast<std::size_t>(row.get<double>("share") * free_at_first);
  auto& x = row.keep(ab::empty<char>({bytes}, ab::MemoryKind::device));
  return {[&x, stream] { cudaMemsetAsync(x.data(), 0, 1 << 20, stream); }, ab::Clock::device};
}

ab::Workload spins(ab::Row& row) {
  return {[stream = ab::StreamRef{row.stream()}] { ab::spin(stream, 50us); }, ab::Clock::device};
}

void register_sweeps() {
  add_watchers(ab::sweep("race").axis("point", {1, 2}));
  add_watchers(ab::sweep("crowded").axis("room", {2, 3}).axis("scratch", {false, true}));
  add_watchers(ab::sweep("apart").one_at_a_time());
  ab::sweep("fails")
      .axis("in", {"prepare", "operation", "verify", "repetition", "the_end", "absence", "0", "2"})
      .strategy("before", steady)
      .strategy("bad", fails)
      .strategy("after", steady);
  ab::sweep("kinds/all")
      .axis("load", {0.5, 1})
      .axis("mode", {"a/b", "plain"})
      .hot_and_cold()
      .where([](const ab::Point& point) { return point.get<double>("load") < 1; })
      .strategy("128", steady);
  ab::sweep("gpu/memory").axis("share", {0.01, 0.6}).strategy("a", holds).strategy("b", holds);
  ab::sweep("gpu/spin").hot_and_cold().strategy("a", spins).strategy("b", spins);
}

}  // namespace

int main(int argc, char** argv) {
  if (std::getenv("PROBE_STOCK_MAIN") == nullptr) return ab::run(argc, argv, register_sweeps);
  register_sweeps();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
