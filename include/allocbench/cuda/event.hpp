#pragma once

#include <memory>

#include <allocbench/cuda/stream.hpp>

namespace allocbench {

/// Owns a CUDA event. It can be recorded on streams of its own device, and awaited by any.
class Event {
 public:
  enum class Timing { off, on };

  explicit Event(Device device = Device::cuda(), Timing timing = Timing::off) {
    const DeviceGuard guard{device};
    cudaEvent_t event = nullptr;
    const unsigned flags = timing == Timing::on ? cudaEventDefault : cudaEventDisableTiming;
    check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
    handle_ = {event, Destroy{detail::ContextMark::current()}};
  }

  cudaEvent_t get() const noexcept { return handle_.get(); }
  /// Whether cudaDeviceReset has ended it. It may then only be destroyed.
  bool is_gone() const noexcept { return handle_.get_deleter().context.is_gone(); }

  void record(StreamRef stream) {
    const auto guard = stream.scope();
    check(cudaEventRecord(get(), stream), "cudaEventRecord");
  }

  /// Makes later work on `stream` wait for the last recording. Does not block the host.
  void order_before(StreamRef stream) const {
    const auto guard = stream.scope();
    check(cudaStreamWaitEvent(stream, get(), 0), "cudaStreamWaitEvent");
  }

  bool is_done() const { return detail::is_ready(cudaEventQuery(get()), "cudaEventQuery"); }
  void synchronize() const { check(cudaEventSynchronize(get()), "cudaEventSynchronize"); }

  /// Both events need Timing::on, and must be done.
  double nanoseconds_since(const Event& start) const {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), get()), "cudaEventElapsedTime");
    return static_cast<double>(milliseconds) * 1e6;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const noexcept {
      if (!context.is_gone()) warn_if_failed(cudaEventDestroy(event), "cudaEventDestroy");
    }
    detail::ContextMark context;
  };
  std::unique_ptr<CUevent_st, Destroy> handle_;
};

/// Makes later work on `waiter` wait for the work queued on `first` so far.
inline void order_after(StreamRef waiter, StreamRef first) {
  if (waiter.get() == first.get() && (!first.is_default() || waiter.device() == first.device())) {
    return;
  }
  if (!first.is_capturing()) waiter.refuse_capture("Waiting for a stream that is not capturing");
  Event event{first.device()};
  event.record(first);
  event.order_before(waiter);
}

}  // namespace allocbench
