// A row whose kernel faults, between rows that are well.

#include <allocbench/bench/row.hpp>
#include <allocbench/bench/run.hpp>
#include <allocbench/timing/gate.hpp>

namespace {

namespace ab = allocbench;

__global__ void write_to(int* address) { *address = 1; }

ab::Workload spins(ab::Row& row) {
  return {[stream = row.stream().get()] { ab::spin(stream, std::chrono::microseconds{10}); }};
}

ab::Workload faults(ab::Row& row) {
  return {[stream = row.stream().get()] { write_to<<<1, 1, 0, stream>>>(nullptr); }};
}

}  // namespace

int main(int argc, char** argv) {
  return ab::run(argc, argv, [] {
    ab::register_row("before", spins);
    ab::register_row("culprit", faults);
    ab::register_row("after", spins);
    ab::register_row("on_the_host", [](ab::Row&) { return ab::Workload{[] {}}; });
  });
}
