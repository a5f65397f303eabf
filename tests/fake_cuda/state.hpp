#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string_view>
#include <utility>

#include "fake_cuda.hpp"

// The model behind the entry points. One mutex guards all of it, and every function here expects
// that mutex to be held, except `state` and `entry_point`.

namespace fake_cuda {

struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

/// The first `count` operations of a stream.
struct Mark {
  StreamPtr stream;
  std::uint64_t count = 0;
  bool reached() const;
};

/// A vector clock, with at most one mark a stream. Finished work precedes everything that is
/// queued later, so marks that have been reached are left out.
using Clock = std::vector<Mark>;

struct Access {
  std::uintptr_t address = 0;
  std::size_t bytes = 0;
  bool writes = false;
};

/// Stops a stream until it opens: a Hold, or a host function, which runs on a thread of its own.
struct Gate {
  bool open = false;
  bool blocked_host = false;
  bool started = false;
  std::function<void()> host_function;
};

struct Operation {
  std::vector<Access> accesses;
  std::function<void()> effect;
  std::shared_ptr<Gate> gate;
  Clock after;
};

struct UserObject {
  void* data = nullptr;
  cudaHostFn_t destroy = nullptr;
};

struct Graph {
  std::vector<Access> accesses;
  std::vector<UserObject> objects;
  Clock launches;
  bool destroyed = false;
};

struct Capture {
  cudaGraph_t graph = nullptr;
  std::uint64_t thread = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  const Stream* origin = nullptr;
  std::vector<StreamPtr> streams;
  std::set<const Stream*> unjoined;
  bool invalidated = false;
  bool ended = false;
};

struct Stream {
  enum class Kind { legacy, blocking, non_blocking };
  unsigned long long id = 0;
  int device = 0;
  Kind kind = Kind::non_blocking;
  std::uint64_t finished = 0;
  std::deque<Operation> queue;
  Clock clock;  ///< The work of other streams that the end of the queue is ordered after.
  std::shared_ptr<Capture> capture;

  std::uint64_t queued() const { return finished + queue.size(); }
};

inline bool Mark::reached() const { return stream == nullptr || stream->finished >= count; }

struct Event {
  int device = 0;
  bool timed = false;
  Mark recorded;
  Clock clock;
  std::shared_ptr<Capture> capture;
};

/// Physical device memory. Its bytes exist only once something reads or writes them.
struct Storage {
  Storage(int on, std::size_t size);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  unsigned char* data();

  int device;
  std::size_t bytes;
  std::uintptr_t physical_address;  ///< Apart from every other address.
  std::vector<unsigned char> contents;
  bool shareable = false;
  bool for_rdma = false;
};

struct Region {
  enum class Kind { allocated, pooled, mapped, pinned, registered };
  Kind kind = Kind::allocated;
  std::size_t bytes = 0;
  std::shared_ptr<Storage> storage;  ///< Null for host memory.
  bool accessible = true;
  cudaMemPool_t pool = nullptr;
  bool read_only = false;
  std::set<int> mapped_for{};  ///< The devices that may use mapped pages.
  int pinned_by = 0;           ///< The device whose context owns host memory.
};

struct MemoryPool {
  int device = 0;
  bool is_default = false;
  bool destroyed = false;
  std::uint64_t release_threshold = 0;
  std::uint64_t reserved = 0;
  std::map<std::uintptr_t, Mark> freed;
};

struct Failure {
  cudaError_t error = cudaSuccess;
  unsigned successes = 0;
  std::optional<double> probability;
};

struct State {
  std::mutex mutex;
  std::condition_variable_any gate_opened;
  Machine machine;
  bool unloaded = false;
  std::uint64_t serial = 0x100;

  std::map<std::uintptr_t, StreamPtr> streams;
  /// By thread and device. Thread 0 stands for the legacy stream.
  std::map<std::pair<std::uint64_t, int>, StreamPtr> default_streams;
  std::map<unsigned long long, StreamPtr> busy;
  std::map<cudaEvent_t, Event> events;
  std::vector<std::shared_ptr<Capture>> captures;
  std::map<cudaGraph_t, Graph> graphs;
  std::map<cudaUserObject_t, UserObject> user_objects;  ///< That no graph owns yet.

  std::map<std::uintptr_t, Region> regions;
  std::map<std::uintptr_t, std::size_t> address_ranges;
  std::map<unsigned long long, std::shared_ptr<Storage>> physical_handles;
  std::map<cudaMemPool_t, MemoryPool> pools;
  std::map<int, std::size_t> used_bytes;
  std::size_t pinned_bytes = 0;
  std::uintptr_t next_physical_address = std::uintptr_t{1} << 62;
  std::set<std::pair<int, int>> peer_links;
  std::set<int> contexts;
  std::map<int, unsigned long long> resets;  ///< Of each device.

  std::map<std::string_view, std::uint64_t> calls;
  std::map<std::string, Failure, std::less<>> failures;
  std::mt19937_64 failure_draws;
  std::vector<std::string> violations;
};

struct ThreadState {
  std::uint64_t id = 0;
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  const char* call = "";
  bool has_context = false;
  int chosen_device = 0;  ///< By cudaSetDevice. It is current whenever no context is.
};

State& state();
ThreadState& this_thread();
void watch_tests();

/// Thrown to make the entry point in progress return an error.
struct Refusal {
  cudaError_t error;
};
inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) throw Refusal{otherwise};
}
void violation(const std::string& what);
/// Like `require`, for a mistake that the real runtime may not survive.
void require_valid(bool condition, const char* what, cudaError_t otherwise = cudaErrorInvalidValue);
void require_device(int device);

/// Gives this thread a context on its current device, as nearly every call of the runtime does.
void start_context();

/// Counts the call, and refuses it if it is meant to fail.
void begin_call(const char* name);

/// Runs the body of a runtime function. Those of the driver leave no last error.
template <class Body>
cudaError_t entry_point(const char* name, Body&& body, bool sets_last_error = true) {
  const std::lock_guard<std::mutex> lock{state().mutex};
  try {
    begin_call(name);
    body();
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    if (sets_last_error) this_thread().last_error = refusal.error;
    return refusal.error;
  }
}

inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(++state().serial);
}

// Ordering.
void merge(Clock& into, const Clock& from);
bool is_ordered_before(const Mark& mark, const Stream& stream);
/// Work on a capturing stream belongs to the graph, which keeps only its accesses.
Mark enqueue(const StreamPtr& stream, Operation operation);
/// Runs work up to the mark, or until a closed gate if it may not block. Blocking drops the mutex.
bool run_until(const Mark& mark, bool may_block);
/// Everything that synchronising with the stream waits for.
Clock end_of(const StreamPtr& stream);
void finish(const Clock& clock);
inline constexpr int every_device = -1;
void finish_device(int device);
/// A violation if unfinished work uses these bytes.
void expect_unused(std::uintptr_t address, std::size_t bytes);

// Streams, events and captures.
StreamPtr find_stream(cudaStream_t handle);
unsigned long long stream_id(cudaStream_t handle);
cudaStreamCaptureStatus capture_status(cudaStream_t handle);
void record_event(cudaEvent_t event, cudaStream_t stream);
[[noreturn]] void invalidate(Capture& capture, cudaError_t error);
/// For calls that are illegal on this stream while it captures.
void forbid_capture(const Stream& stream);
/// For calls that are illegal during any capture, unless the thread's mode excuses them.
void unsafe_call();
void check_implicit_capture(const Stream& stream, bool invalidates);
void end_capture(Capture& capture);
/// Destroyed graphs that have run let go of their user objects, as late as a wait for the GPU.
void retire_graphs();

// Memory.
std::uintptr_t reserve_addresses(std::size_t bytes, std::size_t alignment);
void release_addresses(std::uintptr_t address, std::size_t bytes);
std::uintptr_t allocate_device_memory(Region::Kind kind, int device, std::size_t bytes);
void release_device_memory(std::uintptr_t address);
/// The region that holds an address, or null for pageable and unmapped memory.
std::pair<const std::uintptr_t, Region>* find_region(std::uintptr_t address);
void require_accessible(std::uintptr_t address, std::size_t bytes);
/// Memory pools give back what exceeds their thresholds, as they do at each synchronisation.
void trim_memory_pools();

}  // namespace fake_cuda
