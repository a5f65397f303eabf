#pragma once

#include <cstring>
#include <functional>

#include <allocbench/transfer/stager.hpp>

namespace allocbench {

enum class Route {
  automatic,  ///< Whichever is faster for these kinds of memory and this size.
  stock,      ///< cudaMemcpyAsync, or memcpy on the host.
  staged,     ///< A Stager's ring and threads, wherever they apply.
};

namespace detail {

// Below these sizes the stock copy is as fast as waking the threads.
inline constexpr std::size_t min_staged_upload = std::size_t{1} << 20;
inline constexpr std::size_t min_staged_download = std::size_t{1} << 20;
inline constexpr std::size_t min_threaded_host_copy = std::size_t{2} << 20;

inline void check_copy(ConstBytes to, ConstBytes from) {
  if (to.size() != from.size()) {
    throw std::invalid_argument("cannot copy " + describe_bytes(from.size()) + " into " +
                                describe_bytes(to.size()));
  }
  if (std::less<>{}(to.begin(), from.end()) && std::less<>{}(from.begin(), to.end()) &&
      to.data() != from.data()) {
    throw std::invalid_argument(
        "cannot copy between overlapping memory: go through a third tensor");
  }
}

inline bool is_registered(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes");
  return attributes.type != cudaMemoryTypeUnregistered;
}

inline bool should_stage(Route route, ConstBytes host, std::size_t min_bytes, StreamRef stream) {
  if (route == Route::stock || host.kind() == MemoryKind::pinned) return false;
  return route == Route::staged ||
         (host.size() >= min_bytes && !is_registered(host.data()) && !stream.is_capturing());
}

inline void stock_copy(Bytes to, ConstBytes from, StreamRef stream) {
  const auto guard = stream.scope();
  if (to.device().has_index() && from.device().has_index() && to.device() != from.device()) {
    // Without peer access, only this call can reach memory that did not come from cudaMalloc.
    return check(cudaMemcpyPeerAsync(to.data(), to.device().index(), from.data(),
                                     from.device().index(), to.size(), stream),
                 "cudaMemcpyPeerAsync");
  }
  check(cudaMemcpyAsync(to.data(), from.data(), to.size(), cudaMemcpyDefault, stream),
        "cudaMemcpyAsync");
}

}  // namespace detail

/// Copies between two places in host memory, now. Needs no GPU.
inline void copy_bytes(Bytes to, ConstBytes from, Route route = Route::automatic) {
  if (to.kind() == MemoryKind::device || from.kind() == MemoryKind::device) {
    throw std::invalid_argument("a copy that involves device memory needs a stream");
  }
  detail::check_copy(to, from);
  if (to.size() == 0 || to.data() == from.data()) return;
  if (route == Route::staged ||
      (route == Route::automatic && to.size() >= detail::min_threaded_host_copy)) {
    return upload_stager().copy_on_host(to.data(), from.data(), to.size());
  }
  std::memcpy(to.data(), from.data(), to.size());
}

/// Copies in stream order. On return the copy is done with pageable and shared memory; device and
/// pinned memory are safe to touch once the stream has caught up.
inline void copy_bytes(Bytes to, ConstBytes from, StreamRef stream,
                       Route route = Route::automatic) {
  detail::check_copy(to, from);
  if (to.size() == 0 || to.data() == from.data()) return;
  const bool up = from.kind() != MemoryKind::device;
  const bool down = to.kind() != MemoryKind::device;
  if (up && down) {
    stream.refuse_capture("A host-to-host copy");
    stream.synchronize();
    return copy_bytes(to, from, route);
  }
  if (up && detail::should_stage(route, from, detail::min_staged_upload, stream)) {
    return upload_stager().upload(to.data(), from.data(), to.size(), stream);
  }
  if (down && detail::should_stage(route, to, detail::min_staged_download, stream)) {
    return download_stager().download(to.data(), from.data(), to.size(), stream);
  }
  // A graph would read the source at each launch, long after this returns.
  if (up && from.kind() != MemoryKind::pinned) {
    stream.refuse_capture("An upload from memory that is not pinned");
  }
  const bool must_finish = down && to.kind() != MemoryKind::pinned;
  if (must_finish) stream.refuse_capture("A download to memory that is not pinned");
  detail::stock_copy(to, from, stream);
  // CUDA usually has finished such a download by now, but does not promise it.
  if (must_finish) stream.synchronize();
}

}  // namespace allocbench
