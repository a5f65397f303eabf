#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include <allocbench/cuda/event.hpp>
#include <allocbench/memory/host.hpp>
#include <allocbench/memory/view.hpp>
#include <allocbench/system/demoting_copy.hpp>
#include <allocbench/transfer/detail/copy_team.hpp>
#include <allocbench/transfer/stager_options.hpp>

namespace allocbench {

/// Moves pageable or shared memory to and from a GPU through a ring of pinned slots: threads fill
/// or drain some slots while the GPU transfers others.
///
/// Thread-safe; transfers take turns. After a failure the source is intact and the Stager usable.
class Stager {
 public:
  using Mover = detail::CopyTeam::Mover;

  /// Starts the threads. The ring is pinned at the first transfer.
  explicit Stager(const StagerOptions& options = {})
      : slot_bytes_(options.slot_bytes),
        through_cache_(
            detail::ring_suits_cache(options.threads, options.slots * options.slot_bytes)),
        slots_(validated(options).slots),
        team_(options.threads - 1) {}
  ~Stager() {
    detail::warn_if_throws("destroying a Stager", [&] {
      for (Slot& slot : slots_) slot.wait();
    });
  }
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;

  /// On return `from` may change; `to` is written in stream order.
  void upload(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    const auto copy = through_cache_ ? detail::demoting_copy : detail::stream_copy;
    const Mover produce = [from, copy](std::byte* staging, std::size_t offset, std::size_t count) {
      copy(staging, static_cast<const std::byte*>(from) + offset, count);
    };
    fill_and_send(to, bytes, stream, produce, /*paced=*/!through_cache_);
  }

  /// `from` is read in stream order; on return `to` is complete.
  void download(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    download_with(from, bytes, stream,
                  [to](std::byte* staging, std::size_t offset, std::size_t count) {
                    detail::stream_copy(static_cast<std::byte*>(to) + offset, staging, count);
                  });
  }

  /// memcpy on all the threads. Needs no GPU.
  void copy_on_host(void* to, const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    const Mover mover = [from](std::byte* target, std::size_t offset, std::size_t count) {
      detail::stream_copy(target, static_cast<const std::byte*>(from) + offset, count);
    };
    const std::lock_guard<std::mutex> lock{mutex_};
    detail::CopyTeam::Job job;
    team_.submit(job, mover, static_cast<std::byte*>(to), 0, bytes);
    team_.finish(job);
  }

  /// `upload`, with `produce` writing each part of the payload, on several threads at once.
  void upload_with(void* to, std::size_t bytes, StreamRef stream, const Mover& produce) {
    fill_and_send(to, bytes, stream, produce, /*paced=*/true);
  }

  /// `download`, with `consume` reading each part of the payload, on several threads at once.
  void download_with(const void* from, std::size_t bytes, StreamRef stream, const Mover& consume) {
    if (bytes == 0) return;
    Transfer transfer{*this, bytes, stream};
    for (std::size_t asked = 0, arrived = 0, drained = 0; drained < transfer.chunks;) {
      if (drained < arrived && slot(drained).job.is_done()) {
        ++drained;
      } else if (arrived < asked && slot(arrived).is_free()) {
        transfer.submit(arrived++, consume);
      } else if (asked < transfer.chunks && asked - drained < slots_.size()) {
        Slot& next = slot(asked);
        next.wait();
        next.place(transfer.size(asked));
        next.send(next.memory, static_cast<const std::byte*>(from) + transfer.offset(asked),
                  transfer.size(asked), stream);
        ++asked;
      } else if (drained == arrived) {
        slot(arrived).wait();
      } else if (!team_.help()) {
        detail::cpu_relax();
      }
    }
  }

 private:
  struct FreePinned {
    void operator()(std::byte* memory) const noexcept {
      warn_if_failed(cudaFreeHost(memory), "cudaFreeHost");
    }
  };

  struct Slot {
    Bytes whole;
    std::size_t used = 0;
    std::byte* memory = nullptr;  // Of the current chunk.
    detail::CopyTeam::Job job;
    std::optional<Event> sent;
    Device device = Device::cpu();
    bool in_flight = false;

    /// Small chunks move along the slot: the GPU writes slowly to lines that a core still caches.
    void place(std::size_t bytes) noexcept {
      if (used + bytes > whole.size()) used = 0;
      memory = whole.data() + used;
      used += detail::round_up(bytes, default_alignment);
    }

    bool is_free() {
      in_flight = in_flight && sent && !sent->is_done();
      return !in_flight;
    }
    bool wait() {
      if (in_flight && sent) sent->synchronize();
      in_flight = false;
      return true;
    }

    void send(void* to, const void* from, std::size_t bytes, StreamRef stream) {
      if (!sent || device != stream.device()) {
        sent.emplace(stream.device());
        device = stream.device();
      }
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
      try {
        sent->record(stream);
      } catch (const CudaError&) {
        stream.synchronize();  // No event guards this slot now.
        throw;
      }
      in_flight = true;
    }
  };

  /// Holds the ring for one transfer, and however that ends, leaves no thread touching its memory.
  class Transfer {
   public:
    Transfer(Stager& stager, std::size_t bytes, StreamRef stream)
        : stager_(stager),
          lock_(stager.mutex_),
          guard_(stream.device()),
          bytes_(bytes),
          chunk_(std::min(stager.slot_bytes_, chunk_for(bytes))) {
      stream.refuse_capture("A staged copy");
      stager.pin_ring();
      chunks = (bytes + chunk_ - 1) / chunk_;
    }
    ~Transfer() {
      for (Slot& slot : stager_.slots_) stager_.team_.finish(slot.job);
      stager_.team_.set_pace(1, 1);
      stager_.first_slot_ += chunks;
    }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;

    std::size_t offset(std::size_t chunk) const noexcept { return chunk * chunk_; }
    std::size_t size(std::size_t chunk) const noexcept {
      return std::min(chunk_, bytes_ - offset(chunk));
    }
    void submit(std::size_t chunk, const Mover& mover) noexcept {
      Slot& slot = stager_.slot(chunk);
      stager_.team_.submit(slot.job, mover, slot.memory, offset(chunk), size(chunk));
    }

    std::size_t chunks = 0;

   private:
    Stager& stager_;
    std::lock_guard<std::mutex> lock_;
    DeviceGuard guard_;
    detail::RelaxedCapture relaxed_;
    std::size_t bytes_;
    std::size_t chunk_;
  };

  void fill_and_send(void* to, std::size_t bytes, StreamRef stream, const Mover& produce,
                     bool paced) {
    if (bytes == 0) return;
    Transfer transfer{*this, bytes, stream};
    for (std::size_t filled = 0, sent = 0; sent < transfer.chunks;) {
      if (sent < filled && slot(sent).job.is_done()) {
        Slot& full = slot(sent++);
        full.send(static_cast<std::byte*>(to) + full.job.offset, full.memory, full.job.bytes,
                  stream);
      } else if (filled < transfer.chunks && filled - sent < slots_.size() &&
                 (filled == sent ? slot(filled).wait() : slot(filled).is_free())) {
        slot(filled).place(transfer.size(filled));
        transfer.submit(filled++, produce);
      } else {
        if (!team_.help()) detail::cpu_relax();
        continue;
      }
      // Threads that outrun the link only slow the GPU's reads, so they ease off as the ring fills.
      if (paced)
        team_.set_pace(filled < transfer.chunks ? filled - sent + 1 : slots_.size(), slots_.size());
    }
  }

  /// Nothing overlaps the first and last chunk, so short transfers use small ones.
  static std::size_t chunk_for(std::size_t bytes) noexcept {
    std::size_t chunk = std::size_t{256} << 10;
    while (chunk <= bytes / 24) chunk *= 2;
    return chunk;
  }

  static const StagerOptions& validated(const StagerOptions& options) {
    if (options.threads - 1 < 256 && options.slots - 1 < 1024 &&
        options.slot_bytes - 1 < (std::size_t{1} << 30))
      return options;
    throw std::invalid_argument(
        "a Stager takes 1 to 256 threads, and 1 to 1024 slots of 1 byte to 1 GiB");
  }

  Slot& slot(std::size_t chunk) noexcept { return slots_[(first_slot_ + chunk) % slots_.size()]; }

  void pin_ring() {
    if (ring_) return;
    ring_.reset(static_cast<std::byte*>(
        Pinned{}.allocate(cudaStreamPerThread, slots_.size() * slot_bytes_)));
    for (std::size_t i = 0; i < slots_.size(); ++i)
      slots_[i].whole = {ring_.get() + (i * slot_bytes_), Shape{slot_bytes_}, MemoryKind::pinned};
  }

  std::mutex mutex_;
  std::size_t slot_bytes_;
  bool through_cache_;
  std::size_t first_slot_ = 0;
  std::unique_ptr<std::byte, FreePinned> ring_;
  std::deque<Slot> slots_;
  detail::CopyTeam team_;
};

// The two that `copy` uses, one for each direction, with 32 MiB pinned each. They are made at first
// use and never destroyed, so copies work from static destructors too.

inline Stager& upload_stager() {
  static auto* const stager = new Stager;
  return *stager;
}

inline Stager& download_stager() {
  // Any more, and the cores' own caches would hold most of the ring.
  static auto* const stager = new Stager{{std::min(8U, detail::usable_cpus())}};
  return *stager;
}

}  // namespace allocbench
