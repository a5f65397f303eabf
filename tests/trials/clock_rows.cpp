// Rows whose right answer can be had another way. clocks.py sets them against it.

#include <optional>

#include <allocbench/bench/run.hpp>

#include "known_operations.hpp"

namespace {

namespace ab = allocbench;
using Launch = std::function<void(std::chrono::microseconds)>;

Launch on(ab::StreamRef stream) {
  return [stream](std::chrono::microseconds duration) { ab::spin(stream, duration); };
}

/// Where a kernel may go. Only `own` is the stream that the timer was told of.
std::map<std::string, std::function<Launch(ab::Row&)>> places() {
  return {
      {"own", [](ab::Row& row) { return on(row.stream()); }},
      {"default", [](ab::Row&) { return on(cudaStreamLegacy); }},
      {"per_thread", [](ab::Row&) { return on(cudaStreamPerThread); }},
      {"undeclared", [](ab::Row& row) { return on(row.make<ab::Stream>()); }},
      // Made at the first call, as a library makes one.
      {"library",
       [](ab::Row& row) -> Launch {
         return [&hidden = row.make<std::optional<ab::Stream>>()](auto duration) {
           ab::spin(hidden ? *hidden : hidden.emplace(), duration);
         };
       }},
  };
}

/// `stray/PLACE/MICROSECONDS/BATCH`, where a batch of 0 is the usual one.
void register_strays() {
  for (const auto& [place, prepare] : places()) {
    ab::register_row("stray/" + place, [prepare = prepare](ab::Row& row) {
      row.stream();
      const std::chrono::microseconds duration{row.range(0)};
      ab::Workload workload{[=, launch = prepare(row)] { launch(duration); }};
      workload.batch = static_cast<std::size_t>(row.range(1));
      return workload;
    })->ArgsProduct({{20, 200, 2000}, {0, 1}});
  }
}

}  // namespace

int main(int argc, char** argv) {
  return ab::run(argc, argv, [] {
    for (const auto& [name, prepare] : trials::known_operations()) {
      ab::register_row("known/" + name, [prepare = prepare](ab::Row& row) {
        return ab::Workload{prepare(row), ab::Clock::graph};
      });
    }
    register_strays();
  });
}
