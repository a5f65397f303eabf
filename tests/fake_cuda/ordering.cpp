// Queues of deferred work, and what is ordered after what.

#include <algorithm>
#include <thread>

#include "state.hpp"

namespace fake_cuda {
namespace {

bool conflict(const Access& a, const Access& b) {
  return (a.writes || b.writes) && a.address < b.address + b.bytes &&
         b.address < a.address + a.bytes;
}

/// Whether an unfinished operation after the first `ordered` of the stream clashes with `access`.
bool clashes(const Stream& stream, std::uint64_t ordered, const Access& access) {
  const auto skipped = static_cast<std::ptrdiff_t>(ordered - std::min(ordered, stream.finished));
  return std::any_of(stream.queue.begin() + skipped, stream.queue.end(), [&](const Operation& op) {
    return std::any_of(op.accesses.begin(), op.accesses.end(),
                       [&](const Access& other) { return conflict(access, other); });
  });
}

std::uint64_t ordered_count(const Clock& clock, const Stream& stream) {
  for (const Mark& mark : clock) {
    if (mark.stream.get() == &stream) return mark.count;
  }
  return 0;
}

void check_order(const Stream& stream, const Access& access) {
  for (const auto& [id, other] : state().busy) {
    if (other.get() != &stream && clashes(*other, ordered_count(stream.clock, *other), access)) {
      violation("unordered access to the same memory by streams " + std::to_string(stream.id) +
                " and " + std::to_string(id));
    }
  }
}

/// Mapped memory may have several addresses, which clash with each other.
void add_physical(const Access& access, std::vector<Access>& accesses) {
  const std::uintptr_t end = access.address + access.bytes;
  for (std::uintptr_t address = access.address; address < end;) {
    const auto* region = find_region(address);
    if (region == nullptr || region->second.kind != Region::Kind::mapped) return;
    const std::uintptr_t next = std::min(end, region->first + region->second.bytes);
    accesses.push_back({region->second.storage->physical_address + (address - region->first),
                        next - address, access.writes});
    address = next;
  }
}

/// The legacy stream and the blocking streams of a device wait for each other.
Clock implicit_dependencies(const Stream& stream) {
  Clock clock;
  if (stream.kind == Stream::Kind::non_blocking) return clock;
  for (const auto& entry : state().busy) {
    const StreamPtr& other = entry.second;
    if (other->device != stream.device || other->kind == Stream::Kind::non_blocking ||
        other->kind == stream.kind) {
      continue;
    }
    merge(clock, other->clock);
    merge(clock, {{other, other->queued()}});
  }
  return clock;
}

void start_host_function(const std::shared_ptr<Gate>& gate) {
  gate->started = true;
  std::thread{[gate] {
    gate->host_function();
    const std::lock_guard<std::mutex> lock{state().mutex};
    gate->open = true;
    state().gate_opened.notify_all();
  }}.detach();
}

bool pass(const std::shared_ptr<Gate>& gate, bool may_block) {
  if (gate->host_function && !gate->started) start_host_function(gate);
  if (!may_block) return false;
  gate->blocked_host = true;
  if (!gate->host_function) gate->open = true;
  state().gate_opened.wait(state().mutex, [&] { return gate->open; });
  return true;
}

void run_first(Stream& stream) {
  if (stream.queue.front().effect) stream.queue.front().effect();
  stream.queue.pop_front();
  ++stream.finished;
  if (!stream.queue.empty()) return;
  stream.clock.clear();
  state().busy.erase(stream.id);
}

}  // namespace

void merge(Clock& into, const Clock& from) {
  for (const Mark& mark : from) {
    if (mark.reached()) continue;
    const auto same = std::find_if(into.begin(), into.end(),
                                   [&](const Mark& own) { return own.stream == mark.stream; });
    if (same == into.end()) {
      into.push_back(mark);
    } else {
      same->count = std::max(same->count, mark.count);
    }
  }
  into.erase(std::remove_if(into.begin(), into.end(), std::mem_fn(&Mark::reached)), into.end());
}

bool is_ordered_before(const Mark& mark, const Stream& stream) {
  return mark.reached() || mark.stream.get() == &stream ||
         ordered_count(stream.clock, *mark.stream) >= mark.count;
}

Mark enqueue(const StreamPtr& stream, Operation operation) {
  check_implicit_capture(*stream, /*invalidates=*/true);
  if (stream->capture != nullptr) {
    require(!stream->capture->invalidated, cudaErrorStreamCaptureInvalidated);
    std::vector<Access>& kept = state().graphs.at(stream->capture->graph).accesses;
    kept.insert(kept.end(), operation.accesses.begin(), operation.accesses.end());
    return {};
  }
  for (const Access access : std::vector{operation.accesses})
    add_physical(access, operation.accesses);
  merge(operation.after, implicit_dependencies(*stream));
  merge(stream->clock, operation.after);
  for (const Access& access : operation.accesses) check_order(*stream, access);
  stream->queue.push_back(std::move(operation));
  state().busy.emplace(stream->id, stream);
  return {stream, stream->queued()};
}

bool run_until(const Mark& mark, bool may_block) {
  // Another thread may run this queue while the mutex is dropped, so each step starts afresh.
  while (!mark.reached()) {
    const Operation& first = mark.stream->queue.front();
    const auto pending =
        std::find_if_not(first.after.begin(), first.after.end(), std::mem_fn(&Mark::reached));
    if (pending != first.after.end()) {
      if (!run_until(Mark{*pending}, may_block)) return false;
    } else if (const auto gate = first.gate; gate != nullptr && !gate->open) {
      if (!pass(gate, may_block)) return false;
    } else {
      run_first(*mark.stream);
    }
  }
  return true;
}

Clock end_of(const StreamPtr& stream) {
  Clock clock = stream->kind == Stream::Kind::legacy ? implicit_dependencies(*stream) : Clock{};
  merge(clock, {{stream, stream->queued()}});
  return clock;
}

void finish(const Clock& clock) {
  for (const Mark& mark : clock) run_until(mark, /*may_block=*/true);
  retire_graphs();
}

void finish_device(int device) {
  Clock clock;
  for (const auto& entry : state().busy) {
    const StreamPtr& stream = entry.second;
    if (device == every_device || stream->device == device) {
      clock.push_back({stream, stream->queued()});
    }
  }
  finish(clock);
}

void expect_unused(std::uintptr_t address, std::size_t bytes) {
  for (const auto& [id, stream] : state().busy) {
    if (clashes(*stream, 0, {address, bytes, /*writes=*/true})) {
      violation("the memory is still in use by stream " + std::to_string(id));
    }
  }
}

}  // namespace fake_cuda
