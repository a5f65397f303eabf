#include <algorithm>
#include <iterator>

#include <allocbench/layout/transfer.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/suite/buffers.hpp>
#include <allocbench/suite/rotating_source.hpp>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

/// Calls `visit(to, from)` for each tensor of a model that fills these bytes: matrices of 16 KiB to
/// 9 MiB, as in ResNet-50, with four vectors after each.
template <class Visit>
void for_each_weight(Bytes to, ConstBytes from, const Visit& visit) {
  constexpr std::size_t matrix_kib[] = {16, 144, 64, 256, 576, 1024, 2304, 1024, 4096, 9216, 4096};
  for (std::size_t offset = 0, i = 0; offset < to.size(); ++i) {
    const std::size_t kib = i % 5 == 0 ? matrix_kib[i / 5 % std::size(matrix_kib)] : 2;
    const std::size_t bytes = std::min(kib << 10, to.size() - offset);
    visit(to.part(offset, bytes), from.part(offset, bytes));
    offset += bytes;
  }
}

/// Untimed. Returns the call that moves every tensor.
using MoveWeights = std::function<void(Bytes to, ConstBytes from)>;

template <Route route>
MoveWeights one_by_one(Row& row) {
  return [stream = StreamRef{row.stream()}](Bytes to, ConstBytes from) {
    for_each_weight(to, from, [&](Bytes a, ConstBytes b) { copy_bytes(a, b, stream, route); });
  };
}

MoveWeights as_one_transfer(Row& row) {
  return [&row, &pool = row.make<Pool>(row.device())](Bytes to, ConstBytes from) {
    Transfer transfer;
    for_each_weight(to, from, [&](Bytes a, ConstBytes b) { transfer.add(a, b); });
    transfer.run(row.stream(), pool);
  };
}

Workload weights_workload(Row& row, std::size_t bytes, bool up, const MoveWeights& move) {
  const StreamRef stream = row.stream();
  auto& source =
      row.make<RotatingSource>(row, bytes, up ? MemoryKind::pageable : MemoryKind::device);
  const Bytes to = output_buffer(row, {bytes}, up ? MemoryKind::device : MemoryKind::pageable);
  Workload workload{[&source, to, move] { move(to, source.window(source.advance())); }};
  workload.bytes = bytes;
  workload.gated = false;
  workload.capture = Capture::never;
  workload.note = source.note();
  workload.poison = [=] { poison(to, stream); };
  workload.verify = [=, &source] { verify_pattern(to, source.pattern(), stream); };
  return workload;
}

}  // namespace

void register_weights(const Family& family, const Size& size) {
  for (const bool up : {true, false}) {
    const char* name = up ? "weights_up" : "weights_down";
    family.add(
        name, "link", size.name(), [=](Row& row) { return link_workload(row, bytes_of(size), up); },
        Role::limit);
    const auto add = [&](const char* strategy, MoveWeights (*make)(Row&)) {
      family.add(name, strategy, size.name(),
                 [=](Row& row) { return weights_workload(row, bytes_of(size), up, make(row)); });
    };
    add("stock", one_by_one<Route::stock>);
    add("auto_each", one_by_one<Route::automatic>);
    add("staged", as_one_transfer);
  }
}

}  // namespace allocbench::built_in
