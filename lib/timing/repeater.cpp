#include "repeater.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "whole_gpu.hpp"

namespace allocbench::detail {
namespace {

constexpr double burst_ns = millisecond;
/// The GPU is idle while their events are read.
constexpr std::size_t most_calls_in_burst = 32;

}  // namespace

Repeater::Repeater(GpuTimer::Work call, std::vector<StreamRef> streams, Around waiting)
    : call_(std::move(call)), streams_(std::move(streams)), waiting_(std::move(waiting)) {
  // No event on one of several streams would mark a call's end.
  while (streams_.size() == 1 && ends_.size() < most_calls_in_burst)
    ends_.emplace_back(streams_.front().device(), Event::Timing::on);
}

void Repeater::repeat(const std::function<bool()>& goes_on) {
  for (bool has_more = true; has_more;) {
    const double start_ns = last_end_ns_;
    std::size_t calls = 0;
    // An event after a call that has waited for its work could be held up for as long again.
    const auto has_room = [&, this] {
      return calls < ends_.size() && static_cast<double>(calls) * call_ns_ < burst_ns &&
             clock_.nanoseconds() - start_ns < burst_ns &&
             (calls > 1 || !streams_.front().is_idle());
    };
    for (bool is_open = true; is_open;) {
      call_();
      ++calls;
      has_more = goes_on();
      is_open = has_more && has_room();
      if (is_open || calls > 1) ends_[calls - 1].record(streams_.front());
    }
    end_burst(calls);
    call_ns_ = (last_end_ns_ - start_ns) / static_cast<double>(calls);
  }
}

/// The host's clock gives the end of the last call, and the events give the others from that.
void Repeater::end_burst(std::size_t calls) {
  double end_ns = clock_.nanoseconds();
  if (!streams_.empty()) {
    waiting_([&, this] {
      for (const StreamRef stream : streams_) stream.synchronize();
      end_ns = clock_.nanoseconds();
    });
    // A launch that failed did no work, and would read as very fast.
    check(cudaGetLastError(), "a CUDA call in the operation or the work beside it");
  }
  for (std::size_t call = 0; call + 1 < calls; ++call)
    count_call(end_ns - ends_[calls - 1].nanoseconds_since(ends_[call]));
  count_call(end_ns);
}

void Repeater::count_call(double end_ns) noexcept {
  const double start_ns = std::exchange(last_end_ns_, std::max(end_ns, last_end_ns_ + 1));
  const double taken_ns = last_end_ns_ - start_ns;
  const double within_ns =
      std::min(last_end_ns_, closes_ns_.load()) - std::max(start_ns, opens_ns_.load());
  if (within_ns <= 0) return;
  pace_ = {pace_.calls + (within_ns / taken_ns), pace_.total_ns + within_ns,
           std::max(pace_.slowest_ns, taken_ns)};
}

Pace Repeater::take_pace() noexcept { return std::exchange(pace_, {}); }

void Repeater::open_window() noexcept {
  closes_ns_ = never;
  opens_ns_ = clock_.nanoseconds();
}

/// One look may meet a hiccup, so three must agree.
bool Repeater::uses_other_streams(GpuTimer* timer, const GpuTimer::Work& prepare) {
  std::unique_ptr<GpuTimer> own;
  if (timer == nullptr && !streams_.empty()) {
    own = make_event_timer(streams_.front(), Cache::hot);
    timer = own.get();
  }
  for (int looks = 0; looks < 3; ++looks) {
    prepare();
    if (!(timer != nullptr ? strays(*timer) : leaves_gpu_busy())) return false;
  }
  return true;
}

/// The GPU's events decide. The host's clock would not do: after a call that forks and joins
/// streams of its own, a wait for the whole GPU is slow even though that is idle.
bool Repeater::strays(GpuTimer& timer) {
  Workload declared{call_};
  declared.other_streams.assign(streams_.begin() + 1, streams_.end());
  timer.settle(declared);
  const Span span = timer.time(declared, call_, {});
  call_ns_ = span.stream_ns;
  return span.stray != Stray::none;
}

bool Repeater::leaves_gpu_busy() {
  call_ns_ = time_on_host(call_).host_ns;
  bool is_busy = false;
  waiting_([&, this] {
    for (const Device gpu : gpus_in_use()) is_busy = was_still_busy(gpu, call_ns_) || is_busy;
  });
  return is_busy;
}

}  // namespace allocbench::detail
