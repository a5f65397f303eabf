// Prints, as JSON, CUPTI's median duration in nanoseconds for each of the known operations: queued
// behind a gate, and replayed as a graph. It uses none of the sampling that it is there to check.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <stdexcept>
#include <vector>

#include <cupti.h>

#include <allocbench/timing/series.hpp>

#include "known_operations.hpp"

namespace {

namespace ab = allocbench;
using namespace std::chrono_literals;

constexpr int batch = 128;
constexpr int batches = 8;

std::mutex mutex;
ab::Series durations;

void require(CUptiResult result) {
  if (result != CUPTI_SUCCESS) throw std::runtime_error("CUPTI error " + std::to_string(result));
}

template <class Record>
void add_duration(const CUpti_Activity* activity) {
  const auto* record = reinterpret_cast<const Record*>(activity);
  const std::lock_guard lock{mutex};
  durations.add(static_cast<double>(record->end - record->start));
}

void give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *bytes = std::size_t{8} << 20;
  *buffer = new std::uint8_t[*bytes];
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*bytes*/, std::size_t used) {
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      add_duration<CUpti_ActivityKernel10>(record);
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) add_duration<CUpti_ActivityMemset4>(record);
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) add_duration<CUpti_ActivityMemcpy6>(record);
  }
  delete[] buffer;
}

/// The gate's own kernel is one record in 129, which a median ignores.
double median_duration(ab::StreamRef stream, const trials::Operation& queue_batch) {
  ab::Gate gate;
  for (int round = 0; round <= batches; ++round) {
    gate.close(stream, 50ms);
    queue_batch();
    gate.open();
    stream.synchronize();
    require(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    const std::lock_guard lock{mutex};
    if (round == 0) durations = {};  // The warm-up.
  }
  const std::lock_guard lock{mutex};
  if (durations.size() < std::size_t{batch} * batches)
    throw std::runtime_error("CUPTI lost records");
  return durations.quantile(0.5);
}

double median_duration_in_graph(ab::StreamRef stream, const trials::Operation& queue_batch) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ab::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "beginning a capture");
  queue_batch();
  ab::check(cudaStreamEndCapture(stream, &graph), "ending a capture");
  ab::check(cudaGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
  const double median = median_duration(
      stream, [&] { ab::check(cudaGraphLaunch(executable, stream), "launching a graph"); });
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  return median;
}

}  // namespace

int main() try {
  require(cuptiActivityRegisterCallbacks(give_buffer, read_buffer));
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET,
                          CUPTI_ACTIVITY_KIND_MEMCPY}) {
    require(cuptiActivityEnable(kind));
  }
  const char* separator = "{";
  for (const auto& [name, prepare] : trials::known_operations()) {
    ab::Row row;
    const auto queue_batch = [operation = prepare(row)] {
      for (int i = 0; i < batch; ++i) operation();
    };
    std::cout << separator << '"' << name << R"(": {"stream": )"
              << median_duration(row.stream(), queue_batch) << R"(, "graph": )"
              << median_duration_in_graph(row.stream(), queue_batch) << '}';
    separator = ", ";
  }
  std::cout << "}\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
