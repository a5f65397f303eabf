#include <numeric>

#include <allocbench/bench/verify.hpp>
#include <allocbench/tensor/copy.hpp>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

using Word = std::uint32_t;
using Words = Tensor<Word>;

template <class Read>
Word sum_of(const Words& tensor, const Read& read_element) {
  const std::size_t rows = tensor.shape()[0];
  const std::size_t columns = tensor.shape()[1];
  Word sum = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column) sum += read_element(row, column);
  }
  return sum;
}

Word checked(const Words& tensor) {
  return sum_of(tensor,
                [&](std::size_t row, std::size_t column) { return tensor.at(row, column); });
}

Word unchecked_view(const Words& tensor) { return sum_of(tensor, tensor.view().matrix()); }

Word flat(const Words& tensor) {
  Word sum = 0;
  for (std::size_t i = 0; i < tensor.size(); ++i) sum += tensor[i];
  return sum;
}

Word raw_pointer(const Words& tensor) {
  return sum_of(
      tensor, [data = tensor.data(), columns = tensor.shape()[1]](
                  std::size_t row, std::size_t column) { return data[(row * columns) + column]; });
}

Word each_element(const Words& tensor) {
  return sum_of(tensor,
                [&](std::size_t row, std::size_t column) { return read(tensor, row, column); });
}

Word download_once(const Words& tensor) {
  return unchecked_view(clone(tensor, MemoryKind::pageable));
}

/// One operation sums every element.
Workload index_workload(Row& row, const Shape& shape, MemoryKind kind, Word (*sum)(const Words&)) {
  Words host = empty<Word>(shape, MemoryKind::pageable);
  fill_pattern(host.view().as_bytes(), {}, std::nullopt);
  const Word expected = std::accumulate(host.begin(), host.end(), Word{0});
  const Words& tensor =
      row.keep(kind == MemoryKind::device ? upload(host, row.stream()) : std::move(host));
  Word& result = row.make<Word>();
  Workload workload{[&tensor, &result, sum] {
    result = sum(tensor);
    benchmark::ClobberMemory();
  }};
  workload.bytes = tensor.bytes();
  workload.capture = Capture::never;
  workload.poison = [&result, expected] { result = ~expected; };
  workload.verify = [&result, expected] {
    if (result != expected)
      throw Mismatch("the sum is " + std::to_string(result) + ", not " + std::to_string(expected));
  };
  return workload;
}

}  // namespace

void register_index(const Family& family) {
  const auto add = [&](MemoryKind kind, const char* strategy, Word (*sum)(const Words&)) {
    const bool on_device = kind == MemoryKind::device;
    const Shape shape = on_device ? Shape{32, 32} : Shape{1000, 1000};
    family.add(on_device ? "device" : "host", strategy, shape.name(),
               [=](Row& row) { return index_workload(row, shape, kind, sum); });
  };
  add(MemoryKind::pageable, "checked", checked);
  add(MemoryKind::pageable, "view", unchecked_view);
  add(MemoryKind::pageable, "flat", flat);
  add(MemoryKind::pageable, "raw_pointer", raw_pointer);
  add(MemoryKind::device, "each_element", each_element);
  add(MemoryKind::device, "download_once", download_once);
}

}  // namespace allocbench::built_in
