// The built-in rows, and some that do more work in the program that is built with PLANTED defined.
// Their names say how much more. comparer.py sets the two programs against each other.
// The twins are the cases of python_timer.py.

#include <chrono>
#include <functional>
#include <string>

#include <allocbench/allocbench.hpp>
#include <allocbench/bench/run.hpp>
#include <allocbench/suite/suite.hpp>
#include <allocbench/timing/gate.hpp>

namespace {

namespace ab = allocbench;
using ab::Clock;

#ifdef PLANTED
constexpr bool is_planted = true;
#else
constexpr bool is_planted = false;
#endif
constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Gives the amount of work for this program, from the usual amount.
struct Plant {
  std::size_t percent;
  std::size_t operator()(std::size_t usual) const {
    return is_planted ? usual * (100 + percent) / 100 : usual;
  }
};

using Prepare = std::function<ab::Workload(ab::Row&, Plant)>;

/// A small operation cannot grow by a tenth, so it runs eleven times where it ran ten.
template <class Operation>
ab::Workload tens_of(Operation operation, Plant plant) {
  ab::Workload workload{[operation, count = plant(10)] {
    for (std::size_t i = 0; i < count; ++i) operation();
  }};
  workload.items = 10;
  return workload;
}

template <class Allocator>
ab::Workload reuse(ab::Row& row, Plant plant) {
  const ab::StreamRef stream = row.stream();
  const ab::AllocatorRef allocator = row.make<Allocator>();
  return tens_of([=] { ab::empty<char>({4 * mebibyte}, stream, allocator); }, plant);
}

ab::Workload pageable_copy(ab::Row& row, Plant plant) {
  auto& from = row.keep(ab::zeros<char>({mebibyte}, ab::MemoryKind::pageable));
  auto& to = row.keep(ab::empty<char>(from.shape(), row.stream()));
  return tens_of([&] { ab::copy(to, from, row.stream(), ab::Route::stock); }, plant);
}

ab::Workload small_launch(ab::Row& row, Plant plant) {
  return tens_of([stream = ab::StreamRef{row.stream()}] { ab::spin(stream, {}); }, plant);
}

Prepare kernel(std::size_t microseconds, Clock clock) {
  return [=](ab::Row& row, Plant plant) {
    const std::chrono::nanoseconds duration{plant(1000 * microseconds)};
    return ab::Workload{[=, stream = ab::StreamRef{row.stream()}] { ab::spin(stream, duration); },
                        clock};
  };
}

Prepare memset_of(std::size_t mebibytes, Clock clock) {
  return [=](ab::Row& row, Plant plant) {
    auto& to = row.keep(ab::empty<char>({plant(mebibytes) * mebibyte}, row.stream()));
    return ab::Workload{
        [&] { ab::check(cudaMemsetAsync(to.data(), 1, to.bytes(), row.stream()), "memset"); },
        clock};
  };
}

/// A memset's time does not follow its size to within 2%, but does follow their number.
Prepare fifty_memsets(std::size_t mebibytes) {
  return [=](ab::Row& row, Plant plant) {
    const ab::Workload one = memset_of(mebibytes, Clock::device)(row, {0});
    ab::Workload workload{[one, count = plant(50)] { one.run(count); }, Clock::device};
    workload.batch = 1;
    return workload;
  };
}

Prepare copy_of(std::size_t mebibytes, ab::MemoryKind source, Clock clock) {
  return [=](ab::Row& row, Plant plant) {
    auto& from = row.keep(ab::zeros<char>({plant(mebibytes) * mebibyte}, row.stream(), source));
    auto& to = row.keep(ab::empty<char>(from.shape(), row.stream()));
    return ab::Workload{[&] { ab::copy(to, from, row.stream()); }, clock};
  };
}

ab::Workload scratch(ab::Row& row, Plant plant) {
  const ab::StreamRef stream = row.stream();
  const ab::AllocatorRef pool = row.make<ab::Pool>();
  return {[=] {
    const auto block = ab::empty<char>({plant(10) * mebibyte}, stream, pool);
    ab::spin(stream, std::chrono::microseconds{50});
  }};
}

void add(std::size_t percent, const std::string& name, const Prepare& prepare) {
  ab::register_row("plant" + std::to_string(percent) + '/' + name,
                   [=](ab::Row& row) { return prepare(row, {percent}); });
}

/// On the default stream, as Python's libraries work.
void add_twin(const std::string& name, Clock clock,
              const std::function<void(ab::StreamRef side)>& operation) {
  ab::register_row("twin/" + name, [=](ab::Row& row) {
    row.adopt(nullptr);
    const ab::StreamRef side = row.make<ab::Stream>();
    return ab::Workload{[=] { operation(side); }, clock};
  });
}

void register_twins() {
  using std::chrono::microseconds;
  using std::chrono::steady_clock;
  for (const int length : {2, 10, 100, 1000}) {
    const auto launch = [=](ab::StreamRef /*side*/) { ab::spin(nullptr, microseconds{length}); };
    add_twin("kernel_" + std::to_string(length) + "us", Clock::device, launch);
    if (length >= 100) add_twin("total_" + std::to_string(length) + "us", Clock::total, launch);
  }
  add_twin("side_stream_100us", Clock::total,
           [](ab::StreamRef side) { ab::spin(side, microseconds{100}); });
  add_twin("host_30us", Clock::total, [](ab::StreamRef /*side*/) {
    const auto end = steady_clock::now() + microseconds{30};
    ab::spin(nullptr, {});
    while (steady_clock::now() < end) {
    }
  });
}

void register_rows() {
  using ab::MemoryKind;
  ab::Suite{}.register_families();
  register_twins();
  add(10, "host/pool", reuse<ab::Pool>);
  add(10, "host/malloc_async", reuse<ab::MallocAsync>);
  add(10, "host/cuda_malloc", reuse<ab::CudaMalloc>);
  add(10, "host/pageable_copy", pageable_copy);
  add(10, "host/small_launch", small_launch);
  add(10, "gpu/total/kernel", kernel(100, Clock::total));
  add(10, "gpu/total/memset", memset_of(200, Clock::total));
  add(10, "gpu/total/device_copy", copy_of(100, MemoryKind::device, Clock::total));
  add(10, "gpu/total/pinned_upload", copy_of(10, MemoryKind::pinned, Clock::total));
  add(10, "gpu/device/memset", memset_of(200, Clock::device));
  add(10, "gpu/graph/kernel", kernel(20, Clock::graph));
  add(10, "memory/scratch", scratch);
  add(2, "kernel_50us", kernel(50, Clock::device));
  add(2, "kernel_1ms", kernel(1000, Clock::device));
  add(2, "memsets_16MiB", fifty_memsets(16));
  add(2, "memsets_64MiB", fifty_memsets(64));
  add(2, "device_copy_100MiB", copy_of(100, MemoryKind::device, Clock::device));
}

}  // namespace

int main(int argc, char** argv) { return ab::run(argc, argv, register_rows); }
