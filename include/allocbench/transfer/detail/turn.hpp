#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

namespace allocbench::detail {

/// The use of something that threads share, first come first served. A thread waits only while the
/// one ahead gets on: if that one is stuck, say behind a busy stream, it goes without.
class Turn {
 public:
  using Clock = std::chrono::steady_clock;

  struct Line {
    std::mutex mutex;
    std::condition_variable moved;
    std::list<const Turn*> turns;
    std::atomic<Clock::time_point> last_progress{Clock::time_point{}};
  };

  Turn(Line& line, Clock::duration patience) : line_(line) {
    std::unique_lock<std::mutex> lock{line.mutex};
    line.turns.push_back(this);
    while (line.turns.front() != this) {
      const Clock::time_point deadline = line.last_progress.load() + patience;
      if (Clock::now() >= deadline) {
        line.turns.remove(this);
        return;
      }
      line.moved.wait_until(lock, deadline);
    }
    granted_ = true;
    note_progress();
  }
  ~Turn() {
    if (!granted_) return;
    note_progress();
    const std::lock_guard<std::mutex> lock{line_.mutex};
    line_.turns.pop_front();
    line_.moved.notify_all();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  bool granted() const noexcept { return granted_; }
  void note_progress() noexcept {
    line_.last_progress.store(Clock::now(), std::memory_order_relaxed);
  }

 private:
  Line& line_;
  bool granted_ = false;
};

}  // namespace allocbench::detail
