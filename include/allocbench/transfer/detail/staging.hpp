#pragma once

#include <memory>
#include <utility>

#include <allocbench/system/demoting_copy.hpp>
#include <allocbench/transfer/detail/host_work.hpp>
#include <allocbench/transfer/detail/ring.hpp>
#include <allocbench/transfer/stager_options.hpp>

namespace allocbench::detail {

inline void queue_copy(void* to, const void* from, std::size_t bytes, StreamRef stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
}

/// A Stager's work, for the library's own routes, which need to know how long it waited.
class Staging {
 public:
  using Mover = CopyTeam::Mover;

  Staging(const StagerOptions& options, std::shared_ptr<CopyTeam> team)
      : through_cache_(ring_suits_cache(team->threads(), options.slots * options.slot_bytes)),
        ring_(std::move(team), options.slot_bytes, options.slots) {}

  Ring& ring() noexcept { return ring_; }

  bool is_through_cache() const noexcept { return through_cache_; }

  /// How an upload's bytes are best written to a slot.
  auto slot_writer() const noexcept { return through_cache_ ? demoting_copy : stream_copy; }

  Crew crew() const noexcept { return through_cache_ ? Crew::all : Crew::paced; }

  Seconds upload(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    const auto copy = slot_writer();
    const Mover produce = [from, copy](std::byte* staging, std::size_t offset, std::size_t count) {
      copy(staging, static_cast<const std::byte*>(from) + offset, count);
    };
    return upload_with(to, bytes, stream, produce, crew());
  }

  Seconds download(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    fault_in(ring_.team(), to, bytes);
    return download_with(from, bytes, stream,
                         [to](std::byte* staging, std::size_t offset, std::size_t count) {
                           stream_copy(static_cast<std::byte*>(to) + offset, staging, count);
                         });
  }

  Seconds upload_with(void* to, std::size_t bytes, StreamRef stream, const Mover& produce,
                      Crew by) {
    const Mover carry = [to, &stream](std::byte* staging, std::size_t offset, std::size_t count) {
      queue_copy(static_cast<std::byte*>(to) + offset, staging, count, stream);
    };
    return ring_.send(bytes, stream, produce, carry, by);
  }

  Seconds download_with(const void* from, std::size_t bytes, StreamRef stream,
                        const Mover& consume) {
    const Mover carry = [from, &stream](std::byte* staging, std::size_t offset, std::size_t count) {
      queue_copy(staging, static_cast<const std::byte*>(from) + offset, count, stream);
    };
    return ring_.receive(bytes, stream, carry, consume);
  }

 private:
  bool through_cache_;
  Ring ring_;
};

}  // namespace allocbench::detail
