#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include <allocbench/interop/detail/foreign_block.hpp>

namespace allocbench::pytorch {

using detail::ForeignBlock;

/// PyTorch's own streams are never destroyed. One that it was merely told of may be.
struct TorchStream {
  int device;
  cudaStream_t handle;
  bool is_own;
};

/// A pool for each GPU, and its blocks by address, which is all that PyTorch frees by. Thread-safe.
class TorchPools {
 public:
  explicit TorchPools(const PoolOptions& options) : options_(options) {}

  /// Null until the GPU is used, so that asking makes no context on it.
  Pool* existing_pool(int device) {
    const Lock lock{mutex_};
    const auto found = pools_.find(device);
    return found != pools_.end() ? found->second.get() : nullptr;
  }
  const std::shared_ptr<detail::ForeignPool>& pool(int device) {
    const Lock lock{mutex_};
    if (const auto found = pools_.find(device); found != pools_.end()) return found->second;
    return pools_[device] = detail::ForeignPool::make(Device::cuda(device), options_);
  }

  void* allocate(TorchStream on, std::size_t bytes) {
    const auto& from = pool(on.device);
    ForeignBlock block{from, from->stream(on.handle, on.is_own), bytes};
    void* pointer = block.pointer();
    const Lock lock{mutex_};
    blocks_.emplace(pointer, std::move(block));
    return pointer;
  }

  /// The block is freed when the result is destroyed. Empty if it is not ours.
  std::optional<ForeignBlock> take(void* pointer) {
    const Lock lock{mutex_};
    const auto node = blocks_.extract(pointer);
    return node ? std::optional{std::move(node.mapped())} : std::nullopt;
  }

  /// False if the block is not ours.
  bool record_stream(void* pointer, TorchStream user) {
    cudaStream_t handle = detail::is_legacy(user.handle) ? cudaStreamLegacy : user.handle;
    return visit(pointer,
                 [&](ForeignBlock& block) { block.add_user({handle, Device::cuda(user.device)}); });
  }

  /// False if the block is not ours.
  template <class Visit>
  bool visit(void* pointer, Visit&& visit) {
    const Lock lock{mutex_};
    const auto found = blocks_.find(pointer);
    if (found != blocks_.end()) visit(found->second);
    return found != blocks_.end();
  }
  template <class Visit>
  void visit_all(Visit&& visit) {
    const Lock lock{mutex_};
    for (const auto& entry : blocks_) visit(entry.second);
  }

 private:
  using Lock = std::lock_guard<std::mutex>;

  PoolOptions options_;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<detail::ForeignPool>> pools_;
  std::unordered_map<void*, ForeignBlock> blocks_;
};

}  // namespace allocbench::pytorch
