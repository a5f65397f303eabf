// Copies and fills.

#include <algorithm>
#include <cstring>

#include "state.hpp"

namespace fake_cuda {
namespace {

/// A pageable upload up to this size is buffered; a larger one waits for the stream.
constexpr std::size_t buffered_upload_bytes = std::size_t{1} << 20;

enum class Place { pageable, pinned, device };

Place place_of(std::uintptr_t address, std::size_t bytes) {
  const auto* region = find_region(address);
  if (region == nullptr) {
    const auto& ranges = state().address_ranges;
    require_valid(
        std::none_of(ranges.begin(), ranges.end(),
                     [&](const auto& range) { return address - range.first < range.second; }),
        "access to device addresses that are not mapped");
    return Place::pageable;
  }
  // CUDA refuses a range that starts in a registration and runs past it, and no harm is done.
  require(region->second.kind != Region::Kind::registered ||
          address + bytes <= region->first + region->second.bytes);
  require_accessible(address, bytes);
  return region->second.storage != nullptr ? Place::device : Place::pinned;
}

/// Calls `visit(data, offset, bytes)` for each run of the range. It stops at memory that was
/// released while in use, which was reported then.
template <class Visit>
void for_each_run(std::uintptr_t address, std::size_t bytes, Visit&& visit) {
  for (std::size_t done = 0; done < bytes;) {
    auto* region = find_region(address + done);
    if (region == nullptr) return;
    const std::size_t inside = address + done - region->first;
    const std::size_t run = std::min(bytes - done, region->second.bytes - inside);
    Storage* storage = region->second.storage.get();
    auto* start = storage ? storage->data() : reinterpret_cast<unsigned char*>(region->first);
    visit(start + inside, done, run);
    done += run;
  }
}

void store(std::uintptr_t to, const unsigned char* from, std::size_t bytes) {
  for_each_run(to, bytes, [&](unsigned char* data, std::size_t offset, std::size_t run) {
    std::memmove(data, from + offset, run);
  });
}

void load(unsigned char* to, std::uintptr_t from, std::size_t bytes) {
  for_each_run(from, bytes, [&](const unsigned char* data, std::size_t offset, std::size_t run) {
    std::memmove(to + offset, data, run);
  });
}

std::function<void()> transfer(void* to, Place target, const void* from, Place source,
                               std::size_t bytes) {
  auto* host_to = static_cast<unsigned char*>(to);
  const auto* host_from = static_cast<const unsigned char*>(from);
  if (source == Place::pageable && target == Place::pageable) {
    return [=] { std::memmove(to, from, bytes); };
  }
  if (target == Place::pageable) return [=] { load(host_to, address_of(from), bytes); };
  if (source == Place::pageable && state().machine.host_page_tables) {
    return [=] { store(address_of(to), host_from, bytes); };
  }
  if (source == Place::pageable) {
    return [=, snapshot = std::vector<unsigned char>(host_from, host_from + bytes)] {
      store(address_of(to), snapshot.data(), bytes);
    };
  }
  return [=] {
    for_each_run(address_of(from), bytes,
                 [&](const unsigned char* data, std::size_t offset, std::size_t run) {
                   store(address_of(to) + offset, data, run);
                 });
  };
}

cudaMemcpyKind direction(Place target, Place source) {
  if (target == Place::device) {
    return source == Place::device ? cudaMemcpyDeviceToDevice : cudaMemcpyHostToDevice;
  }
  return source == Place::device ? cudaMemcpyDeviceToHost : cudaMemcpyHostToHost;
}

void copy(void* to, Place target, const void* from, Place source, std::size_t bytes,
          cudaMemcpyKind kind, const StreamPtr& stream) {
  require(target == Place::pageable || !find_region(address_of(to))->second.read_only);
  const cudaMemcpyKind actual = direction(target, source);
  require_valid(kind == cudaMemcpyDefault || kind == actual, "the direction is not the pointers'");

  const bool host_only = actual == cudaMemcpyHostToHost;
  const bool large_upload = source == Place::pageable && bytes > buffered_upload_bytes;
  if (stream->capture == nullptr && (host_only || large_upload)) finish(end_of(stream));

  Operation operation;
  operation.accesses = {{address_of(to), bytes, /*writes=*/true}};
  if (source != Place::pageable) operation.accesses.push_back({address_of(from), bytes, false});
  operation.effect = transfer(to, target, from, source, bytes);
  const Mark mark = enqueue(stream, std::move(operation));
  if (host_only || target == Place::pageable) finish({mark});
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t on) {
  const StreamPtr stream = find_stream(on);
  if (bytes == 0) return;
  require(to != nullptr && from != nullptr);
  copy(to, place_of(address_of(to), bytes), from, place_of(address_of(from), bytes), bytes, kind,
       stream);
}

bool is_on(const void* pointer, int device) {
  const auto* region = find_region(address_of(pointer));
  return region != nullptr && region->second.storage && region->second.storage->device == device;
}

}  // namespace
}  // namespace fake_cuda

using namespace fake_cuda;

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return entry_point(__func__, [&] { copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t rows,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return entry_point(__func__, [&] {
    require(width <= to_pitch && width <= from_pitch, cudaErrorInvalidPitchValue);
    if (width == 0 || rows == 0) return;
    const Place target = place_of(address_of(to), ((rows - 1) * to_pitch) + width);
    const Place source = place_of(address_of(from), ((rows - 1) * from_pitch) + width);
    for (std::size_t row = 0; row < rows; ++row) {
      copy(static_cast<char*>(to) + (row * to_pitch), target,
           static_cast<const char*>(from) + (row * from_pitch), source, width, kind,
           find_stream(stream));
    }
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                std::size_t bytes, cudaStream_t stream) {
  return entry_point(__func__, [&] {
    require_valid(bytes == 0 || (is_on(to, to_device) && is_on(from, from_device)),
                  "a pointer is not on the device named for it");
    copy(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t on) {
  return entry_point(__func__, [&] {
    const StreamPtr stream = find_stream(on);
    if (bytes == 0) return;
    const std::uintptr_t address = address_of(pointer);
    require_accessible(address, bytes);
    Operation fill;
    fill.accesses = {{address, bytes, /*writes=*/true}};
    fill.effect = [=] {
      for_each_run(address, bytes, [&](unsigned char* data, std::size_t, std::size_t run) {
        std::memset(data, value, run);
      });
    };
    enqueue(stream, std::move(fill));
  });
}
