// Puts an allocator and a copy routine of your own through the families, beside the built-in ones.

#include <algorithm>

#include <allocbench/bench/run.hpp>
#include <allocbench/bench/suite.hpp>

#include "rounding_allocator.hpp"

namespace ab = allocbench;

void copy_in_chunks(ab::Bytes to, ab::ConstBytes from, ab::StreamRef stream) {
  constexpr std::size_t chunk = 1 << 20;
  for (std::size_t done = 0; done < to.size(); done += chunk) {
    ab::check(cudaMemcpyAsync(to.data() + done, from.data() + done,
                              std::min(chunk, to.size() - done), cudaMemcpyDefault, stream),
              "cudaMemcpyAsync");
  }
}

bool is_pinned_upload(ab::MemoryKind to, ab::MemoryKind from) {
  return to == ab::MemoryKind::device && from == ab::MemoryKind::pinned;
}

int main(int argc, char** argv) {
  return ab::run(argc, argv, [] {
    ab::Suite suite;
    suite.add_allocator("rounding", [](ab::Device device) { return RoundingAllocator{device}; });
    suite.add_copy_route("chunked", copy_in_chunks, is_pinned_upload);
    suite.register_families({{"create", "alloc", "copy"}, "mine", "64KiB,16MiB"});
  });
}
