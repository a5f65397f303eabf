// Random use of a pool from many streams and threads, with graphs and with failures. Blocks must
// not overlap, be reused before earlier work is ordered (which the fake runtime watches), or leak.
//
// ALLOCBENCH_PROPERTY_OPERATIONS sets the number of operations, shared among the scenarios.

#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

enum class Memory { mapped, segments, pinned };

struct Scenario {
  const char* name;
  Memory memory;
  unsigned threads;
  bool failures;
  std::size_t slack;
  bool compact = false;
  /// Mostly one raw handle, for long enough that its frees record no event.
  bool steady = false;
  /// PyTorch's rule, with uses on other streams that the pool is never told of.
  bool per_stream = false;
};

std::ostream& operator<<(std::ostream& out, const Scenario& scenario) {
  return out << scenario.name;
}

constexpr Scenario scenarios[] = {
    {"Mapped", Memory::mapped, 1, false, 32 * mib},
    {"MappedFailing", Memory::mapped, 1, true, 0},
    {"MappedThreads", Memory::mapped, 4, false, 0},
    {"MappedThreadsFailing", Memory::mapped, 4, true, 4 * mib},
    {"CompactFailing", Memory::mapped, 1, true, 0, true},
    {"CompactThreads", Memory::mapped, 4, false, 4 * mib, true},
    {"SteadyFailing", Memory::mapped, 1, true, 32 * mib, false, true},
    {"SteadyThreads", Memory::mapped, 2, false, 32 * mib, false, true},
    {"PerStreamFailing", Memory::mapped, 1, true, 0, true, false, true},
    {"PerStreamThreads", Memory::mapped, 4, false, 0, false, false, true},
    {"PerStreamSegmentsThreads", Memory::segments, 2, false, 0, false, false, true},
    {"SegmentsFailing", Memory::segments, 1, true, 4 * mib},
    {"SegmentsThreads", Memory::segments, 4, false, 0},
    {"Pinned", Memory::pinned, 1, false, 0},
    {"PinnedThreadsFailing", Memory::pinned, 4, true, 0}};

constexpr std::size_t limit = 24 * mib;

std::size_t operations_in_each_scenario() {
  const char* text = std::getenv("ALLOCBENCH_PROPERTY_OPERATIONS");
  return (text != nullptr ? std::stoull(text) : 150'000) / std::size(scenarios);
}

void inject_failures() {
  for (const char* call :
       {"cuMemCreate", "cuMemSetAccess", "cuMemAddressReserve", "cudaMalloc", "cudaHostAlloc"}) {
    fake_cuda::fail_randomly(call, cudaErrorMemoryAllocation, 0.1);
  }
  fake_cuda::fail_randomly("cuMemMap", cudaErrorUnknown, 0.05);
  for (const char* call : {"cuEventRecord", "cuStreamGetId", "cuStreamIsCapturing"}) {
    fake_cuda::fail_randomly(call, cudaErrorUnknown, 0.2);
  }
  for (const char* call :
       {"cudaEventCreateWithFlags", "cudaEventRecord", "cudaEventQuery", "cudaEventSynchronize",
        "cudaStreamWaitEvent", "cudaStreamQuery", "cudaStreamSynchronize", "cudaStreamGetId",
        "cudaStreamIsCapturing", "cudaDeviceSynchronize", "cudaMemGetInfo"}) {
    fake_cuda::fail_randomly(call, cudaErrorUnknown, 0.005);
  }
}

/// Whether `action` escaped the limit and the injected failures. Any other error ends the test.
template <class Action>
bool succeeds(Action&& action) {
  try {
    action();
    return true;
  } catch (const ab::CudaError& error) {
    if (error.code() != cudaErrorUnknown) throw;
    return false;
  } catch (const ab::OutOfMemory&) {
    return false;
  }
}

template <class Action>
void persist(Action&& action) {
  while (!succeeds(action)) {
  }
}

/// A stream as a caller might name it.
struct Named {
  ab::StreamRef ref;
  std::shared_ptr<ab::Stream> owner;
};

struct Allocation {
  void* pointer;
  std::size_t bytes;
  Named stream;
};

/// What the threads have in common, besides the pool.
class World {
 public:
  explicit World(const Scenario& scenario)
      : steady_(scenario.steady), per_stream_(scenario.per_stream) {
    for (std::size_t i = 0; i < streams_.size(); ++i) replace_stream(i);
  }

  Named pick_stream(std::mt19937_64& random) {
    if (steady_ && random() % 400 != 0) {
      const std::lock_guard<std::mutex> lock{mutex_};
      return {streams_.front()->get(), streams_.front()};
    }
    const auto draw = random() % 16;
    if (draw == 0) return {cudaStreamLegacy, nullptr};
    if (draw == 1) return {cudaStreamPerThread, nullptr};
    const std::lock_guard<std::mutex> lock{mutex_};
    const auto& stream = streams_[random() % streams_.size()];
    return {draw < 8 ? ab::StreamRef{stream->get()} : ab::StreamRef{*stream}, stream};
  }

  bool is_steady() const { return steady_; }

  bool is_per_stream() const { return per_stream_; }

  /// As FSDP2 does it: `owner` waits for `user` only when it next has a new block to write.
  void owe_a_wait(cudaStream_t owner, ab::StreamRef user) {
    const std::lock_guard<std::mutex> lock{mutex_};
    persist([&] {
      ab::Event event;
      event.record(user);
      owed_waits_[owner].push_back(std::move(event));
    });
  }
  void pay_waits(cudaStream_t owner) {
    const std::lock_guard<std::mutex> lock{mutex_};
    for (const ab::Event& event : owed_waits_[owner]) persist([&] { event.order_before(owner); });
    owed_waits_.erase(owner);
  }

  /// The old stream is destroyed with its work still queued, once no block names it.
  void replace_stream(std::size_t draw) {
    std::shared_ptr<ab::Stream> stream;
    const unsigned flags = draw % 5 == 0 ? cudaStreamDefault : cudaStreamNonBlocking;
    persist([&] { stream = std::make_shared<ab::Stream>(ab::Device::cuda(), flags); });
    const std::lock_guard<std::mutex> lock{mutex_};
    streams_[draw % streams_.size()].swap(stream);
  }

  /// False if the block overlaps a live one.
  bool claim(const Allocation& block) {
    const auto address = reinterpret_cast<std::uintptr_t>(block.pointer);
    const std::lock_guard<std::mutex> lock{mutex_};
    const auto next = ends_.lower_bound(address);
    if (next != ends_.end() && next->first < address + block.bytes) return false;
    if (next != ends_.begin() && std::prev(next)->second > address) return false;
    ends_[address] = address + block.bytes;
    return true;
  }
  void disclaim(const Allocation& block) {
    const std::lock_guard<std::mutex> lock{mutex_};
    ends_.erase(reinterpret_cast<std::uintptr_t>(block.pointer));
  }

  /// Leaves a block for another thread, and takes the one that was left before.
  void trade(std::optional<Allocation>& block) {
    const std::lock_guard<std::mutex> lock{mutex_};
    traded_.swap(block);
  }

 private:
  bool steady_;
  bool per_stream_;
  std::map<cudaStream_t, std::vector<ab::Event>> owed_waits_;
  std::mutex mutex_;
  std::array<std::shared_ptr<ab::Stream>, 6> streams_;
  std::map<std::uintptr_t, std::uintptr_t> ends_;
  std::optional<Allocation> traded_;
};

template <class Pool>
class Worker {
 public:
  Worker(Pool& pool, World& world, unsigned seed, std::size_t blocks)
      : pool_(pool), world_(world), random_(seed), slots_(blocks) {}

  /// Returns how many allocations succeeded.
  std::size_t run(std::size_t operations) {
    for (std::size_t i = 0; i < operations; ++i) step();
    destroy_graph();
    for (std::optional<Allocation>& slot : slots_) release(slot);
    world_.trade(slots_.front());
    release(slots_.front());
    return allocations_;
  }

 private:
  static constexpr bool pinned = std::is_same_v<Pool, ab::PinnedPool>;

  void step() {
    const auto draw = random_() % (world_.is_steady() ? 10'000 : 1000);
    std::optional<Allocation>& slot = slots_[random_() % slots_.size()];
    if (draw < 2) {
      succeeds([&] { pool_.trim(); });
    } else if (draw < 4) {
      succeeds([] { ab::detail::wait_for_whole_gpu(ab::Device::cuda()); });
    } else if (draw < 20) {
      world_.replace_stream(random_());
    } else if (draw < 50) {
      succeeds([&] { world_.pick_stream(random_).ref.synchronize(); });
    } else if (draw < 80 && (!slot || slot->stream.ref.get() != cudaStreamPerThread)) {
      world_.trade(slot);
    } else if (draw < 90) {
      if constexpr (!pinned) capture(slot);
    } else if (draw < 110) {
      launch_graph();
    } else if (slot) {
      release(slot);
    } else {
      acquire(slot, world_.pick_stream(random_));
    }
  }

  void acquire(std::optional<Allocation>& slot, const Named& stream) {
    Allocation block{nullptr, 1 + (random_() % (std::size_t{256} << (random_() % 16))), stream};
    const std::size_t alignment = std::size_t{1} << (random_() % 16 == 0 ? random_() % 18 : 8);
    if (!succeeds([&] { block.pointer = pool_.allocate(stream.ref, block.bytes, alignment); }))
      return;
    ++allocations_;
    if (reinterpret_cast<std::uintptr_t>(block.pointer) % alignment != 0 || !world_.claim(block)) {
      throw std::logic_error("a block is misaligned, or overlaps a live one");
    }
    if (pinned) fake_cuda::write_on_host(block.pointer, block.bytes);
    if (stream.owner != graph_stream_ || !stream.owner) world_.pay_waits(stream.ref);
    write(block, block.stream);
    slot = std::move(block);
  }

  void release(std::optional<Allocation>& slot) {
    if (!slot) return;
    Allocation block = std::move(*slot);
    slot.reset();
    const auto draw = random_() % (world_.is_steady() ? 1000 : 8);
    if (draw < 2) block.stream = pass_on(block);
    write(block, block.stream);
    if (draw == 1 || draw == 2) lend(block);
    if (draw >= 6 && world_.is_per_stream()) use_in_secret(block);
    world_.disclaim(block);
    if constexpr (!pinned) {
      if (random_() % (world_.is_steady() ? 1000 : 8) == 0)
        return abandon(block, draw == 1 || draw == 2 || draw >= 6);
    }
    pool_.deallocate(block.stream.ref, block.pointer, block.bytes);
  }

  /// Perhaps with a second user, unless the block has one already.
  void abandon(const Allocation& block, bool is_lent) {
    ab::StreamId id = 0;
    persist([&] { id = ab::detail::id_of(block.stream.ref); });
    if (is_lent || random_() % 2 == 0) return pool_.abandon(block.pointer, id);
    const Named second = pass_on(block);
    write(block, second);
    random_() % 2 == 0 ? pool_.abandon(block.pointer)
                       : pool_.abandon(block.pointer, id, {second.ref});
  }

  void use_in_secret(const Allocation& block) {
    if (block.stream.ref.get() == cudaStreamPerThread) return;
    const Named second = pass_on(block);
    write(block, second);
    world_.owe_a_wait(block.stream.ref, second.ref);
  }

  /// Replaces this thread's graph with one that has scratch blocks, and perhaps a result that is
  /// freed after the capture, while the graph can still be launched.
  void capture(std::optional<Allocation>& result) {
    destroy_graph();
    release(result);
    persist([&] { graph_stream_ = std::make_shared<ab::Stream>(); });
    // With memory in its cache, other threads' calls have reason to ask about the stream.
    succeeds([&] { use(pool_, *graph_stream_, mib); });
    cudaStream_t handle = graph_stream_->get();
    std::optional<ab::Pool::CaptureScope> scope;
    const bool raw = random_() % 2 == 0;
    if (random_() % 2 == 0) persist([&] { scope.emplace(pool_); });
    const Named stream{raw ? ab::StreamRef{handle} : ab::StreamRef{*graph_stream_}, graph_stream_};
    ab::check(cudaStreamBeginCapture(handle, cudaStreamCaptureModeThreadLocal), "beginning");
    for (int i = 0; i < 3; ++i) {
      std::optional<Allocation> scratch;
      acquire(scratch, stream);
      if (!scratch) continue;
      world_.disclaim(*scratch);
      i == 0 ? pool_.abandon(scratch->pointer) : pool_.deallocate(stream.ref, scratch->pointer);
    }
    if (random_() % 2 == 0) acquire(result, stream);
    ab::check(cudaStreamEndCapture(handle, &graph_), "cudaStreamEndCapture");
    ab::check(cudaGraphInstantiateWithFlags(&executable_, graph_, 0), "instantiating");
    if (!result) return;
    world_.disclaim(*result);
    launch_graph();
    pool_.deallocate(stream.ref, result->pointer);
    result.reset();
  }

  void launch_graph() {
    if (graph_ != nullptr) ab::check(cudaGraphLaunch(executable_, *graph_stream_), "launching");
  }

  void destroy_graph() {
    if (graph_ == nullptr) return;
    ab::check(cudaGraphExecDestroy(executable_), "cudaGraphExecDestroy");
    ab::check(cudaGraphDestroy(std::exchange(graph_, nullptr)), "cudaGraphDestroy");
  }

  /// Another stream, which has been made to wait for the block's.
  Named pass_on(const Allocation& block) {
    Named next = world_.pick_stream(random_);
    persist([&] { ab::order_after(next.ref, block.stream.ref); });
    return next;
  }

  /// Leaves work on a second stream that only the pool knows about.
  void lend([[maybe_unused]] const Allocation& block) {
    if constexpr (!pinned) {
      const Named second = pass_on(block);
      write(block, second);
      persist([&] { pool_.record_use(block.pointer, second.ref); });
      if (second.ref.state() != nullptr) write(block, second);
    }
  }

  static void write(const Allocation& block, const Named& stream) {
    fake_cuda::launch_writer(stream.ref, block.pointer, block.bytes);
  }

  Pool& pool_;
  World& world_;
  std::mt19937_64 random_;
  std::vector<std::optional<Allocation>> slots_;
  std::size_t allocations_ = 0;
  std::shared_ptr<ab::Stream> graph_stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

template <class Pool>
void exercise(Pool& pool, const Scenario& scenario) {
  const std::size_t operations = operations_in_each_scenario();
  World world{scenario};
  if (scenario.failures) inject_failures();
  std::vector<std::future<std::size_t>> threads;
  threads.reserve(scenario.threads);
  for (unsigned seed = 0; seed < scenario.threads; ++seed) {
    threads.push_back(std::async(std::launch::async, [&, seed] {
      return Worker<Pool>{pool, world, seed, 64 / scenario.threads}.run(operations /
                                                                        scenario.threads);
    }));
  }
  std::size_t allocations = 0;
  for (auto& thread : threads) EXPECT_NO_THROW(allocations += thread.get());
  fake_cuda::stop_failing();

  EXPECT_GE(allocations, operations / 4);
  const ab::PoolStats stats = pool.stats();
  EXPECT_EQ(stats.live_blocks, 0U);
  EXPECT_EQ(stats.live_bytes, 0U);
  EXPECT_EQ(stats.invalid_frees, 0U);
  EXPECT_LE(stats.peak_reserved_bytes, limit);
  if (scenario.memory == Memory::mapped) {
    EXPECT_GE(stats.stitched_blocks, operations / 1000);
  }
  ab::synchronize(ab::Device::cuda());  // Lets go of the graphs.
  const ab::Stream stream;
  EXPECT_NO_THROW(pool.deallocate(stream, pool.allocate(stream, limit)));
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
}

class PoolProperty : public LeaksNothing, public testing::WithParamInterface<Scenario> {};
INSTANTIATE_TEST_SUITE_P(, PoolProperty, testing::ValuesIn(scenarios),
                         testing::PrintToStringParamName());

TEST_P(PoolProperty, NoOverlapNoEarlyReuseNoLeak) {
  const Scenario& scenario = GetParam();
  set_machine(&fake_cuda::Machine::queries_make_progress, false);
  const auto run = [&] {
    if (scenario.memory == Memory::pinned) {
      ab::PinnedPool pool{limit};
      return exercise(pool, scenario);
    }
    ab::Pool pool{ab::Device::cuda(),
                  {limit, scenario.slack, scenario.memory == Memory::mapped, scenario.compact,
                   scenario.per_stream}};
    exercise(pool, scenario);
  };
  // A free that meets a failure can only warn.
  if (scenario.failures) {
    EXPECT_THAT(standard_error_of(run), testing::Not(testing::HasSubstr("double free")));
  } else {
    run();
  }
}

}  // namespace
