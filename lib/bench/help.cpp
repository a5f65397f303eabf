#include "help.hpp"

#include <algorithm>

#include <allocbench/bench/help.hpp>

#include "session.hpp"
#include "text/text.hpp"

namespace allocbench {

const char* options_help() noexcept {
  return R"(Measures what it costs to create and move tensors on a GPU.
Rows are named family/case/strategy/size; --benchmark_list_tests lists them.

  --device=cuda:N   The GPU to use (default: the current one). With cpu, only the rows that
                    need no GPU run.
  --sizes=LIST      Replaces the default sizes: bytes (4096, 4KiB, 1MB, 1.5GiB) or shapes of
                    --dtype elements (500000x1000), with commas between.
  --dtype=TYPE      uint8, int8, int16, half, bfloat16, int32, float (default), int64, double,
                    or any type of --layout. Short names such as bf16 work in both.
  --cache=hot|cold  With cold, the GPU's L2 cache is flushed before each operation.
  --clock=CLOCK     The clock behind each row's time (default: device for rows that are all GPU
                    work, else total). The counters hold all that a row has:
                      host    how long the call holds the calling thread
                      device  GPU work alone
                      total   until the results are usable
                      graph   GPU work alone, replayed as a CUDA graph
  --trace=FILE      Replays an allocation log in RMM's format. May be repeated.
  --layout=SHAPE:AXES[:TYPE[:TYPE]]
                    Replaces the layout family's cases with your own permutation and cast, such
                    as 64x224x224x3:0,3,1,2:uint8:half. May be repeated.
  --list_gpus       Describes each visible GPU, as JSON, and runs nothing.

Examples:
  --benchmark_filter='^create/zeros/.*/2048x2048'
  --benchmark_filter='^copy/pageable_to_device' --sizes=16MiB,500000x1000
  --benchmark_filter='^fill' --dtype=half --cache=cold
  --benchmark_out=baseline.json

Exit status: 0 all well, 1 a row failed, 2 unusable arguments or input.
)";
}

void describe_family(const std::string& name, const std::string& summary) {
  detail::session().families.emplace_back(detail::printable(name), detail::printable(summary));
}

std::string detail::families_help() {
  const auto& families = session().families;
  if (families.empty()) return {};
  std::size_t width = 0;
  for (const auto& family : families) width = std::max(width, columns(family.first));
  std::string text = "\nFamilies (run one with --benchmark_filter=^NAME/):\n";
  for (const auto& [name, summary] : families)
    text += "  " + padded(name, width + 2) + summary + '\n';
  return text;
}

}  // namespace allocbench
