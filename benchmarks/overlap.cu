#include <allocbench/memory/pool.hpp>
#include <allocbench/tensor/normal.cuh>

#include "family.hpp"

namespace allocbench::suite {
namespace {

// Integers, so that random bytes are valid input and sums are exact.
using Word = std::uint32_t;

__global__ void add_words(Word* sum, const Word* a, const Word* b, std::size_t count) {
  for (std::size_t i = detail::thread_index(); i < count; i += detail::thread_count())
    sum[i] = a[i] + b[i];
}

void add(View<Word> sum, View<Word> a, View<Word> b, StreamRef stream) {
  detail::launch("add_words", add_words, sum.size(), stream, sum.data(), a.data(), b.data(),
                 sum.size());
}

/// One operation a sample: in a batch, each would overlap the next.
Workload on_streams(Workload workload, std::vector<StreamRef> streams) {
  workload.batch = 1;
  workload.other_streams = std::move(streams);
  return workload;
}

enum class Spoiler { none, legacy_stream, cuda_malloc, pinned_alloc };

void spoil(Spoiler spoiler, Bytes scratch, StreamRef stream) {
  if (spoiler == Spoiler::legacy_stream)
    check(cudaMemsetAsync(scratch.data(), 0, scratch.size(), cudaStreamLegacy), "cudaMemsetAsync");
  if (spoiler == Spoiler::cuda_malloc)
    empty<std::byte>(scratch.shape(), stream, MemoryKind::device);
  if (spoiler == Spoiler::pinned_alloc)
    empty<std::byte>(scratch.shape(), stream, MemoryKind::pinned);
}

/// Uploads two vectors, adds them and downloads the sum, a chunk on each stream.
Workload add_workload(Row& row, const Size& size, MemoryKind kind, std::size_t chunks,
                      Spoiler spoiler) {
  const StreamRef stream = row.stream();
  const std::size_t count = count_of(size, sizeof(Word));
  const View<Word> inputs = random_buffer<Word>(row, {2 * count}, kind);
  const View<Word> output = output_buffer<Word>(row, {count}, kind);
  const View<Word> on_gpu = buffer<Word>(row, {3 * count}, MemoryKind::device);
  const Bytes scratch = buffer(row, {4096}, MemoryKind::device);
  std::vector<StreamRef> streams;
  // Blocking streams, as cudaStreamCreate makes: only they wait for the legacy stream.
  while (streams.size() < chunks)
    streams.push_back(row.make<Stream>(row.device(), cudaStreamDefault));

  Workload workload{[=] {
    for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
      const std::size_t first = count * chunk / chunks;
      const auto part = [&](View<Word> whole, std::size_t vector) {
        return whole.part((vector * count) + first, (count * (chunk + 1) / chunks) - first);
      };
      if (chunk != 0) spoil(spoiler, scratch, streams[chunk]);
      copy(part(on_gpu, 0), part(inputs, 0), streams[chunk], Route::stock);
      copy(part(on_gpu, 1), part(inputs, 1), streams[chunk], Route::stock);
      add(part(on_gpu, 2), part(on_gpu, 0), part(on_gpu, 1), streams[chunk]);
      copy(part(output, 0), part(on_gpu, 2), streams[chunk], Route::stock);
    }
  }};
  workload.bytes = 3 * output.bytes();
  workload.poison = [=] {
    poison(output.as_bytes(), stream);
    poison(on_gpu.as_bytes(), stream);
  };
  workload.verify = [=] {
    fill_pattern(on_gpu.as_bytes(), {}, stream);
    add(on_gpu.part(2 * count, count), on_gpu.part(0, count), on_gpu.part(count, count), stream);
    verify_equal(output.as_bytes(), on_gpu.part(2 * count, count).as_bytes(), stream);
  };
  return on_streams(std::move(workload), streams);
}

Workload both_directions_workload(Row& row, std::size_t bytes, bool two_streams) {
  const StreamRef stream = row.stream();
  const StreamRef second = two_streams ? row.make<Stream>(row.device()) : stream;
  const Bytes up_from = random_buffer(row, {bytes}, MemoryKind::pinned);
  const Bytes up_to = buffer(row, {bytes}, MemoryKind::device);
  const Bytes down_from = random_buffer(row, {bytes}, MemoryKind::device);
  const Bytes down_to = buffer(row, {bytes}, MemoryKind::pinned);
  Workload workload{[=] {
    copy_bytes(up_to, up_from, stream);
    copy_bytes(down_to, down_from, second);
  }};
  workload.bytes = 2 * bytes;
  workload.poison = [=] {
    for (const Bytes& to : {up_to, down_to}) poison(to, stream);
  };
  workload.verify = [=] {
    for (const Bytes& to : {up_to, down_to}) verify_pattern(to, {}, stream);
  };
  return on_streams(std::move(workload), {second});
}

/// Creates a normal tensor while the row's stream does other work: an addition of tensors of the
/// same size, which competes for memory, or an upload of a sixteenth of one, which does not.
Workload init_workload(Row& row, const Size& size, bool during_upload, bool pooled, bool on_side) {
  constexpr std::uint64_t seed = 7;
  const StreamRef stream = row.stream();
  const StreamRef side = on_side ? row.make<Stream>(row.device()) : stream;
  const AllocatorRef allocator =
      pooled ? row.make<Pool>(row.device()) : plain_allocator(MemoryKind::device);
  const std::size_t count = count_of(size, sizeof(float));
  const View<Word> a = random_buffer<Word>(row, {count}, MemoryKind::device);
  const View<Word> b = random_buffer<Word>(row, {count}, MemoryKind::device);
  const View<Word> host =
      random_buffer<Word>(row, {during_upload ? count / 16 : 0}, MemoryKind::pinned);
  auto& last = row.make<Tensor<float>>();
  Workload workload{[=, &last] {
    last.reset();
    during_upload ? copy(a.part(0, host.size()), host, stream) : add(a, a, b, stream);
    last = normal<float>({count}, seed, side, allocator);
  }};
  workload.poison = [=, &last] { poison(last.view().as_bytes(), stream); };
  workload.verify = [=, &last] {
    verify_equal(last.view().as_bytes(), normal<float>({count}, seed, stream).view().as_bytes(),
                 stream);
  };
  return on_streams(std::move(workload), {side});
}

void register_transfers(const Family& family, const Size& size) {
  for (const MemoryKind kind : {MemoryKind::pinned, MemoryKind::pageable}) {
    for (const std::size_t chunks : {1, 2, 4, 8}) {
      family.add(std::string{"add_"} + name(kind), "streams_" + std::to_string(chunks), size.name(),
                 [=](Row& row) { return add_workload(row, size, kind, chunks, Spoiler::none); });
    }
  }
  for (const auto& spoiler : {std::pair{"legacy_stream", Spoiler::legacy_stream},
                              std::pair{"cuda_malloc", Spoiler::cuda_malloc},
                              std::pair{"pinned_alloc", Spoiler::pinned_alloc}}) {
    family.add("add_spoiled", spoiler.first, size.name(), [=](Row& row) {
      return add_workload(row, size, MemoryKind::pinned, 4, spoiler.second);
    });
  }
  for (const bool two : {false, true}) {
    family.add("both_directions", two ? "streams_2" : "streams_1", size.name(),
               [=](Row& row) { return both_directions_workload(row, bytes_of(size), two); });
  }
}

void register_initialisation(const Family& family, const Size& size) {
  for (const bool during_upload : {false, true}) {
    for (const bool pooled : {false, true}) {
      for (const bool on_side : {false, true}) {
        family.add(during_upload ? "init_during_upload" : "init_during_add",
                   std::string{pooled ? "pool" : "cuda_malloc"} + (on_side ? "_side_stream" : ""),
                   size.name(), [=](Row& row) {
                     return init_workload(row, size, during_upload, pooled, on_side);
                   });
      }
    }
  }
}

}  // namespace

void register_overlap(const Family& family) {
  for (const Size& size : family.sizes("64MiB")) register_transfers(family, size);
  for (const Size& size : family.sizes("8192x8192")) register_initialisation(family, size);
  register_overlap_sort(family);
}

}  // namespace allocbench::suite
