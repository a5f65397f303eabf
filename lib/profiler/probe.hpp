#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "driver.hpp"
#include "format.hpp"

namespace allocbench::profiler {

/// Tells whether the GPU had work when a call began and ended, by asking the program's streams.
/// Tracing its kernels would tell more, but would slow every launch.
class Probe {
 public:
  explicit Probe(const Driver& driver) : driver_(driver) {}

  /// The flags for a call's start, or 0 if it is not sampled. `own` is a copy's stream.
  std::uint16_t before(std::uint16_t site, CUcontext context, std::optional<CUstream> own,
                       std::uint64_t now) {
    if (captures_ > 0) return flag::capturing;
    if (now < quotas_[site].next_ns.load(std::memory_order_relaxed)) return 0;
    const std::unique_lock asking{asking_, std::try_to_lock};
    if (!asking || captures_ > 0 || context == nullptr) return 0;
    SiteQuota& quota = quotas_[site];
    if (quota.taken >= free_probes && now < paid_until_ns_) return 0;
    std::uint16_t flags = flag::probed;
    if (own && driver_.is_busy(*own)) flags |= flag::stream_busy;
    if (others_busy(context, own)) flags |= flag::others_busy;
    // Asking, here and after the call, gets 1/100 of the time, and no site gets over half of that.
    const std::uint64_t cost = 2 * (now_ns() - now);
    paid_until_ns_ = std::max(paid_until_ns_, now - burst_ns) + (100 * cost);
    if (++quota.taken >= free_probes) quota.next_ns = now + (200 * cost);
    return flags;
  }

  /// The same flags, completed at the call's end.
  std::uint16_t after(std::uint16_t flags, CUcontext context, std::optional<CUstream> own) {
    if ((flags & flag::others_busy) == 0) return flags;
    const std::unique_lock asking{asking_, std::try_to_lock};
    const bool known_idle = asking && captures_ == 0 && !others_busy(context, own);
    return known_idle ? flags : flags | flag::others_busy_after;
  }

  void add_stream(CUcontext context, CUstream stream, bool blocking) {
    const std::lock_guard lock{listing_};
    streams_.push_back({context, stream, blocking});
  }
  void remove_stream(CUstream stream) {
    const std::lock_guard asking{asking_};
    remove_if([&](const Stream& known) { return known.handle == stream; });
  }
  /// It must not wait for a thread that is asking. See Note [CUDA inside a callback].
  void remove_context(CUcontext context) {
    remove_if([&](const Stream& known) { return known.context == context; });
  }

  /// A question to any stream could ruin a graph capture, so none is asked during one.
  void begin_capture() {
    const std::lock_guard asking{asking_};
    ++captures_;
  }
  void end_capture() { --captures_; }

 private:
  struct Stream {
    CUcontext context;
    CUstream handle;
    bool blocking;
  };
  struct SiteQuota {
    std::atomic<std::uint64_t> next_ns{0};
    std::uint64_t taken = 0;
  };
  static constexpr std::uint64_t free_probes = 4;
  static constexpr std::uint64_t burst_ns = 10'000'000;

  template <class Test>
  void remove_if(const Test& test) {
    const std::lock_guard lock{listing_};
    streams_.erase(std::remove_if(streams_.begin(), streams_.end(), test), streams_.end());
  }

  bool others_busy(CUcontext context, std::optional<CUstream> own) {
    // The legacy stream answers for every blocking stream too, so it would echo such a copy.
    bool ask_legacy =
        !own || (*own != nullptr && *own != CU_STREAM_LEGACY && *own != CU_STREAM_PER_THREAD);
    asked_.clear();
    {
      const std::lock_guard lock{listing_};
      for (const Stream& stream : streams_) {
        if (stream.handle == own) {
          ask_legacy = !stream.blocking;
        } else if (stream.context == context) {
          asked_.push_back(stream.handle);
        }
      }
    }
    return (ask_legacy && driver_.is_busy(CU_STREAM_LEGACY)) ||
           std::any_of(asked_.begin(), asked_.end(),
                       [this](CUstream stream) { return driver_.is_busy(stream); });
  }

  const Driver& driver_;
  std::mutex asking_;  // Held over calls to the driver.
  std::mutex listing_;
  std::vector<Stream> streams_;
  std::vector<CUstream> asked_;
  std::atomic<int> captures_{0};
  std::array<SiteQuota, max_sites> quotas_;
  std::uint64_t paid_until_ns_ = 0;
};

}  // namespace allocbench::profiler
