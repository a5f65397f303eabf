#include "session.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "compat.hpp"
#include "text/text.hpp"

namespace allocbench {

Options& options() { return detail::session().options; }

namespace detail {

Session& session() {
  static Session only;
  return only;
}

Device Session::gpu() const {
  const Device wanted = options.device.value_or(Device::cuda());
  if (wanted.is_cpu()) throw CannotRun("no GPU is in use (--device=cpu)");
  if (gpu_fault_) throw std::runtime_error(*gpu_fault_);
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return wanted.resolved();
  cudaGetLastError();
  throw CannotRun(std::string{"there is no usable GPU ("} +
                  (status == cudaErrorInsufficientDriver ? "no CUDA driver, or one too old"
                                                         : cudaGetErrorString(status)) +
                  ")");
}

void Session::start_cuda() const noexcept {
  try {
    synchronize(gpu());
  } catch (const std::exception&) {
    return;  // The rows that need a GPU will say what is wrong.
  }
}

std::string Session::explain_failure(const std::string& row_name) {
  std::string message;
  try {
    try {
      throw;
    } catch (const CudaError&) {
      gpu();  // If there is none, or an earlier row has ruined it, that is the cause.
      throw;
    }
  } catch (const CannotRun& error) {
    message = std::string{left_out_prefix} + error.what();
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
    message = "an exception that is not a std::exception";
  }
  cudaGetLastError();  // Or the next row would be blamed.
  if (!is_left_out(message)) check_gpu_after(row_name);
  return printable(message);
}

std::string Session::stop_row(const std::string& row_name) {
  std::string message = explain_failure(running_name.empty() ? row_name : running_name);
  release_row();
  cudaGetLastError();
  return message;
}

void Session::check_gpu_after(const std::string& row_name) {
  if (gpu_fault_ || Device::count() == 0) return;
  // Only an error that has ruined the context comes back a second time.
  cudaDeviceSynchronize();
  const cudaError_t status = cudaDeviceSynchronize();
  cudaGetLastError();
  if (status == cudaSuccess || status == cudaErrorMemoryAllocation ||
      status == cudaErrorDevicesUnavailable) {
    return;
  }
  gpu_fault_ = "not run: " +
               (row_name.empty() ? "the first row that failed with this error"
                                 : "the row " + in_quotes(row_name)) +
               " left CUDA unusable (" + cudaGetErrorString(status) +
               "); fix that row, or filter it out";
}

CurrentRow& Session::enter(RowRunner& runner, const std::vector<std::int64_t>& arguments) {
  if (!ends_at_exit_) {
    ends_at_exit_ = true;
    Device::count();  // CUDA starts first, so that it ends after the last row's memory is freed.
    std::atexit([] { session().end(); });
  }
  if (current_ == nullptr || current_->runner != &runner) {
    release_row();
    current_ = std::make_unique<CurrentRow>(runner, arguments);
  }
  return *current_;
}

void Session::end() {
  // A row that calls exit() is still using its memory.
  if (current_ != nullptr && !current_->in_call) release_row();
  const auto first =
      facts.begin() + static_cast<std::ptrdiff_t>(std::exchange(facts_reviewed_, facts.size()));
  const auto warn_of = [&](Note note, const char* what) {
    const auto rows = static_cast<std::size_t>(
        std::count_if(first, facts.end(), [&](const Facts& row) { return row.has(note); }));
    if (rows != 0) std::cerr << "allocbench: do not trust " << counted(rows, "row") << what << '\n';
  };
  warn_of(Note::shared_gpu,
          " noted 'shared GPU': another process was using the GPU; nvidia-smi lists it");
  if (!options.profile)
    warn_of(Note::instrumented, " noted 'instrumented': a tool was slowing CUDA's calls");
  warn_of(Note::impossible_rate, " noted 'impossible rate': no hardware here moves bytes so fast");
}

}  // namespace detail
}  // namespace allocbench
