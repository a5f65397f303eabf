#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

namespace allocbench::detail {

/// Waits in line for something that threads use one at a time. It waits only while the thread at
/// the front gets on: if that one is stuck, say behind a busy stream, it leaves the line.
class PlaceInLine {
 public:
  using Clock = std::chrono::steady_clock;

  struct Line {
    std::mutex mutex;
    std::condition_variable moved;
    std::list<const PlaceInLine*> places;
    std::atomic<Clock::time_point> last_progress{Clock::time_point{}};
  };

  PlaceInLine(Line& line, Clock::duration patience) : line_(line) {
    std::unique_lock<std::mutex> lock{line.mutex};
    line.places.push_back(this);
    while (line.places.front() != this) {
      const Clock::time_point deadline = line.last_progress.load() + patience;
      if (Clock::now() >= deadline) {
        line.places.remove(this);
        return;
      }
      line.moved.wait_until(lock, deadline);
    }
    is_at_front_ = true;
    note_progress();
  }
  ~PlaceInLine() {
    if (!is_at_front_) return;
    note_progress();
    const std::lock_guard<std::mutex> lock{line_.mutex};
    line_.places.pop_front();
    line_.moved.notify_all();
  }
  PlaceInLine(const PlaceInLine&) = delete;
  PlaceInLine& operator=(const PlaceInLine&) = delete;

  bool is_at_front() const noexcept { return is_at_front_; }
  void note_progress() noexcept {
    line_.last_progress.store(Clock::now(), std::memory_order_relaxed);
  }

 private:
  Line& line_;
  bool is_at_front_ = false;
};

}  // namespace allocbench::detail
