// bench_alloc with one more row, a memset that does 7% more work when PLANT_SLOWDOWN is set.

#include <cstdlib>

#include <allocbench/bench/run.hpp>
#include <allocbench/bench/suite.hpp>
#include <allocbench/tensor/tensor.hpp>

namespace ab = allocbench;

int main(int argc, char** argv) {
  return ab::run(argc, argv, [] {
    ab::Suite{}.register_families();
    ab::register_row("planted/zero/memset/all", [](ab::Row& row) {
      const std::size_t mebibytes = std::getenv("PLANT_SLOWDOWN") != nullptr ? 535 : 500;
      auto& memory = row.keep(ab::empty<char>({mebibytes << 20}, row.stream()));
      const auto fill = [&memory, stream = row.stream().get()] {
        ab::check(cudaMemsetAsync(memory.data(), 0, memory.bytes(), stream), "cudaMemsetAsync");
      };
      return ab::Workload{fill, ab::Clock::device};
    });
  });
}
