// The copying threads within someone else's process, and their work on host memory.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <random>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include <allocbench/tensor/copy.hpp>

#include "transfer/buffers.hpp"
#include "transfer/threads.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::MemoryKind;

/// Whether `action` returns true in a forked child, in good time.
template <class Action>
bool holds_in_child(const Action& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(action() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

bool copies_and_fills() {
  auto to = ab::zeros<char>({4 * mib}, MemoryKind::pageable);
  const bool zeroed = std::all_of(to.begin(), to.end(), [](char byte) { return byte == 0; });
  ab::copy(to, patterned(to.size(), 1), ab::Route::staged);
  const bool staged = has_pattern(to.data(), to.size(), 1);
  ab::copy(to, patterned(to.size(), 2));
  return zeroed && staged && has_pattern(to.data(), to.size(), 2);
}

TEST(ForkedChild, CopiesWhateverItsParentWasDoing) {
  auto own = ab::detail::CopyTeam::make(2);
  const Buffer from = patterned(4 * mib, 3);
  Buffer to = patterned(from.size(), 4);
  ab::copy(to, from);
  std::atomic<bool> stop{false};
  std::thread background{[&] {
    while (!stop) {
      ab::copy(to, from);
      ab::detail::copy_on_threads(*own, to.data(), from.data(), to.size());
    }
  }};
  for (int worker = 0; worker < 8; ++worker) {
    EXPECT_TRUE(holds_in_child([&] {
      Buffer mine = patterned(from.size(), 5);
      ab::detail::copy_on_threads(*own, mine.data(), from.data(), mine.size());
      own.reset();
      return has_pattern(mine.data(), mine.size(), 3) && copies_and_fills();
    }));
  }
  stop = true;
  background.join();
}

TEST(CopyLimit, OfOneStartsNoWorker) {
  EXPECT_TRUE(holds_in_child([] {
    setenv("ALLOCBENCH_COPY_THREADS", "2", 1);
    ab::limit_copy_threads(1);
    return copies_and_fills() && threads_of_this_process().size() == 1;
  }));
  EXPECT_TRUE(holds_in_child([] {
    setenv("ALLOCBENCH_COPY_THREADS", "1", 1);
    ab::detail::default_ring(/*up=*/false);
    return copies_and_fills() && threads_of_this_process().size() == 1;
  }));
}

TEST(CopyLimit, IsRefusedWhenBadOrTooLate) {
  EXPECT_THROW(ab::limit_copy_threads(0), std::invalid_argument);
  ASSERT_TRUE(copies_and_fills());
  EXPECT_THAT(message_of<std::logic_error>([] { ab::limit_copy_threads(1); }),
              testing::HasSubstr("have started"));
  for (const char* bad : {"0", "-1", "two", "2x", "2.5", "99999999999999999999"}) {
    setenv("ALLOCBENCH_COPY_THREADS", bad, 1);
    EXPECT_THAT(message_of<std::invalid_argument>([] { ab::Stager{}; }),
                testing::HasSubstr("ALLOCBENCH_COPY_THREADS must be"));
  }
  unsetenv("ALLOCBENCH_COPY_THREADS");
}

TEST(Workers, LeaveTheProgramsSignalsAlone) {
  EXPECT_TRUE(holds_in_child([] {
    const ab::Stager stager{{4}};
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
    kill(getpid(), SIGTERM);  // Fatal if any thread takes it.
    int signal = 0;
    return sigwait(&awaited, &signal) == 0 && signal == SIGTERM;
  }));
}

TEST(HostFillProperty, RepeatsAnElementOfAnyWidthAndStaysInBounds) {
  std::mt19937_64 random{6};
  for (int round = 0; round < 24; ++round) {
    std::string element(1 + (random() % (round % 4 == 0 ? 70000 : 24)), '\0');
    write_pattern(element.data(), element.size(), random());
    const std::size_t bytes =
        random() % (round == 1 ? 40 * mib : mib) / element.size() * element.size();
    std::string expected = "#";
    while (expected.size() <= bytes) expected += element;
    std::string actual(bytes + 2, '#');
    ab::detail::fill_on_threads(actual.data() + 1, bytes, element.data(), element.size());
    ASSERT_TRUE(actual == expected + "#") << bytes << " bytes of width " << element.size();
  }
}

TEST(LargeHostTensor, StartsOnAHugePageAndTakesACopyWhole) {
  const Buffer from = patterned((33 * mib) + 5, 7);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(from.data()) % (2 * mib), 0U);
  auto to = ab::empty<char>({from.size() + 2}, MemoryKind::pageable);
  to[0] = to[from.size() + 1] = '#';
  ab::copy(to.view().part(1, from.size()), from, ab::Route::staged);
  EXPECT_TRUE(has_pattern(to.data() + 1, from.size(), 7));
  EXPECT_EQ(std::string({to[0], to[from.size() + 1]}), "##");
}

}  // namespace
