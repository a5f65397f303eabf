#pragma once

#include <atomic>
#include <exception>
#include <mutex>

#include <allocbench/transfer/detail/copy_team.hpp>

namespace allocbench::detail {

/// Takes the first exception from the copying threads to the caller.
class FirstFailure {
 public:
  using Mover = CopyTeam::Mover;

  /// For the threads. It never throws, and does nothing once any call has failed.
  Mover catching(const Mover& mover) {
    return [&mover, this](std::byte* staging, std::size_t offset, std::size_t bytes) {
      try {
        if (!failed_) mover(staging, offset, bytes);
      } catch (...) {
        const std::lock_guard<std::mutex> lock{mutex_};
        if (!failed_) error_ = std::current_exception();
        failed_ = true;
      }
    };
  }

  /// For the caller. It throws what the threads have caught, so that a bad chunk goes no further.
  Mover throwing(const Mover& mover) const {
    return [&mover, this](std::byte* staging, std::size_t offset, std::size_t bytes) {
      rethrow();
      mover(staging, offset, bytes);
    };
  }

  void rethrow() const {
    if (failed_) std::rethrow_exception(error_);
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

}  // namespace allocbench::detail
