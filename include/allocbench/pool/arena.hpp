#pragma once

#include <map>
#include <mutex>
#include <string>

#include <allocbench/memory/cuda_malloc.hpp>
#include <allocbench/pool/detail/stream_work.hpp>
#include <allocbench/system/spin_lock.hpp>

namespace allocbench {

/// One block of device memory and a bump pointer. Freed space comes back only at a reset.
/// Thread-safe.
class Arena {
 public:
  enum class Reset { by_hand, when_empty };

  Arena(Device device, std::size_t capacity_bytes, Reset reset = Reset::by_hand)
      : device_(device.resolved()),
        capacity_(capacity_bytes),
        reset_(reset),
        base_(static_cast<std::byte*>(
            CudaMalloc{}.allocate({cudaStreamPerThread, device_}, capacity_bytes))) {}
  ~Arena() { CudaMalloc{}.deallocate(nullptr, base_, capacity_); }

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Arena", bytes, alignment, std::size_t{2} << 20);
    if (bytes == 0) return nullptr;
    stream = stream.or_on(device_);
    const Lock lock{lock_};
    const auto base = reinterpret_cast<std::uintptr_t>(base_);
    const std::size_t offset = detail::round_up(base + used_, alignment) - base;
    if (offset > capacity_ || bytes > capacity_ - offset) {
      throw OutOfMemory("Arena: exhausted: asked for " + detail::describe_bytes(bytes) + " with " +
                        detail::describe_bytes(used_) + " of " + detail::describe_bytes(capacity_) +
                        " used; reset it or make it larger");
    }
    if (!users_.empty()) wait_for_earlier_users(stream);
    used_ = offset + bytes;
    ++live_;
    return base_ + offset;
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    stream = stream.or_on(device_);
    const Lock lock{lock_};
    bool tracked = false;
    detail::warn_if_throws("Arena::deallocate", [&] {
      if (live_ == 0) throw std::logic_error("ignored a free with no block in use: a double free?");
      --live_;
      const auto id = detail::identify(stream);
      if (!id) return;
      users_[*id].work.note(stream);
      tracked = true;
    });
    lost_track_ |= !tracked;
    if (reset_ == Reset::when_empty && live_ == 0 && !lost_track_) rewind();
  }

  /// Makes the whole block available again. Every allocation must have been freed. Work still
  /// queued on the freeing streams is safe: another stream's next allocation waits for it. No graph
  /// that uses the arena may be launched afterwards.
  void reset() {
    const Lock lock{lock_};
    if (live_ != 0) {
      throw std::logic_error("Arena::reset: " + std::to_string(live_) +
                             " block(s) still in use; free them first");
    }
    if (lost_track_) {
      synchronize(device_);
      users_.clear();
    }
    lost_track_ = false;
    rewind();
  }

  Device device() const noexcept { return device_; }
  std::size_t reserved_bytes() const noexcept { return capacity_; }

 private:
  using Lock = std::lock_guard<detail::SpinLock>;
  struct User {
    detail::StreamWork work;
    bool before_reset = false;
  };

  void rewind() noexcept {
    used_ = 0;
    for (auto& entry : users_) entry.second.before_reset = true;
  }

  void wait_for_earlier_users(StreamRef stream) {
    const auto id = detail::identify(stream);
    for (auto user = users_.begin(); user != users_.end();) {
      if (!user->second.before_reset || user->first == id) {
        ++user;
        continue;
      }
      stream.refuse_capture("Taking over an Arena from another stream");
      const detail::RelaxedCapture relaxed;
      detail::StreamWork work = user->second.work;
      work.seal();
      if (work.is_untracked()) throw CaptureError("Arena: its last user is capturing a graph");
      work.wait();
      user = users_.erase(user);
    }
  }

  detail::SpinLock lock_;
  Device device_;
  std::size_t capacity_;
  Reset reset_;
  std::byte* base_;
  std::size_t used_ = 0;
  std::size_t live_ = 0;
  bool lost_track_ = false;
  std::map<StreamId, User> users_;
};

}  // namespace allocbench
