#include <cstdio>
#include <fstream>
#include <future>
#include <sstream>

#include <unistd.h>

#include <allocbench/memory/host.hpp>
#include <allocbench/memory/recording.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/trace/trace.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using testing::HasSubstr;

class RecordingOnFake : public LeaksNothing {
 protected:
  ~RecordingOnFake() override { std::remove(path_.c_str()); }
  const std::string& path() const { return path_; }
  ab::Trace read_back() const {
    std::ostringstream text;
    text << std::ifstream{path_}.rdbuf();
    return ab::parse_trace(text.str(), path_);
  }

 private:
  std::string path_ = testing::TempDir() + "allocbench_recording_" + std::to_string(getpid());
};

TEST_F(RecordingOnFake, IsReadBackAsItHappened) {
  ab::Pool pool{ab::Device::cuda(), {2 * mib}};
  const ab::Stream first;
  const ab::Stream second;
  {
    ab::Recording recording{pool, path()};
    void* block = recording.allocate(first, 1000);
    use(recording, second, 24);
    EXPECT_THROW(recording.allocate(first, 4 * mib), ab::OutOfMemory);
    recording.deallocate(second, block, 1000);
  }
  const ab::Trace trace = read_back();
  std::vector<std::tuple<bool, std::uint64_t, int>> events;
  events.reserve(trace.events.size());
  for (const ab::TraceEvent& event : trace.events) {
    events.emplace_back(event.is_allocation, event.bytes, event.stream);
  }
  EXPECT_EQ(events,
            (decltype(events){{true, 1000, 0}, {true, 24, 1}, {false, 24, 1}, {false, 1000, 1}}));
  EXPECT_EQ(trace.peak_live_bytes, 1024U);
  EXPECT_EQ(trace.failure_rows, 1U);
}

TEST_F(RecordingOnFake, StaysConsistentAcrossThreads) {
  ab::Pool pool;
  const ab::Stream stream;
  ab::Recording recording{pool, path()};
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int i = 0; i < 500; ++i) use(recording, stream, kib);
    });
  }
  for (auto& thread : threads) thread.get();
  recording.flush();
  const ab::Trace trace = read_back();
  EXPECT_EQ(trace.events.size(), 4000U);
  EXPECT_EQ(trace.notice(), "");
}

TEST_F(RecordingOnFake, SaysWhenItCannotWrite) {
  ab::Pageable allocator;
  const std::string missing = path() + "/no_such_folder/trace.csv";
  EXPECT_THAT(message_of<std::runtime_error>([&] { ab::Recording(allocator, missing); }),
              HasSubstr(missing));
}

}  // namespace
