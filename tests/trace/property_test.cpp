#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <allocbench/trace/trace.hpp>

namespace allocbench {
namespace {

using Random = std::mt19937_64;

struct Call {
  bool is_allocation;
  std::uint64_t pointer, bytes, stream, thread;
};

/// The calls of a correct program whose aligned pointers recur often.
std::vector<Call> random_calls(Random& random, std::size_t count) {
  constexpr std::array<std::uint64_t, 5> streams = {0, 1, 2, 0x55d0c8a0, 0x55d0c8a00};
  std::map<std::uint64_t, std::uint64_t> live;
  std::vector<Call> calls;
  while (calls.size() < count) {
    const std::uint64_t pointer = 0x7f0000000000 + ((random() % (count / 3 + 1)) << 21U);
    const auto [block, is_new] =
        live.try_emplace(pointer, 1 + (random() >> (24 + calls.size() % 40)));
    calls.push_back({is_new, pointer, block->second, streams[random() % 5], random() % 3});
    if (!is_new) live.erase(block);
  }
  return calls;
}

/// The calls as a log with a random column order, delimiter, quoting, base and line end.
std::string write_log(Random& random, const std::vector<Call>& calls) {
  std::array<std::size_t, 6> order = {0, 1, 2, 3, 4, 5};
  std::shuffle(order.begin(), order.end(), random);
  const char delimiter = ",;\t"[random() % 3];
  const char* const quote = random() % 2 == 0 ? "\"" : "";
  const char* const line_end = std::array{"\n", "\r\n", "\r"}[random() % 3];
  const bool hex = random() % 2 == 0;

  std::ostringstream log;
  const auto write = [&](const std::array<std::string, 6>& fields) {
    for (const std::size_t column : order) {
      if (column != order.front()) log << delimiter;
      log << quote << fields[column] << quote;
    }
    log << line_end;
    if (random() % 16 == 0) log << (random() % 2 == 0 ? "# note" : "") << line_end;
  };
  const auto handle = [hex](std::uint64_t value) {
    std::ostringstream text;
    text << std::showbase << (hex ? std::hex : std::dec) << value;
    return text.str();
  };
  write({"Thread", "Time", "Action", "Pointer", "Size", "Stream"});
  for (const Call& call : calls) {
    write({std::to_string(call.thread), "09:30:00.000001", call.is_allocation ? "allocate" : "free",
           handle(call.pointer), std::to_string(call.bytes), handle(call.stream)});
  }
  return log.str();
}

/// Checks all that a replay relies on.
void expect_replayable(const Trace& trace) {
  std::vector<std::uint64_t> slots(trace.slot_count);
  std::set<std::uint16_t> streams;
  std::uint64_t allocations = 0, bytes = 0, peak_bytes = 0, blocks = 0, peak_blocks = 0;
  for (const TraceEvent& event : trace.events) {
    ASSERT_NE(event.bytes, 0U);
    ASSERT_LT(event.slot, trace.slot_count);
    ASSERT_LT(event.stream, trace.stream_count);
    ASSERT_EQ(slots[event.slot], event.is_allocation ? 0 : event.bytes);
    streams.insert(event.stream);
    if (event.is_allocation) {
      slots[event.slot] = event.bytes;
      ++allocations;
      peak_bytes = std::max(peak_bytes, bytes += event.bytes);
      peak_blocks = std::max(peak_blocks, ++blocks);
    } else {
      slots[event.slot] = 0;
      bytes -= event.bytes;
      --blocks;
    }
  }
  EXPECT_GT(allocations, 0U);
  EXPECT_EQ(trace.allocations, allocations);
  EXPECT_EQ(trace.peak_live_bytes, peak_bytes);
  EXPECT_EQ(trace.slot_count, peak_blocks);
  EXPECT_EQ(trace.stream_count, streams.size());
}

void expect_same_calls(const Trace& trace, const std::vector<Call>& calls) {
  ASSERT_EQ(trace.events.size(), calls.size());
  std::map<std::uint64_t, std::uint32_t> slots;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> streams;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i];
    const TraceEvent& event = trace.events[i];
    ASSERT_EQ(event.is_allocation, call.is_allocation) << "event " << i;
    ASSERT_EQ(event.bytes, call.bytes) << "event " << i;
    if (call.is_allocation) slots[call.pointer] = event.slot;
    ASSERT_EQ(event.slot, slots.at(call.pointer)) << "event " << i;
    const std::pair stream{std::max<std::uint64_t>(call.stream, 1),
                           call.stream == 2 ? call.thread : 0};
    ASSERT_EQ(event.stream, streams.emplace(stream, streams.size()).first->second) << "event " << i;
  }
}

void mutate(Random& random, std::string& text) {
  constexpr std::array tokens = {",",  ";", "\t",   "\"",   "\n",       "\r",       "#",
                                 "0x", "0", ".",    "E+10", "(nil)",    "free",     "allocate",
                                 "-",  " ", "\x1b", "Size", "\xff\xfe", "\xc2\xa0", "9999999999"};
  const std::size_t at = random() % (text.size() + 1);
  const std::size_t from = random() % (text.size() + 1);
  const std::size_t length = random() % (random() % 2 == 0 ? 4 : 80);
  switch (random() % 5) {
    case 0:
      text.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      text.replace(at, length, tokens[random() % tokens.size()]);
      break;
    case 2:
      text.insert(at, text.substr(from, length));
      break;
    case 3:
      text.erase(at, length);
      break;
    default:
      text.resize(at);
  }
}

TEST(TraceProperty, AWrittenLogReadsBackAsItsCalls) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random{seed};
    const auto calls = random_calls(random, 1 + random() % (seed % 10 == 0 ? 8000 : 200));
    const Trace trace = parse_trace(write_log(random, calls), "log.csv");
    expect_replayable(trace);
    expect_same_calls(trace, calls);
    EXPECT_EQ(trace.notice(), "");
  }
}

TEST(TraceProperty, ALogCutAnywhereKeepsItsWholeRows) {
  for (unsigned seed = 0; seed < 20 && !HasFailure(); ++seed) {
    Random random{seed};
    const auto calls = random_calls(random, 12);
    const std::string log = write_log(random, calls);
    for (std::size_t length = log.size() / 2; length < log.size(); ++length) {
      SCOPED_TRACE(log.substr(0, length));
      Trace trace = parse_trace(log.substr(0, length), "log.csv");
      expect_replayable(trace);
      // A stream seen for the first time may be cut unnoticed; a size may not.
      const TraceEvent last = trace.events.back();
      trace.events.pop_back();
      EXPECT_TRUE(last.bytes == calls.at(trace.events.size()).bytes || trace.last_line_doubtful);
      expect_same_calls(
          trace, {calls.begin(), calls.begin() + static_cast<std::ptrdiff_t>(trace.events.size())});
    }
  }
}

TEST(TraceProperty, AMutatedLogIsReplayableOrRefusedInOnePrintableLine) {
  int accepted = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 5000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random{seed};
    std::string log = write_log(random, random_calls(random, 10));
    for (auto edits = 1 + random() % 3; edits > 0; --edits) mutate(random, log);
    try {
      expect_replayable(parse_trace(log, "log.csv"));
      ++accepted;
    } catch (const TraceError& error) {
      const std::string message = error.what();
      EXPECT_EQ(message.rfind("log.csv: ", 0), 0U) << message;
      EXPECT_LT(message.size(), 400U) << message;
      const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
      EXPECT_TRUE(std::none_of(message.begin(), message.end(), is_control)) << message;
      ++refused;
    }
  }
  EXPECT_GT(accepted, 500);
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace allocbench
