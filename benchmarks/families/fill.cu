#include <thrust/fill.h>

#include <allocbench/bench/buffers.hpp>
#include <allocbench/bench/dtype.cuh>
#include <allocbench/interop/thrust.cuh>
#include <allocbench/tensor/fill.cuh>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

enum class Strategy { memset, thrust, kernel };
constexpr const char* strategy_names[] = {"memset", "thrust", "kernel"};

template <class T>
Workload fill_workload(Row& row, Strategy strategy, int byte, const Size& size) {
  const StreamRef stream = row.stream();
  const View<T> to = buffer<T>(row, {count_of(size, sizeof(T))}, MemoryKind::device);
  const T value = element_of<T>(byte);
  Workload workload{[=] {
                      switch (strategy) {
                        case Strategy::memset:
                          return check(cudaMemsetAsync(to.data(), byte, to.bytes(), stream),
                                       "cudaMemsetAsync");
                        case Strategy::thrust:
                          return thrust::fill(thrust_policy(stream), to.begin(), to.end(), value);
                        case Strategy::kernel:
                          return allocbench::fill(to, value, stream);
                      }
                    },
                    Clock::device};
  workload.bytes = to.bytes();
  workload.capture = Capture::always;
  workload.poison = [=] { poison(to.as_bytes(), stream); };
  workload.verify = [=] { verify_filled(to.as_bytes(), &value, sizeof value, stream); };
  return workload;
}

}  // namespace

void register_fill(const Family& family) {
  for (const int byte : {0, value_byte}) {
    for (const Size& size : family.sizes("4KiB,1MiB,16MiB,256MiB,1GiB")) {
      for (const Strategy strategy : {Strategy::memset, Strategy::thrust, Strategy::kernel}) {
        family.add(byte == 0 ? "zero" : "value", strategy_names[static_cast<int>(strategy)],
                   size.name(), [=](Row& row) {
                     return with_dtype([&](auto element) {
                       return fill_workload<decltype(element)>(row, strategy, byte, size);
                     });
                   });
      }
    }
  }
}

}  // namespace allocbench::built_in
