#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include <allocbench/transfer/detail/staging.hpp>
#include <allocbench/transfer/stager_options.hpp>

namespace allocbench {
namespace detail {

template <Direction>
struct DefaultStager;

}  // namespace detail

/// Moves pageable or shared memory to and from a GPU through a ring of pinned slots: threads fill
/// or drain some slots while the GPU transfers others.
///
/// Thread-safe. Transfers take turns, but none waits out another's busy stream. After a failure the
/// source is intact and the Stager usable.
class Stager {
 public:
  using Mover = detail::CopyTeam::Mover;

  /// Starts the threads. The ring is pinned at the first transfer.
  explicit Stager(const StagerOptions& options = {})
      : staging_(options, detail::CopyTeam::make(validated(options).threads - 1)) {}

  /// On return `from` may change; `to` is written in stream order.
  void upload(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    staging_.upload(to, from, bytes, stream);
  }

  /// `from` is read in stream order; on return `to` is complete.
  void download(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    staging_.download(to, from, bytes, stream);
  }

  /// memcpy on all the threads. Needs no GPU, and waits for no transfer.
  void copy_on_host(void* to, const void* from, std::size_t bytes) {
    detail::copy_on_threads(staging_.ring().team(), to, from, bytes);
  }

  /// `upload`, with `produce` writing each part of the payload, on several threads at once.
  /// If it throws, so does this, and each byte of `to` is either right or untouched.
  void upload_with(void* to, std::size_t bytes, StreamRef stream, const Mover& produce) {
    staging_.upload_with(to, bytes, stream, produce, detail::Crew::paced);
  }

  /// `download`, with `consume` reading each part of the payload, on several threads at once.
  /// If it throws, so does this.
  void download_with(const void* from, std::size_t bytes, StreamRef stream, const Mover& consume) {
    staging_.download_with(from, bytes, stream, consume);
  }

 private:
  template <detail::Direction>
  friend struct detail::DefaultStager;

  Stager(const StagerOptions& options, std::shared_ptr<detail::CopyTeam> team)
      : staging_(options, std::move(team)) {}

  static const StagerOptions& validated(const StagerOptions& options) {
    if (options.threads - 1 < 256 && options.slots - 1 < 1024 &&
        options.slot_bytes - 1 < (std::size_t{1} << 30))
      return options;
    throw std::invalid_argument(
        "a Stager takes 1 to 256 threads, and 1 to 1024 slots of 1 byte to 1 GiB");
  }

  detail::Staging staging_;
};

namespace detail {

template <Direction Way>
struct DefaultStager {
  static Staging& staging() { return per_process<DefaultStager>().stager.staging_; }

  static std::shared_ptr<CopyTeam> team() {
    if (Way == Direction::up) return shared_team();
    copy_threads_started_in = process_id();
    // Any more, and the cores' own caches would hold most of the ring.
    return CopyTeam::make(std::min(8U, allowed_copy_threads()) - 1);
  }

  Stager stager{StagerOptions{}, team()};
};

}  // namespace detail

// The two that `copy` uses, one for each direction, with 32 MiB pinned each. They are made at a
// process's first use and never destroyed, so copies work from static destructors too.

inline Stager& upload_stager() {
  return detail::per_process<detail::DefaultStager<detail::Direction::up>>().stager;
}

inline Stager& download_stager() {
  return detail::per_process<detail::DefaultStager<detail::Direction::down>>().stager;
}

}  // namespace allocbench
