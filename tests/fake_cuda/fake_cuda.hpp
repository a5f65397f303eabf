#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>

// Controls the stand-in for the CUDA runtime, which tests link in place of the real one.
//
// Queued work runs as late as CUDA allows: when the host waits for it or asks about it. Device
// addresses cannot be read from the host, and fresh memory is never zero. Each GoogleTest test
// starts from the default Machine, and fails if it leaves a violation that it did not take.

namespace fake_cuda {

struct Machine {
  int devices = 2;
  std::size_t memory_bytes = std::size_t{1} << 30;  ///< Of each device.
  std::size_t pinnable_bytes = std::size_t{1} << 30;
  bool driver = true;
  bool virtual_memory = true;
  bool driver_entry_points = true;
  bool peer_access = true;
  /// Whether mapped pages can be made for RDMA, and be given a handle that other processes take.
  bool shareable_pages = true;
  /// How cuMemSetAccess answers for pages that were made for RDMA. It can fail under WSL2.
  cudaError_t access_to_rdma_pages = cudaSuccess;
  /// Whether the GPU reads pageable memory in place, so that no upload of it is buffered.
  bool host_page_tables = false;
  /// Whether a query lets work finish, as polling does. Off, only synchronising does.
  bool queries_make_progress = true;
};

/// What is already allocated stays so, and counts against the new sizes.
void configure(const Machine& machine);

/// Finishes all work, ends captures and failures, and restores the default Machine and device 0.
void reset();

/// Misuse since the last call: unordered accesses, destroyed handles, memory released in use.
std::vector<std::string> take_violations();

/// Calls made by all threads since the process started.
std::uint64_t calls();
std::uint64_t calls(const std::string& function);

/// Whether any thread has started a context on the GPU in this test.
bool has_context(int device);
/// Whether mapped memory was made for RDMA and with a shareable handle.
bool is_shareable(const void* pointer);

/// What is alive now. Default streams and default memory pools are not counted.
struct Resources {
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t memory_pools = 0;
  std::size_t address_ranges = 0;
  std::size_t peer_links = 0;
  std::size_t device_bytes = 0;
  std::size_t pinned_bytes = 0;  ///< Allocated or registered.
};
Resources resources();
std::string describe(const Resources& resources);

/// After `successes` more calls of `function`, one call of it fails with `error` and has no effect.
void fail_once(const std::string& function, cudaError_t error, unsigned successes = 0);
/// Each call of `function` fails with this probability. The sequence of draws is repeatable.
void fail_randomly(const std::string& function, cudaError_t error, double probability);
void stop_failing();

/// Queues a kernel that writes these bytes. Only its ordering is modelled: no data changes.
void launch_writer(cudaStream_t stream, const void* pointer, std::size_t bytes);
/// Declares that the CPU writes these bytes now: a violation if queued work uses them.
void write_on_host(const void* pointer, std::size_t bytes);

struct Gate;

/// Keeps a stream busy until released. It gives way if the host waits for it, so nothing hangs.
class Hold {
 public:
  explicit Hold(cudaStream_t stream);
  ~Hold() { release(); }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  void release();
  bool blocked_host() const;

 private:
  std::shared_ptr<Gate> gate_;
};

}  // namespace fake_cuda
