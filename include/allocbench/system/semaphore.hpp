#pragma once

#include <cerrno>

#include <semaphore.h>

namespace allocbench::detail {

/// Threads that a condition variable wakes must pass through its mutex one at a time. These need
/// not.
class Semaphore {
 public:
  Semaphore() noexcept { sem_init(&handle_, /*between processes*/ 0, 0); }
  ~Semaphore() { sem_destroy(&handle_); }
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;

  void release() noexcept { sem_post(&handle_); }
  void acquire() noexcept {
    while (sem_wait(&handle_) != 0 && errno == EINTR) {
    }
  }

 private:
  sem_t handle_{};
};

}  // namespace allocbench::detail
