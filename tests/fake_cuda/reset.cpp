// What cudaDeviceReset ends. Mapped pages and memory pools belong to no context, and stay.

#include "state.hpp"

namespace fake_cuda {
namespace {

template <class Map, class Test>
void erase_where(Map& map, Test&& test) {
  for (auto entry = map.begin(); entry != map.end();)
    entry = test(entry->first, entry->second) ? map.erase(entry) : std::next(entry);
}

/// Releases the region if the device's context owns it.
bool release_with(int device, std::uintptr_t address, const Region& region) {
  const bool is_owned =
      region.storage ? region.kind == Region::Kind::allocated && region.storage->device == device
                     : region.pinned_by == device;
  if (!is_owned) return false;
  if (!region.storage) state().pinned_bytes -= region.bytes;
  if (region.kind != Region::Kind::registered) release_addresses(address, region.bytes);
  return true;
}

}  // namespace
}  // namespace fake_cuda

cudaError_t cudaDeviceReset() {
  using namespace fake_cuda;
  return entry_point(__func__, [] {
    State& s = state();
    const int device = this_thread().device;
    finish_device(device);
    const auto is_on_device = [&](auto, const StreamPtr& stream) {
      return stream->device == device;
    };
    erase_where(s.streams, is_on_device);
    erase_where(s.default_streams, is_on_device);
    erase_where(s.events, [&](auto, const Event& event) { return event.device == device; });
    erase_where(s.regions, [&](std::uintptr_t address, const Region& region) {
      return release_with(device, address, region);
    });
    ++s.resets[device];
  });
}
