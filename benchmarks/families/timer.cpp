#include <chrono>

#include <allocbench/suite/buffers.hpp>
#include <allocbench/timing/gate.hpp>

#include "families.hpp"

// Rows whose right answer is known, or can be had another way, for checking the instrument.

namespace allocbench::built_in {
namespace {

/// The two events alone: the least that a sample of one operation can read.
Workload empty_sample(Row& row) {
  row.stream();
  Workload workload{[] {}, Clock::device};
  workload.batch = 1;
  workload.capture = Capture::never;
  return workload;
}

Workload known_kernel(Row& row, std::chrono::microseconds duration) {
  Workload workload{[duration, stream = StreamRef{row.stream()}] { spin(stream, duration); },
                    Clock::device};
  workload.capture = Capture::always;
  return workload;
}

/// As many as the stream will queue, to set beside fill/zero/memset/4KiB. It may read higher: an
/// H100 takes longer over a memset while hundreds more wait behind it.
Workload long_batch(Row& row) {
  const StreamRef stream = row.stream();
  const Bytes to = buffer(row, {4096}, MemoryKind::device);
  Workload workload{
      [=] { check(cudaMemsetAsync(to.data(), 0, to.size(), stream), "cudaMemsetAsync"); },
      Clock::device};
  workload.batch = 900;
  workload.capture = Capture::always;
  workload.bytes = to.size();
  workload.poison = [=] { poison(to, stream); };
  workload.verify = [=] { verify_filled(to, "", 1, stream); };
  return workload;
}

/// What one would write by hand, with no events: a few copies and a wait, on the host's clock.
Workload plain_loop(Row& row, MemoryKind to_kind, MemoryKind from_kind, std::size_t bytes) {
  constexpr std::size_t copies = 4;
  const StreamRef stream = row.stream();
  const Bytes to = buffer(row, {bytes}, to_kind);
  const Bytes from = random_buffer(row, {bytes}, from_kind);
  Workload workload{
      [=] {
        for (std::size_t i = 0; i < copies; ++i)
          check(cudaMemcpyAsync(to.data(), from.data(), bytes, cudaMemcpyDefault, stream),
                "cudaMemcpyAsync");
        stream.synchronize();
      },
      Clock::host};
  workload.items = copies;
  workload.bytes = bytes;
  workload.gated = false;
  workload.poison = [=] { poison(to, stream); };
  workload.verify = [=] { verify_pattern(to, {}, stream); };
  return workload;
}

}  // namespace

void register_timer(const Family& family) {
  // These rows check the instrument: they are not ways to do one thing.
  const auto add = [&](const std::string& case_name, const char* strategy, const char* size,
                       Family::Prepare prepare) {
    family.add(case_name, strategy, size, std::move(prepare), Role::unranked);
  };
  add("empty", "events", "0us", empty_sample);
  for (const auto& known : {std::pair{"100us", std::chrono::microseconds{100}},
                            std::pair{"10ms", std::chrono::microseconds{10000}}}) {
    add("kernel", "spin", known.first,
        [duration = known.second](Row& row) { return known_kernel(row, duration); });
  }
  add("memset", "long_batch", "4KiB", long_batch);
  const auto add_plain_loop = [&](MemoryKind to, MemoryKind from, const char* size) {
    add(name(from) + std::string{"_to_"} + name(to), "plain_loop", size,
        [=](Row& row) { return plain_loop(row, to, from, bytes_of(Size::parse(size))); });
  };
  add_plain_loop(MemoryKind::device, MemoryKind::pinned, "256MiB");
  add_plain_loop(MemoryKind::pinned, MemoryKind::device, "256MiB");
  add_plain_loop(MemoryKind::device, MemoryKind::device, "1GiB");
}

}  // namespace allocbench::built_in
