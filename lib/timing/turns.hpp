#pragma once

#include <functional>
#include <string>

#include <allocbench/timing/sampler.hpp>

namespace allocbench::detail {

/// This program's side of `allocbench compare`, which has two programs sample each row in turns.
/// It speaks in lines, over the socket whose descriptor is in ALLOCBENCH_TURNS:
///
///     turns 1                  as the program is loaded
///     start                    at the first row, once CUDA is up; answered by
///       go PARTNERS              the number of other processes that belong to the comparison
///     ready CLOCK BATCH NS     a row is warmed up; answered by any number of
///       turn COUNT WARM CPU      to which it replies  took NS CLOCK
///       next                     which ends the row
///
/// If the other end goes away, the program exits with status 2.
class Turns {
 public:
  Turns();

  bool is_on() const noexcept { return socket_ >= 0; }
  unsigned partners() const noexcept { return partners_; }

  /// Before each row. The first call waits for leave to use the machine.
  void start(const std::function<void()>& start_cuda);
  /// Samples a warmed-up workload for as long as it is asked to.
  Measurement serve(Sampler& sampler, Workload& workload, Clock wanted,
                    const std::function<void()>& after_sample);

 private:
  /// Sends a line, and returns the answer.
  std::string ask(const std::string& line);

  int socket_;
  unsigned partners_ = 0;
  bool started_ = false;
  std::string received_;
};

}  // namespace allocbench::detail
