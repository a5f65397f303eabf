// Rows with known behaviour, good and bad. With PROBE_STOCK_MAIN set in the environment they run
// as under BENCHMARK_MAIN.

#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include <allocbench/allocbench.hpp>
#include <allocbench/bench/fixture.hpp>
#include <allocbench/bench/measure.hpp>
#include <allocbench/bench/record.hpp>
#include <allocbench/bench/run.hpp>
#include <allocbench/suite/suite.hpp>
#include <allocbench/timing/gate.hpp>

namespace {

namespace ab = allocbench;
using namespace std::chrono_literals;
using ab::CudaFixture;

void busy_wait(std::chrono::nanoseconds duration) {
  const auto end = std::chrono::steady_clock::now() + duration;
  while (std::chrono::steady_clock::now() < end) benchmark::ClobberMemory();
}

/// Counts how many of its kind are alive, and how many were ever made.
struct Counted {
  static inline int alive = 0;
  static inline int made = 0;
  Counted() {
    ++alive;
    ++made;
  }
  ~Counted() { --alive; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
};

void register_host_rows() {
  ab::register_row("host/steady", [](ab::Row&) { return ab::Workload{[] { busy_wait(50us); }}; });
  ab::register_row("host/nothing", [](ab::Row&) { return ab::Workload{[] {}}; });
  ab::register_row("host/slow_setup", [](ab::Row&) {
    ab::Workload workload{[] { benchmark::ClobberMemory(); }};
    workload.setup = [] { std::this_thread::sleep_for(1ms); };
    return workload;
  });
  ab::register_row("host/slow_start", [](ab::Row&) {
    return ab::Workload{
        [first = true]() mutable { busy_wait(std::exchange(first, false) ? 100ms : 50us); }};
  });
  ab::register_row("host/fixed", [](ab::Row&) {
    ab::Workload workload{[] {}};
    workload.setup = [] {};
    return workload;
  })->Iterations(50);
  for (const char* name : {"host/owner_a", "host/owner_b"}) {
    ab::register_row(name, [](ab::Row& row) {
      row.make<Counted>();
      ab::Workload workload{[] { busy_wait(1us); }};
      workload.counters = {{"alive", Counted::alive}, {"made", Counted::made}, {"always_zero", 0}};
      return workload;
    });
  }
  ab::register_row("host/arguments",
                   [](ab::Row& row) {
                     ab::Workload workload{[] {}};
                     workload.counters["product"] =
                         static_cast<double>(row.range(0) * row.range(1));
                     workload.note = "a \"quoted\" \\ note";
                     return workload;
                   })
      ->Args({2, 3})
      ->Args({4, 5});
  for (const auto& [strategy, wait] : {std::pair{"naive", 60us}, std::pair{"tiled", 20us}}) {
    ab::register_row(std::string{"gemm/square/"} + strategy,
                     [wait = wait](ab::Row&) { return ab::Workload{[wait] { busy_wait(wait); }}; })
        ->ArgNames({"m", "n"})
        ->Args({128, 256});
  }
  const auto stated = [](ab::Row& row) {
    if (row.range(0) == 0) throw std::runtime_error("no such size");
    ab::Workload workload{[] {}};
    workload.counters["spilled_bytes"] = 0;
    return workload;
  };
  const ab::RowRecord record{
      "gemm/square", "a \"limit\"", ab::Role::limit, {{"type", "half"}, {"scale", 2.0}}};
  ab::register_row("gemm/stated", record, stated)->ArgName("n")->Arg(8)->Arg(0);
  ab::register_row("rate/bytes",
                   [](ab::Row& row) {
                     ab::Workload workload{[] { busy_wait(100us); }};
                     workload.items = 1 << 20;
                     workload.bytes = static_cast<std::size_t>(row.range(0));
                     return workload;
                   })
      ->Arg(4)
      ->Arg(4 << 20);
  ab::register_row("wrong/argument", [](ab::Row& row) {
    return ab::Workload{[amount = row.range(0)] { busy_wait(std::chrono::nanoseconds{amount}); }};
  });
  ab::register_row("bad/prepare", [](ab::Row&) -> ab::Workload {
    throw std::runtime_error("a \"quoted\",\n\x01 cause");
  });
  ab::register_row("bad/operation", [](ab::Row&) {
    return ab::Workload{[] { throw std::runtime_error("in the operation"); }};
  });
  ab::register_row("bad/only_once", [](ab::Row&) {
    ab::Workload workload{[] {}};
    workload.verify = [] {
      static int calls = 0;
      if (++calls == 2) throw std::runtime_error("in the second repetition");
    };
    return workload;
  })->Iterations(20);
  ab::register_row("bad/threads", [](ab::Row&) { return ab::Workload{[] {}}; })->Threads(2);
  ab::register_row("absent/row",
                   [](ab::Row&) -> ab::Workload { throw ab::CannotRun("it needs a unicorn"); });
}

BENCHMARK_DEFINE_F(CudaFixture, spin)(benchmark::State& state) {
  keep([] { return Counted{}; });
  measure(state, {[&] { ab::spin(stream(), std::chrono::microseconds{state.range(0)}); },
                  ab::Clock::device});
  state.counters["alive"] = Counted::alive;
  state.counters["made"] = Counted::made;
}
BENCHMARK_REGISTER_F(CudaFixture, spin)->Arg(100)->Arg(200)->UseManualTime();

BENCHMARK_DEFINE_F(CudaFixture, bad_exhausts)(benchmark::State& state) {
  const auto huge = ab::empty<char>({std::size_t{1} << 45}, stream());
  measure(state, [] {});
}
BENCHMARK_REGISTER_F(CudaFixture, bad_exhausts);

BENCHMARK_DEFINE_F(CudaFixture, bad_forgets_to_measure)(benchmark::State& /*state*/) {}
BENCHMARK_REGISTER_F(CudaFixture, bad_forgets_to_measure);

struct SkipsInSetUp : CudaFixture {
  using CudaFixture::SetUp;
  void SetUp(benchmark::State& state) override { state.SkipWithError("in SetUp"); }
};
BENCHMARK_F(SkipsInSetUp, bad_skips)(benchmark::State& /*state*/) { std::abort(); }

BENCHMARK_DEFINE_F(CudaFixture, usual_loop)(benchmark::State& state) {
  for ([[maybe_unused]] auto iteration : state) ab::spin(stream(), 5us);
}
BENCHMARK_REGISTER_F(CudaFixture, usual_loop)->Name("mistake/usual_loop");

BENCHMARK_DEFINE_F(CudaFixture, adopts)(benchmark::State& state) {
  const ab::Stream mine;
  measure(state, mine.get(), [&] { ab::spin(mine, 200us); });
}
BENCHMARK_REGISTER_F(CudaFixture, adopts)->Name("own/fixture");

/// As someone has it already: a stream of its own, or with an argument of 0 the default one.
void plain_function(benchmark::State& state) {
  std::optional<ab::Stream> mine;
  if (state.range(0) != 0 && ab::Device::count() != 0) mine.emplace();
  cudaStream_t stream = mine ? mine->get() : nullptr;
  if (state.range(0) == 1) state.SetLabel("before");
  ab::measure(state, stream, [&] { ab::spin(stream, 200us); });
  if (state.range(0) == 2) state.SetLabel("after");
}
BENCHMARK(plain_function)->Name("own/plain")->DenseRange(0, 2)->UseManualTime();
BENCHMARK(plain_function)->Name("mistake/no_manual_time")->Arg(0);

/// Rows that nothing of ours wraps, and that throw before their loop.
void prepares(benchmark::State& state) {
  if (state.range(0) == 2) throw std::length_error("too long");
  if (state.range(0) == 4) throw 4;
  if (state.range(0) == 5) throw ab::CannotRun("it needs a dragon");
  for ([[maybe_unused]] auto iteration : state) benchmark::ClobberMemory();
}
BENCHMARK(prepares)->Name("throws/f<(a|b)*>[0].{+?^$\\}")->DenseRange(1, 6);

struct ThrowsInSetUp : benchmark::Fixture {
  using Fixture::SetUp;
  void SetUp(benchmark::State& /*state*/) override { throw std::runtime_error("in SetUp"); }
};
BENCHMARK_DEFINE_F(ThrowsInSetUp, body)(benchmark::State& /*state*/) { std::abort(); }
BENCHMARK_REGISTER_F(ThrowsInSetUp, body)->Name("throws/fixture")->Arg(7)->UseManualTime();

/// The shape of the manual's first example.
void makes_a_tensor(benchmark::State& state) {
  const ab::Stream stream;
  auto x = ab::empty<char>({std::size_t{1} << state.range(0)}, stream);
  ab::measure(state, stream, [&] { cudaMemsetAsync(x.data(), 0, x.bytes(), stream); });
}
BENCHMARK(makes_a_tensor)->Name("sized")->Arg(45)->Arg(10)->UseManualTime();

void register_gpu_rows() {
  ab::register_row("own/row", [](ab::Row& row) {
    const ab::StreamRef mine = row.make<ab::Stream>(row.device());
    row.adopt(mine);
    return ab::Workload{[mine] { ab::spin(mine, 200us); }};
  });
  ab::register_row("own/no_stream", [](ab::Row&) {
    if (ab::Device::count() == 0) throw ab::CannotRun("there is no usable GPU");
    return ab::Workload{[] { ab::spin(nullptr, 200us); }};
  });
  ab::register_row("long/no_stream", [](ab::Row&) {
    if (ab::Device::count() == 0) throw ab::CannotRun("there is no usable GPU");
    return ab::Workload{[calls = 0]() mutable {
      if (++calls == 200) throw std::runtime_error("ran away");
      ab::spin(nullptr, 10ms);
    }};
  });
}

/// Hands out the same block every time.
struct Overlapping {
  ab::Tensor<char> block = ab::empty<char>({8 << 20}, ab::MemoryKind::device);
  void* allocate(cudaStream_t /*stream*/, std::size_t /*bytes*/, std::size_t /*alignment*/) {
    return block.data();
  }
  void deallocate(cudaStream_t /*stream*/, void* /*pointer*/, std::size_t /*bytes*/,
                  std::size_t /*alignment*/) {}
};

/// A cache of blocks, in the list that `Key` chooses from a block's two streams and its size.
template <class Key>
struct Caching {
  explicit Caching(Key chooser) : key(chooser) {}
  void* allocate(cudaStream_t stream, std::size_t bytes, std::size_t /*alignment*/) {
    const std::scoped_lock lock{mutex};
    std::vector<void*>& list = idle[{key(stream, stream, bytes), bytes}];
    if (list.empty())
      list.push_back(held.emplace_back(ab::empty<char>({bytes}, ab::MemoryKind::device)).data());
    void* block = list.back();
    list.pop_back();
    allocated_on[block] = stream;
    return block;
  }
  void deallocate(cudaStream_t stream, void* block, std::size_t bytes, std::size_t /*alignment*/) {
    const std::scoped_lock lock{mutex};
    idle[{key(allocated_on[block], stream, bytes), bytes}].push_back(block);
  }

  Key key;
  std::mutex mutex;
  std::map<std::pair<cudaStream_t, std::size_t>, std::vector<void*>> idle;
  std::map<void*, cudaStream_t> allocated_on;
  std::vector<ab::Tensor<char>> held;
};

void add_caches(ab::Suite& suite) {
  using Handle = cudaStream_t;
  const auto add = [&](const char* name, auto key) {
    suite.add_allocator(name, [key](ab::Device) { return Caching{key}; });
  };
  add("cache_safe", [](Handle /*allocated*/, Handle freed, std::size_t) { return freed; });
  add("cache_for_all", [](Handle, Handle, std::size_t) { return Handle{}; });
  add("cache_by_first", [](Handle allocated, Handle /*freed*/, std::size_t) { return allocated; });
  add("cache_small_for_all",
      [](Handle, Handle freed, std::size_t bytes) { return bytes < 1024 ? Handle{} : freed; });
}

void register_rows() {
  register_host_rows();
  register_gpu_rows();
  ab::Suite suite;
  suite.add_allocator("overlapping", [](ab::Device) { return Overlapping{}; });
  add_caches(suite);
  suite.add_allocator("tiny",
                      [](ab::Device device) { return ab::Pool{device, {std::size_t{64} << 20}}; });
  suite.add_copy_route("short", [](ab::Bytes to, ab::ConstBytes from, ab::StreamRef stream) {
    ab::copy_bytes(to.part(0, to.size() - 1), from.part(0, to.size() - 1), stream);
  });
  suite.register_families({{"copy", "alloc", "replay"}, "mine", "4KiB"});
}

}  // namespace

int main(int argc, char** argv) {
  if (std::getenv("PROBE_STOCK_MAIN") == nullptr) return ab::run(argc, argv, register_rows);
  register_rows();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
