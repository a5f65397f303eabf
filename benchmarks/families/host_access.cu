#include <cstdint>

#include <allocbench/suite/buffers.hpp>
#include <allocbench/suite/for_each_index.cuh>

#include "host_access.hpp"

namespace allocbench::built_in {
namespace {

/// One item for each whole word, and then one for each byte that is left.
struct CopyWords {
  std::byte* to;
  const std::byte* from;
  std::size_t words;
  __device__ void operator()(std::size_t i) const {
    if (i < words) {
      reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
    } else {
      const std::size_t byte = (words * sizeof(uint4)) + (i - words);
      to[byte] = from[byte];
    }
  }
};

using Address = unsigned long long;

/// Each fills one of the GPU's cache lines, and holds the address of the next.
constexpr std::size_t node_bytes = 128;
/// Enough that a launch is under 1% of their time.
constexpr std::size_t reads_in_a_launch = 1000;

/// Where a walk along the nodes has got to, and the sum of the addresses that it has read.
struct Walk {
  Address at;
  Address sum;
};

__global__ void chase_kernel(Walk* walk, unsigned walker) {
  if (blockIdx.x != walker) return;
  Walk own = *walk;
  for (std::size_t read = 0; read < reads_in_a_launch; ++read) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    own.at = __ldcv(reinterpret_cast<const Address*>(own.at));  // Never from the GPU's cache.
    own.sum += own.at;
  }
  *walk = own;
}

/// One thread's reads of host memory, each of which needs the answer to the last.
Workload chase_workload(Row& row, std::size_t bytes) {
  const StreamRef stream = row.stream();
  const std::size_t nodes = bytes / node_bytes;
  if (nodes == 0) throw CannotRun("the size is less than one cache line");
  const View<Address> ring = buffer<Address>(row, {bytes / sizeof(Address)}, MemoryKind::pinned);
  const auto node = [=](std::size_t index) {
    return reinterpret_cast<Address>(ring.data()) + (index % nodes * node_bytes);
  };
  for (std::size_t i = 0; i < nodes; ++i)
    ring.data()[i * node_bytes / sizeof(Address)] = node(i + 1);

  const View<Walk> walk = buffer<Walk>(row, {1}, MemoryKind::device);
  const auto blocks = static_cast<unsigned>(row.device().attribute(cudaDevAttrMultiProcessorCount));
  auto& launches = row.make<std::size_t>();
  // Some multiprocessors are further from the link than others, so they take turns.
  Workload workload{[=, &launches] {
                      chase_kernel<<<blocks, 1, 0, stream>>>(walk.data(), launches++ % blocks);
                      check(cudaGetLastError(), "chase_kernel");
                    },
                    Clock::device};
  workload.items = reads_in_a_launch;
  workload.capture = Capture::never;  // A graph would replay one multiprocessor's turn.
  workload.poison = [=, &launches] {
    const Walk start{node(0), 0};
    check(cudaMemcpyAsync(walk.data(), &start, sizeof start, cudaMemcpyDefault, stream),
          "cudaMemcpyAsync");
    stream.synchronize();
    launches = 0;
  };
  workload.verify = [=, &launches] {
    Address sum = 0;
    for (std::size_t read = 1; read <= launches * reads_in_a_launch; ++read) sum += node(read);
    verify_filled(walk.as_bytes().part(offsetof(Walk, sum), sizeof sum), &sum, sizeof sum, stream);
  };
  workload.poison();
  return workload;
}

}  // namespace

void copy_by_kernel(Bytes to, ConstBytes from, StreamRef stream) {
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(to.data()) | reinterpret_cast<std::uintptr_t>(from.data());
  const std::size_t words = addresses % sizeof(uint4) == 0 ? to.size() / sizeof(uint4) : 0;
  for_each_index("copy_words", words + (to.size() - (words * sizeof(uint4))), stream,
                 CopyWords{to.data(), from.data(), words});
}

void register_latency(const Family& family) {
  for (const Size& size : family.sizes("2MiB")) {
    family.add(
        "read_pinned", "chase", size.name(),
        [=](Row& row) { return chase_workload(row, bytes_of(size)); }, Role::unranked);
  }
}

}  // namespace allocbench::built_in
