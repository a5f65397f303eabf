#pragma once

#include <cstddef>
#include <vector>

#include <allocbench/suite/script.hpp>
#include <allocbench/suite/suite.hpp>

namespace allocbench {

/// What playing these scenes in order asks of an allocator.
AllocatorNeeds needs_of(Device device, const std::vector<Scene>& scenes);

/// An allocator under test, with numbered streams. Stream 0 is the row's own.
class GpuTarget {
 public:
  /// If the scenes use several streams, throws Mismatch unless the allocator keeps their order.
  GpuTarget(Row& row, const AllocatorEntry& entry, const std::vector<Scene>& scenes);

  void* allocate(std::size_t stream, std::size_t bytes) const {
    return allocator_.allocate(streams_[stream], bytes);
  }
  void deallocate(std::size_t stream, void* pointer, std::size_t bytes) const noexcept {
    allocator_.deallocate(streams_[stream], pointer, bytes);
  }

  StreamRef stream(std::size_t index) const { return streams_[index]; }
  std::vector<StreamRef> other_streams() const { return {streams_.begin() + 1, streams_.end()}; }
  void wait_for(std::size_t stream) const { streams_[stream].synchronize(); }

  /// The allocator's own figure. If it has none: with `ask_gpu`, which is slow, the drop in the
  /// GPU's free memory, and otherwise zero.
  std::size_t reserved_bytes(std::size_t live_bytes, bool ask_gpu) const;

  /// Makes the row report, as `timed_reserved_bytes`, what the allocator holds after the timed
  /// work, if it tells. That depends on timing, as the surveyed peak does not.
  void count_timed_footprint(Workload& report) const;
  bool tells_footprint() const { return owner_.reserved_bytes().has_value(); }

 private:
  std::vector<StreamRef> streams_;
  std::size_t free_at_start_;
  AnyAllocator owner_;
  AllocatorRef allocator_;
};

}  // namespace allocbench
