#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <allocbench/pool/pool.hpp>

// The pool's memory in the hands of PyTorch, CuPy, TensorRT or a DLPack consumer. They free with no
// stream in hand, and do not say who else has used a block. See Note [Per-stream pools].

namespace allocbench::detail {

/// A per-stream Pool, which also names another library's streams. Thread-safe.
class ForeignPool : public Pool {
 public:
  /// Harms no capture, though one may be under way when a library first allocates.
  static std::shared_ptr<ForeignPool> make(Device device, PoolOptions options) {
    const PoolCalls calls{device};
    options.per_stream = true;
    return std::make_shared<ForeignPool>(device, options);
  }
  using Pool::Pool;

  /// A stream that is never destroyed is known by its handle, so nobody need ask for its id.
  StreamRef stream(cudaStream_t handle, bool is_permanent = false) {
    if (is_legacy(handle)) handle = cudaStreamLegacy;
    const std::lock_guard<SpinLock> lock{lock_};
    if (const auto found = permanent_.find(handle); found != permanent_.end())
      return StreamRef{*found->second};
    if (!is_permanent && handle != cudaStreamLegacy) return {handle, device()};
    auto state = std::make_shared<StreamState>(device());
    state->borrowed = true;
    state->handle = handle;
    state->id = first_id + permanent_.size();
    return StreamRef{*permanent_.emplace(handle, std::move(state)).first->second};
  }

 private:
  /// Beyond any of CUDA's ids, which cannot be had during a capture.
  static constexpr StreamId first_id = StreamId{1} << 61;

  SpinLock lock_;
  std::map<cudaStream_t, std::shared_ptr<StreamState>> permanent_;
};

/// Owns a block that belongs to the stream that allocated it. That stream may be destroyed first.
class ForeignBlock {
 public:
  /// What PyTorch and CuPy align to. In a pool whose sizes are all multiples, so are addresses.
  static constexpr std::size_t granule = 512;

  ForeignBlock(std::shared_ptr<ForeignPool> pool, StreamRef stream, std::size_t bytes,
               std::size_t alignment = granule)
      : pool_(std::move(pool)), bytes_(bytes), handle_(stream), owner_(identify(stream)) {
    check_request("Pool", bytes, alignment, page_bytes);
    pointer_ = pool_->allocate(stream, size(), alignment > granule ? alignment : default_alignment);
  }
  ForeignBlock(ForeignBlock&& other) noexcept
      : pool_(std::move(other.pool_)),
        pointer_(std::exchange(other.pointer_, nullptr)),
        bytes_(other.bytes_),
        handle_(other.handle_),
        owner_(other.owner_),
        other_users_(std::move(other.other_users_)) {}
  ForeignBlock& operator=(ForeignBlock&&) = delete;
  ~ForeignBlock() { free(); }

  void* pointer() const noexcept { return pointer_; }
  std::size_t requested_bytes() const noexcept { return bytes_; }
  std::size_t size() const noexcept { return round_up(bytes_, granule); }
  cudaStream_t stream() const noexcept { return handle_; }
  Device device() const noexcept { return pool_->device(); }

  /// PyTorch's `record_stream`: the block waits for what `user` has queued by the time of the free.
  /// As under PyTorch's allocator, `user` must live until then.
  void add_user(StreamRef user) {
    const auto is_same = [&](StreamRef known) {
      return known.get() == user.get() && known.device() == user.device();
    };
    if (!is_same({handle_, device()}) &&
        std::none_of(other_users_.begin(), other_users_.end(), is_same))
      other_users_.push_back(user);
  }
  /// For users that nobody can name. Even the block's own stream then waits for the whole GPU.
  void share() noexcept { owner_.reset(); }

  void free() noexcept {
    if (pointer_ != nullptr) pool_->abandon(std::exchange(pointer_, nullptr), owner_, other_users_);
  }
  /// In the order of a stream that is alive, as by cudaFreeAsync.
  void free_on(StreamRef stream) noexcept {
    pool_->deallocate(stream, std::exchange(pointer_, nullptr));
  }
  /// For a library that does not announce its captures. If its current stream is capturing, the
  /// graph may use the block, and so keeps it.
  void free_beside(StreamRef current) {
    if (is_legacy(current) || !is_capturing(current)) return free();
    if (current.get() == handle_) return free_on(current);
    pool_->record_use(pointer_, current);
    free();
  }

 private:
  std::shared_ptr<ForeignPool> pool_;
  void* pointer_ = nullptr;
  std::size_t bytes_;
  cudaStream_t handle_;
  std::optional<StreamId> owner_;
  std::vector<StreamRef> other_users_;
};

}  // namespace allocbench::detail
