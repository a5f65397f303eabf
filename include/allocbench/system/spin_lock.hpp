#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include <allocbench/system/cpu.hpp>

namespace allocbench::detail {

/// Half the cost of a mutex when uncontended. Waiters back off and then sleep, because the holder
/// may be in a CUDA call.
class SpinLock {
 public:
  void lock() noexcept {
    if (held_.exchange(true, std::memory_order_acquire)) wait();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  void wait() noexcept {
    for (unsigned pauses = 4;;) {
      if (pauses <= 1024) {
        for (unsigned i = 0; i < pauses; ++i) cpu_relax();
        pauses *= 2;
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds{20});
      }
      if (!held_.load(std::memory_order_relaxed) &&
          !held_.exchange(true, std::memory_order_acquire))
        return;
    }
  }

  std::atomic<bool> held_{false};
};

/// Lets go of a lock that is held, until the end of the scope.
class Unlocked {
 public:
  explicit Unlocked(SpinLock& lock) noexcept : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  SpinLock& lock_;
};

}  // namespace allocbench::detail
