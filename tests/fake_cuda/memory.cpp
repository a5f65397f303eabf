// Device and pinned memory.

#include <cstring>
#include <fstream>

#include <sys/mman.h>

#include "state.hpp"

namespace fake_cuda {
namespace {

constexpr unsigned char dirt = 0xA5;
constexpr std::size_t page = 4096;

std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

Region& region_at(const void* pointer, Region::Kind kind,
                  cudaError_t otherwise = cudaErrorInvalidValue) {
  const auto found = state().regions.find(address_of(pointer));
  require_valid(found != state().regions.end() && found->second.kind == kind,
                "the pointer is not the start of such an allocation", otherwise);
  return found->second;
}

void require_pinnable(std::size_t bytes) {
  const std::size_t limit = state().machine.pinnable_bytes;
  require(bytes <= limit && state().pinned_bytes <= limit - bytes, cudaErrorMemoryAllocation);
}

bool is_writable(std::uintptr_t address) {
  std::ifstream maps{"/proc/self/maps"};
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> start >> dash >> end && std::getline(maps, rest);) {
    if (start <= address && address < end) return rest.compare(0, 3, " rw") == 0;
  }
  return false;
}

void pin(const void* pointer, std::size_t bytes, Region::Kind kind) {
  state().regions[address_of(pointer)] = {kind, bytes, nullptr};
  state().regions[address_of(pointer)].pinned_by = this_thread().device;
  state().pinned_bytes += bytes;
}

void unpin(const void* pointer, std::size_t bytes) {
  state().regions.erase(address_of(pointer));
  state().pinned_bytes -= bytes;
}

}  // namespace

Storage::Storage(int on, std::size_t size)
    : device(on), bytes(size), physical_address(state().next_physical_address) {
  const std::size_t limit = state().machine.memory_bytes;
  std::size_t& used = state().used_bytes[device];
  require(bytes <= limit && used <= limit - bytes, cudaErrorMemoryAllocation);
  used += bytes;
  state().next_physical_address += bytes;
}

Storage::~Storage() { state().used_bytes[device] -= bytes; }

unsigned char* Storage::data() {
  if (contents.empty()) contents.assign(bytes, dirt);
  return contents.data();
}

std::uintptr_t reserve_addresses(std::size_t bytes, std::size_t alignment) {
  bytes = round_up(bytes, page);
  void* mapped = mmap(nullptr, bytes + alignment, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapped != MAP_FAILED, cudaErrorMemoryAllocation);
  const std::uintptr_t start = round_up(address_of(mapped), alignment);
  const std::size_t head = start - address_of(mapped);
  if (head != 0) munmap(mapped, head);
  release_addresses(start + bytes, alignment - head);
  return start;
}

void release_addresses(std::uintptr_t address, std::size_t bytes) {
  munmap(reinterpret_cast<void*>(address), bytes);
}

std::uintptr_t allocate_device_memory(Region::Kind kind, int device, std::size_t bytes) {
  auto storage = std::make_shared<Storage>(device, bytes);
  const std::uintptr_t address = reserve_addresses(bytes, page);
  state().regions[address] = {kind, bytes, std::move(storage)};
  return address;
}

void release_device_memory(std::uintptr_t address) {
  const std::size_t bytes = state().regions.at(address).bytes;
  expect_unused(address, bytes);
  release_addresses(address, bytes);
  state().regions.erase(address);
}

std::pair<const std::uintptr_t, Region>* find_region(std::uintptr_t address) {
  auto found = state().regions.upper_bound(address);
  if (found == state().regions.begin()) return nullptr;
  --found;
  return address - found->first < found->second.bytes ? &*found : nullptr;
}

void require_accessible(std::uintptr_t address, std::size_t bytes) {
  const std::uintptr_t end = address + bytes;
  // Only mapped pages join up: any other access must lie within one allocation.
  for (bool first = true; address < end; first = false) {
    const auto* region = find_region(address);
    require_valid(region != nullptr && region->second.accessible &&
                      (first || region->second.kind == Region::Kind::mapped),
                  "access outside any live allocation");
    address = region->first + region->second.bytes;
  }
}

}  // namespace fake_cuda

using namespace fake_cuda;

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return entry_point(__func__, [&] {
    unsafe_call();
    *pointer = nullptr;
    if (bytes == 0) return;
    *pointer = reinterpret_cast<void*>(
        allocate_device_memory(Region::Kind::allocated, this_thread().device, bytes));
  });
}

cudaError_t cudaFree(void* pointer) {
  return entry_point(__func__, [&] {
    if (pointer == nullptr) return;
    unsafe_call();
    finish_device(region_at(pointer, Region::Kind::allocated).storage->device);
    release_device_memory(address_of(pointer));
  });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return entry_point(__func__, [&] {
    unsafe_call();
    require_pinnable(bytes);
    *pointer = nullptr;
    if (bytes == 0) return;
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapped != MAP_FAILED, cudaErrorMemoryAllocation);
    *pointer = std::memset(mapped, dirt, bytes);
    pin(mapped, bytes, Region::Kind::pinned);
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return entry_point(__func__, [&] {
    if (pointer == nullptr) return;
    unsafe_call();
    finish_device(every_device);
    const std::size_t bytes = region_at(pointer, Region::Kind::pinned).bytes;
    unpin(pointer, bytes);
    munmap(pointer, bytes);
  });
}

cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return entry_point(__func__, [&] {
    unsafe_call();
    require(pointer != nullptr && bytes != 0);
    const std::uintptr_t address = address_of(pointer);
    const auto* holder = find_region(address);
    require(holder == nullptr || holder->second.kind == Region::Kind::registered);
    const auto next = state().regions.lower_bound(address);
    require(holder == nullptr && (next == state().regions.end() || next->first >= address + bytes),
            cudaErrorHostMemoryAlreadyRegistered);
    require_pinnable(bytes);
    const bool read_only = (flags & cudaHostRegisterReadOnly) != 0;
    require(read_only || is_writable(address));
    pin(pointer, bytes, Region::Kind::registered);
    state().regions[address].read_only = read_only;
  });
}

/// CUDA does not promise that this waits for work on the memory, so here it does not.
cudaError_t cudaHostUnregister(void* pointer) {
  return entry_point(__func__, [&] {
    unsafe_call();
    const std::size_t bytes =
        region_at(pointer, Region::Kind::registered, cudaErrorHostMemoryNotRegistered).bytes;
    expect_unused(address_of(pointer), bytes);
    unpin(pointer, bytes);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return entry_point(__func__, [&] {
    *attributes = {};
    attributes->type = cudaMemoryTypeUnregistered;
    attributes->device = cudaInvalidDeviceId;
    const auto* region = find_region(address_of(pointer));
    if (region == nullptr) return;
    const Storage* storage = region->second.storage.get();
    attributes->type = storage != nullptr ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = storage != nullptr ? storage->device : this_thread().device;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = storage != nullptr ? nullptr : attributes->devicePointer;
  });
}
