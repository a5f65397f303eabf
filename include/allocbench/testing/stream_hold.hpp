#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include <allocbench/cuda/stream.hpp>

namespace allocbench::conformance {

/// Keeps a stream busy until it is released or its time runs out, so a call that waits for the
/// stream is delayed but never hangs. Needs no kernel, and may outlive the stream.
///
/// CUDA may run all host functions on one thread, so hold one stream at a time.
class StreamHold {
 public:
  StreamHold(StreamRef stream, std::chrono::milliseconds limit) {
    state_->deadline = Clock::now() + limit;
    auto share = std::make_unique<std::shared_ptr<State>>(state_);
    const auto guard = stream.scope();
    check(cudaLaunchHostFunc(stream, &wait, share.get()), "cudaLaunchHostFunc");
    [[maybe_unused]] auto* owned_by_wait = share.release();
  }
  ~StreamHold() { release(); }
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;

  void release() {
    const std::lock_guard<std::mutex> lock{state_->mutex};
    state_->released = true;
    state_->changed.notify_all();
  }

  bool expired() const { return Clock::now() >= state_->deadline; }

 private:
  using Clock = std::chrono::steady_clock;
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    Clock::time_point deadline;
    bool released = false;
  };

  static void CUDART_CB wait(void* argument) {
    const std::unique_ptr<std::shared_ptr<State>> share{
        static_cast<std::shared_ptr<State>*>(argument)};
    State& state = **share;
    std::unique_lock<std::mutex> lock{state.mutex};
    state.changed.wait_until(lock, state.deadline, [&] { return state.released; });
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace allocbench::conformance
