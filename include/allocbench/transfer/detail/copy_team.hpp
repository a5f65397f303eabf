#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include <allocbench/system/background.hpp>
#include <allocbench/system/per_process.hpp>
#include <allocbench/system/semaphore.hpp>
#include <allocbench/system/spin_lock.hpp>
#include <allocbench/system/stream_copy.hpp>

namespace allocbench::detail {

/// Threads that share out ranges of bytes. Any thread may submit work, and then helps with it, so
/// everything completes even with no workers. Workers make no CUDA call, and sleep when idle.
class CopyTeam {
 public:
  /// Handles `bytes` at `offset` of a transfer; `staging` is their place in a slot, if they have
  /// one. Here it must not throw.
  using Mover = std::function<void(std::byte* staging, std::size_t offset, std::size_t bytes)>;

  struct Task {
    const Mover* mover = nullptr;
    std::byte* staging = nullptr;
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::size_t piece = 0;
    std::size_t claimed = 0;
    Task* next = nullptr;
    std::atomic<std::size_t> unfinished{0};

    bool is_done() const noexcept { return unfinished.load(std::memory_order_acquire) == 0; }
  };

  /// Another library's threads, which work in place of the workers while those sleep. If they run
  /// out of work, as behind a busy stream, they leave it to the workers again.
  class BorrowedThreads {
   public:
    explicit BorrowedThreads(CopyTeam& team) noexcept : team_(team) { ++team_.borrowings_; }
    ~BorrowedThreads() { dismiss(); }
    BorrowedThreads(const BorrowedThreads&) = delete;
    BorrowedThreads& operator=(const BorrowedThreads&) = delete;

    /// Works as the worker of this index would, if there is one, until they are dismissed.
    void serve(unsigned index) noexcept {
      if (index >= team_.threads_.size()) return;
      for (auto worked = Clock::now(); !dismissed_;) {
        if (team_.help_as(index)) {
          worked = Clock::now();
        } else if (index == 0 && Clock::now() - worked > 10 * patience) {
          dismiss();
        }
      }
    }
    void dismiss() noexcept {
      if (!dismissed_.exchange(true)) --team_.borrowings_;
    }

   private:
    CopyTeam& team_;
    std::atomic<bool> dismissed_{false};
  };

  explicit CopyTeam(unsigned workers) : working_(workers) {
    threads_.reserve(workers);
    const SignalsBlocked blocked;
    try {
      for (unsigned i = 0; i < workers; ++i) threads_.emplace_back([this, i] { work(i); });
    } catch (const std::system_error&) {
      threads_.shrink_to_fit();  // At the limit of threads: go on with fewer.
    }
  }
  ~CopyTeam() {
    stopping_ = true;
    for (std::size_t i = 0; i < threads_.size(); ++i) alarm_.release();
    for (std::thread& thread : threads_) thread.join();
  }
  CopyTeam(const CopyTeam&) = delete;
  CopyTeam& operator=(const CopyTeam&) = delete;

  /// A forked child abandons such a team, as it has none of the threads to join.
  static std::shared_ptr<CopyTeam> make(unsigned workers) {
    return {new CopyTeam{workers}, [](const CopyTeam* team) {
              if (team->owner_ == process_id()) delete team;
            }};
  }

  /// The caller among them.
  unsigned threads() const noexcept { return static_cast<unsigned>(threads_.size()) + 1; }

  bool has_borrowed_threads() const noexcept { return borrowings_ != 0; }

  static std::size_t piece_for(std::size_t bytes) noexcept {
    return std::clamp(bytes / 16 / min_piece * min_piece, min_piece, max_piece);
  }

  /// Submits a task and finishes it. In a forked child the caller does it all.
  void run(const Mover& mover, std::byte* staging, std::size_t offset, std::size_t bytes,
           std::size_t piece = 0) noexcept {
    if (bytes == 0) return;
    if (owner_ != process_id()) {
      mover(staging, offset, bytes);
      return finish_stream_copies();
    }
    Task task;
    submit(task, mover, staging, offset, bytes, piece);
    finish(task);
  }

  /// `task` must be done with any earlier use, and `bytes` not zero. A thread takes `piece` bytes
  /// at a time; zero chooses by the size.
  void submit(Task& task, const Mover& mover, std::byte* staging, std::size_t offset,
              std::size_t bytes, std::size_t piece = 0) noexcept {
    task.piece = piece != 0 ? piece : piece_for(bytes);
    task.mover = &mover;
    task.staging = staging;
    task.offset = offset;
    task.bytes = bytes;
    task.claimed = 0;
    task.next = nullptr;
    task.unfinished.store(bytes, std::memory_order_relaxed);
    {
      const std::lock_guard<SpinLock> lock{queue_lock_};
      (first_ != nullptr ? last_->next : first_) = &task;
      last_ = &task;
      has_work_ = true;
    }
    if (bytes > min_piece && !has_borrowed_threads()) wake_some();
  }

  /// Lets `parts` in `whole` of the workers take pieces, and has the rest stand by.
  void set_pace(std::size_t parts, std::size_t whole) noexcept {
    working_.store(((threads_.size() * parts) + whole - 1) / whole, std::memory_order_relaxed);
  }

  /// Does one piece of the oldest task, if there is any.
  bool help() noexcept {
    if (!has_work_.load(std::memory_order_relaxed)) return false;
    std::unique_lock<SpinLock> lock{queue_lock_};
    Task* task = first_;
    if (task == nullptr) return false;
    const std::size_t start = task->claimed;
    const std::size_t bytes = std::min(task->piece, task->bytes - start);
    task->claimed += bytes;
    if (task->claimed == task->bytes) {
      first_ = task->next;
      has_work_ = first_ != nullptr;
    }
    lock.unlock();
    (*task->mover)(task->staging != nullptr ? task->staging + start : nullptr, task->offset + start,
                   bytes);
    finish_stream_copies();
    task->unfinished.fetch_sub(bytes, std::memory_order_release);
    return true;
  }

  void finish(const Task& task) noexcept {
    for (unsigned waits = 0; !task.is_done();) help_or_wait(waits);
  }

  /// One step of waiting for the workers. It spins at first, because yielding a busy CPU loses it
  /// for milliseconds. After that, the worker that is late may be waiting for this very CPU.
  void help_or_wait(unsigned& waits) noexcept {
    if (help()) {
      waits = 0;
    } else if (++waits < 4096) {
      cpu_relax();
    } else {
      std::this_thread::yield();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t min_piece = std::size_t{32} << 10;
  static constexpr std::size_t max_piece = std::size_t{128} << 10;
  /// Longer than the wait for the next slot of a transfer in progress.
  static constexpr std::chrono::microseconds patience{300};
  /// How often a worker offers its CPU to the program's other threads. It does so between pieces:
  /// a worker that lost its CPU within one would hold up the whole copy.
  static constexpr std::chrono::microseconds courtesy{200};

  /// Waking a thread takes the waker's time too, so the workers share that out.
  static constexpr unsigned woken_by_each = 3;

  /// One that is just falling asleep is missed, and the others do its share.
  void wake_some() noexcept {
    unsigned most = woken_by_each;
    for (unsigned asleep = sleepers_; most != 0 && asleep != 0;) {
      if (!sleepers_.compare_exchange_weak(asleep, asleep - 1)) continue;
      alarm_.release();
      --most;
      --asleep;
    }
  }

  /// One piece, if the pace lets the worker of this index take one; otherwise a short wait.
  bool help_as(unsigned index) noexcept {
    const bool helped = index < working_.load(std::memory_order_relaxed) && help();
    for (int i = 0; i < 8 && !helped; ++i) cpu_relax();
    return helped;
  }

  void work_until_idle(unsigned index) noexcept {
    auto worked = Clock::now();
    for (auto now = worked, yielded = worked; now - worked < patience;) {
      if (now - yielded >= courtesy) {
        std::this_thread::yield();
        yielded = Clock::now();
      }
      const bool helped = help_as(index);
      now = Clock::now();
      if (helped) worked = now;
    }
  }

  void work(unsigned index) noexcept {
    name_this_thread("allocbench-copy");
    for (;;) {
      work_until_idle(index);
      ++sleepers_;
      alarm_.acquire();
      if (stopping_) return;
      wake_some();
    }
  }

  long owner_ = process_id();
  SpinLock queue_lock_;
  Task* first_ = nullptr;
  Task* last_ = nullptr;
  alignas(64) std::atomic<bool> has_work_{false};
  std::atomic<std::size_t> working_;
  alignas(64) std::atomic<unsigned> sleepers_{0};
  std::atomic<unsigned> borrowings_{0};
  Semaphore alarm_;
  std::atomic<bool> stopping_{false};
  std::vector<std::thread> threads_;
};

}  // namespace allocbench::detail
