#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <gtest/gtest.h>
#include <unistd.h>

#include <allocbench/trace/trace.hpp>

namespace allocbench {
namespace {

using namespace std::string_literals;

std::string with_header(const std::string& rows) {
  return "Thread,Time,Action,Pointer,Size,Stream\n" + rows;
}

/// A row of thread 7, given from its action on.
std::string row(const std::string& rest) { return "7,09:30:00.000001," + rest + "\n"; }

std::string clean_log() {
  return with_header(row("allocate,0x7f00,1024,0x0") + row("allocate,0x8f00,512,0x55a0") +
                     row("free,0x7f00,1024,0x55a0"));
}
constexpr const char* clean_events = "+1024#0@0 +512#1@1 -1024#0@1";

/// Each event as its sign and size, #slot and @stream.
std::string events_of(const Trace& trace) {
  std::string text;
  for (const TraceEvent& event : trace.events) {
    if (!text.empty()) text += ' ';
    text += (event.is_allocation ? "+" : "-") + std::to_string(event.bytes) + "#" +
            std::to_string(event.slot) + "@" + std::to_string(event.stream);
  }
  return text;
}

Trace parse(const std::string& text) { return parse_trace(text, "log.csv"); }

template <class Load>
std::string error_from(Load load) {
  try {
    load();
  } catch (const TraceError& error) {
    return error.what();
  }
  return "no error";
}

testing::AssertionResult has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

testing::AssertionResult refused(const std::string& text, const std::string& part,
                                 const TraceLimits& limits = {}) {
  return has(error_from([&] { return parse_trace(text, "log.csv", limits); }), "log.csv: " + part);
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string widened(const std::string& ascii, std::size_t unit_bytes, bool big_endian) {
  std::string bytes;
  for (const char c : ascii) {
    std::string unit(unit_bytes, '\0');
    (big_endian ? unit.back() : unit.front()) = c;
    bytes += unit;
  }
  return bytes;
}

TEST(TraceEvents, ReuseSlotsAndLeaveLiveBlocksUnfreed) {
  const Trace trace = parse(clean_log() + row("allocate,0x7f00,8,0x0"));
  EXPECT_EQ(events_of(trace), clean_events + " +8#0@0"s);
  EXPECT_EQ(trace.slot_count, 2U);
  EXPECT_EQ(trace.stream_count, 2U);
  EXPECT_EQ(trace.allocations, 3U);
  EXPECT_EQ(trace.peak_live_bytes, 1536U);
  EXPECT_EQ(trace.notice(), "");
}

TEST(TraceEvents, DefaultStreamsAreOneButPerThreadStreamsAreNot) {
  const Trace trace =
      parse(with_header("1,t,allocate,0xa,1,0\n2,t,allocate,0xb,1,0x1\n1,t,allocate,0xc,1,0x2\n"
                        "2,t,allocate,0xd,1,0x2\n1,t,allocate,0xe,1,2\n"));
  EXPECT_EQ(events_of(trace), "+1#0@0 +1#1@0 +1#2@1 +1#3@2 +1#4@1");
  EXPECT_EQ(trace.stream_count, 3U);
}

TEST(TraceEvents, EveryRmmReleaseReadsAlike) {
  const std::string release_0_14 =
      "Time,Action,Pointer,Size,Stream\n09:30:00:000001,allocate,0x7f00,1024,0\n"
      "09:30:00:000002,allocate,0x8f00,512,21920\n09:30:00:000003,free,0x7f00,1024,21920\n";
  for (const std::string& text :
       {release_0_14, replaced(replaced(clean_log(), "0x55a0", "21920"), "00.0", "00:0"),
        clean_log() + row("allocate failure,0x0,18446744073709551615,0x0"),
        replaced(clean_log(), ",0x0", ",0") + row("allocate failure,(nil),64,0")}) {
    EXPECT_EQ(events_of(parse(text)), clean_events) << text;
  }
}

TEST(TraceEvents, NoticeCountsWhatIsLeftOut) {
  const Trace trace = parse("Run 5\n" + clean_log() + row("free,0x1,8,0x9") + row("free,0x2,8,0") +
                            row("allocate failure,(nil),8,0") + row("allocate,0x8f00,0,0") +
                            row("free,0x8f00,0,0") + row("free,(nil),8,0") + "done\n7,09:30");
  EXPECT_EQ(events_of(trace), clean_events);
  EXPECT_EQ(trace.stream_count, 2U);
  EXPECT_EQ(trace.notice(),
            "left out 2 unmatched frees, 1 allocation failure, 3 zero-size or null rows, "
            "2 lines of other text (from line 1), a last line cut short");
}

TEST(TraceVariations, ReadLikeTheCleanLog) {
  const std::string log = clean_log();
  const std::string reordered =
      ",stream,SIZE,Note,Pointer,Action\n0,0x0,1024,\"a, \"\"b\"\"\",0X7F00,Allocate\n"
      "1,0x55a0,512,,0x8f00,ALLOCATE\n2,0x55A0,1024,it's,0x7f00,Free\n";
  for (const std::string& text : {
           reordered,
           replaced(log, "\n", "\r\n"),
           replaced(log, "\n", "\r"),
           replaced(log, "\n", ",,\n\n,,,,,\n # note, free, 0x1\n"),
           replaced(log, ",", ";"),
           replaced(log, ",", "\t"),
           replaced(log, ",", " ,\xc2\xa0"),
           '"' + replaced(replaced(log, ",", "\",\""), "\n", "\"\n\"") + '"',
           replaced(log, "1024", "1024.0"),
           replaced(log, "1024", "\"1,024\""),
           replaced(log, "1024", "1 024"),
           replaced(log, "09:30:00.000001", "30:00.0"),
           replaced(log, "\n7,", "\n#N/A,"),
           "\xef\xbb\xbf" + log + "\xef\xbb\xbf" + with_header(""),
           "\xff\xfe" + widened(log, 2, false),
           "\xfe\xff" + widened(log, 2, true),
           "\xff\xfe\0\0"s + widened(log, 4, false),
           widened(log, 2, false),
           widened(log, 2, true),
           "\0\0\xfe\xff"s + widened(log, 4, true),
           widened(log, 4, false),
           widened(log, 4, true),
           log.substr(0, log.size() - 1),
       }) {
    const Trace trace = parse(text);
    EXPECT_EQ(events_of(trace), clean_events) << text;
    EXPECT_EQ(trace.notice(), "") << text;
  }
}

TEST(TraceVariations, AWideCharacterMayStraddleTheReadBufferOrBeCutByTheEnd) {
  const std::string little = widened(clean_log(), 2, false);
  for (const std::string& text :
       {widened(std::string(32767, '#'), 2, false) + "\x3d\xd8\x00\xde\n\0"s + little,
        little + "\n"s}) {
    const Trace trace = parse(text);
    EXPECT_EQ(events_of(trace), clean_events);
    EXPECT_EQ(trace.notice(), "");
  }
}

TEST(TraceErrors, NameTheEncodingOfWideTextThatIsInvalid) {
  const std::string half_a_pair = widened("# ", 2, false) + "\x00\xd8\n\0"s;
  EXPECT_TRUE(
      refused(half_a_pair + widened(clean_log(), 2, false), "the file is not valid UTF-16LE"));
  EXPECT_TRUE(refused(widened(clean_log(), 4, true) + "\xff\xff\xff\xff",
                      "the file is not valid UTF-32BE"));
}

TEST(TraceVariations, WideTextIsQuotedAsUtf8) {
  const std::string start = widened(clean_log() + "7,t,free,", 2, true);
  EXPECT_TRUE(refused(start + "\x00\xe9\xd8\x3d\xde\x00"s + widened(",8,0\n", 2, true),
                      "line 5: Pointer '\xc3\xa9\xf0\x9f\x98\x80'"));
}

TEST(TraceVariations, TitlesAndLogLinesAreCounted) {
  for (const std::string other :
       {"Time, Size, Stream, and other matters", "2025-01-02 09:30:00,123 INFO epoch 1, loss 0.5",
        "[RMM] [error] [A][Stream 0x0][Upstream 1024B][FAILURE]", "used, total, free",
        "Total,,,,1536,", "it said \"stop"}) {
    const bool is_title = other.rfind("Time", 0) == 0;
    const Trace trace = parse(is_title ? (other + '\n').append(clean_log())
                                       : replaced(clean_log(), "0x0\n", "0x0\n" + other + "\n"));
    EXPECT_EQ(events_of(trace), clean_events) << other;
    EXPECT_EQ(trace.ignored_lines, 1U) << other;
  }
}

TEST(TraceVariations, LinesMayStraddleTheReadBuffer) {
  const std::string log = replaced(clean_log() + row("free,0x8f00,1,0"), "\n", "\r\n");
  for (std::size_t shift = 0; shift <= log.size(); ++shift) {
    const std::string text = std::string(65534 - shift, '#').append("\r\n").append(log);
    ASSERT_TRUE(refused(text, "line 6: free of 1 bytes at 0x8f00, where line 4 allocated 512"));
  }
}

TEST(TraceLastLine, EveryCutOfARowIsNoticedAndLeftOut) {
  const std::string last = row("free,0x8f00,512,0x55a0");
  for (std::size_t length = 1; length < last.size() - 1; ++length) {
    const Trace trace = parse(clean_log() + last.substr(0, length));
    EXPECT_EQ(events_of(trace), clean_events) << length;
    EXPECT_EQ(trace.notice(), "left out a last line cut short") << length;
  }
}

TEST(TraceLastLine, ACutMayBeFollowedByOtherText) {
  for (const std::string& tail : {"7,09:30:00.000001,free,0x8f\nKilled\n"s, "\0\0\0\0"s}) {
    const Trace trace = parse(clean_log() + tail);
    EXPECT_EQ(events_of(trace), clean_events);
    EXPECT_TRUE(trace.last_line_cut);
  }
}

TEST(TraceLastLine, AStreamThatMayBeWholeOrCutIsKeptWithANotice) {
  const Trace trace = parse(replaced(clean_log(), ",0x0", ",0") + "7,t,free,0x8f00,512,0");
  EXPECT_EQ(events_of(trace), clean_events + " -512#1@0"s);
  EXPECT_TRUE(has(trace.notice(), "taken as complete"));
}

TEST(TraceLastLine, ASizeInTheLastColumnIsCheckedWhereItCanBe) {
  const std::string log = "Action,Pointer,Stream,Size\nallocate,0xa,0,1024\n";
  EXPECT_EQ(parse(log + "free,0xa,0,1024").notice(), "");
  EXPECT_TRUE(parse(log + "free,0xa,0,10").last_line_cut);
  EXPECT_TRUE(parse(log + "allocate,0xb,0,10").last_line_doubtful);
  EXPECT_TRUE(refused(log + "free,0xa,0,77", "line 3: free of 77 bytes"));
}

TEST(TraceErrors, NameTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {row("allocate,0x8f00,8,0"), "allocation at 0x8f00, which is still live from line 3"},
      {row("free,0x8f00,256,0"), "free of 256 bytes at 0x8f00, where line 3 allocated 512"},
      {row("free,0x8f00,0,0"), "free of 0 bytes"},
      {row("allocate,0xa,1.23E+10,0"), "Size '1.23E+10' is in scientific notation"},
      {row("allocate,0xa,8,9.4E+13"), "Stream '9.4E+13' is in scientific notation"},
      {row("allocate,0xa,1.024,0"), "Size '1.024' may be a fraction"},
      {row("allocate,0xa,-8,0"), "Size '-8' is not a whole number"},
      {row("allocate,0xa,18446744073709551616,0"), "Size '18446744073709551616' is not"},
      {row("allocate,0xa,,0"), "Size is empty"},
      {row("allocate,7f00,8,0"), "Pointer '7f00' is not"},
      {row("realloc,0xa,8,0"), "Action 'realloc' is not"},
      {"main,t,allocate,0xa,8,0x2\n", "Thread 'main' is not"},
      {"7,t,allocate,0xa,1,024,0\n", "the row '7,t,allocate,0xa,1,024,0' has 7 fields"},
      {"7,t,allocate,0xa\n", "the row '7,t,allocate,0xa' has 4 fields where the header has 6"},
      {"0xa,8,0\n", "the row '0xa,8,0' has 3 fields"},
      {"7;t;allocate;0xa;8;0\n", "the row '7;t;allocate;0xa;8;0' has 1 field"},
      {"\0\n"s, "the row '\\x00' holds NUL bytes"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_TRUE(refused(clean_log() + line + row("allocate,0xb,8,0"), "line 5: " + cause));
  }
}

TEST(TraceErrors, ALoneCommaIsAmbiguousWhereItMayBeADecimalMark) {
  const std::string start = "Action;Pointer;Size;Stream\nallocate;0xa;";
  EXPECT_TRUE(refused(start + "1,024;0\n", "line 2: Size '1,024' may be a fraction"));
  EXPECT_EQ(parse(start + "1.048.576,00;0\n").peak_live_bytes, 1048576U);
}

TEST(TraceErrors, ExplainAFileThatIsNoUsableLog) {
  EXPECT_TRUE(refused("", "no header found"));
  EXPECT_TRUE(refused(row("allocate,0xa,8,0"), "line 1: a row comes before any header"));
  EXPECT_TRUE(refused(replaced(clean_log(), "Size", "Bytes"), "line 1: the header has no Size"));
  EXPECT_TRUE(refused(replaced(clean_log(), "Time", "size"), "line 1: the header has two Size"));
  EXPECT_TRUE(refused(with_header(row("free,0xa,8,0")), "the log has no allocations (left out 1"));
  EXPECT_TRUE(refused("PK\x03\x04", "this is a zip archive"));
  EXPECT_TRUE(has(error_from([] { return parse("\x80\x04\x95"); }), "allocbench convert"));
  EXPECT_TRUE(has(error_from([] { return parse("\x1f\x8b\x08"); }), "gunzip"));
}

TEST(TraceErrors, KeepTheUsersTextPrintableAndShort) {
  const std::string log = clean_log() + row("free,\x1b[2J\xff" + std::string(5000, 'x') + ",8,0");
  const std::string message = error_from([&] { return parse_trace(log, "caf\xc3\xa9\n.csv"); });
  EXPECT_TRUE(has(message, "caf\xc3\xa9\\x0a.csv: line 5: Pointer '\\x1b[2J\\xffxxx"));
  EXPECT_LT(message.size(), 250U);
}

TEST(TraceErrors, EscapeWhatIsNotUtf8OrWouldRearrangeTheLine) {
  for (const auto& [name, shown] : {std::pair{"\xc0\xaf", R"(\xc0\xaf)"},
                                    {"\xed\xa0\x80", R"(\xed\xa0\x80)"},
                                    {"\xf4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},
                                    {"\xe2\x82", R"(\xe2\x82)"},
                                    {"\xc2\x9b", R"(\xc2\x9b)"},
                                    {"\xe2\x80\xa8", R"(\xe2\x80\xa8)"}}) {
    EXPECT_TRUE(has(error_from([name = name] { return parse_trace("", name); }), shown + ": no"s));
  }
}

TEST(TraceLimit, EachAdmitsItsValueAndRefusesOneMore) {
  const std::string log = "Title\n" + clean_log();
  const auto check = [&log](auto member, std::uint64_t needed, const std::string& unit) {
    TraceLimits limits;
    auto& limit = limits.*member;
    limit = static_cast<std::remove_reference_t<decltype(limit)>>(needed);
    EXPECT_EQ(events_of(parse_trace(log, "log.csv", limits)), clean_events) << unit;
    --limit;
    EXPECT_TRUE(has(error_from([&] { return parse_trace(log, "log.csv", limits); }),
                    "limit of " + std::to_string(limit) + " " + unit));
  };
  check(&TraceLimits::file_bytes, log.size(), "bytes");
  check(&TraceLimits::line_bytes, row("allocate,0x8f00,512,0x55a0").size() - 1, "bytes");
  check(&TraceLimits::lines, 5, "lines");
  check(&TraceLimits::lines_before_header, 1, "lines");
  check(&TraceLimits::events, 3, "events");
  check(&TraceLimits::streams, 2, "streams");
  check(&TraceLimits::allocation_bytes, 1024, "bytes");
  check(&TraceLimits::total_bytes, 1536, "bytes allocated");
}

TEST(TraceLimit, TheDefaultsRefuseSizesThatCouldOverflow) {
  EXPECT_TRUE(refused(with_header(row("allocate,0xa,18446744073709551615,0")), "line 2: Size"));
  std::string rows;
  for (int pointer = 1; pointer <= 256; ++pointer) {
    rows += row("allocate," + std::to_string(pointer) + ",72057594037927936,0");
  }
  EXPECT_TRUE(refused(with_header(rows), "line 66: the log is past the limit"));
}

TEST(TraceFile, ReadsARegularFileAndRefusesAHugeOneUnread) {
  const std::string path = testing::TempDir() + "trace_" + std::to_string(getpid()) + ".csv";
  std::ofstream{path} << clean_log();
  EXPECT_EQ(events_of(read_trace(path)), clean_events);

  std::ofstream{path} << row("allocate,0xa,8,0");  // Reading it would give another error.
  TraceLimits limits;
  limits.file_bytes = 1U << 20;
  std::filesystem::resize_file(path, limits.file_bytes + 1);
  EXPECT_TRUE(has(error_from([&] { return read_trace(path, limits); }), "limit of 1048576 bytes"));
  std::filesystem::remove(path);
}

TEST(TraceFile, ReadsAPipeThatDeliversAByteAtATime) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  std::thread writer{[end = ends[1]] {
    for (const char c : widened(clean_log(), 2, false)) EXPECT_EQ(write(end, &c, 1), 1);
    close(end);
  }};
  Trace trace;
  EXPECT_NO_THROW(trace = read_trace("/dev/fd/" + std::to_string(ends[0])));
  writer.join();
  close(ends[0]);
  EXPECT_EQ(events_of(trace), clean_events);
}

TEST(TraceFile, SaysWhyAPathCannotBeRead) {
  EXPECT_TRUE(has(error_from([] { return read_trace("no/such.csv"); }),
                  "no/such.csv: cannot read the trace: No such file"));
  EXPECT_TRUE(has(error_from([] { return read_trace(testing::TempDir()); }), "Is a directory"));
}

TEST(TraceTimes, GiveTheSpanOfTheRecordingOrNothing) {
  const std::pair<std::vector<std::string>, double> cases[] = {
      {{"09:30:00.250000", "09:31:01.500"}, 61.25},
      {{"9:30:00:250000", "\"09:30:01,500000\""}, 1.25},
      {{"23:59:59.500000", "00:00:00.250000", "23:59:59.900000", "00:00:01.000000"}, 1.5},
      {{"09:30:00.000000", "09:30:02.000000", "09:30:01.999000"}, 2},
      {{"01:00:00.000000", "20:00:00.000000"}, 19 * 3600},
      {{"09:30:00.000000", "09:30:02.000000", "08:30:03.000000"}, 0},
      {{"09:30:00.000000", "", "09:30:02.000000"}, 0},
      {{"30:00.2", "31:01.5"}, 0},
      {{"09:30:00", "09:30:01"}, 0}};
  for (const auto& [times, seconds] : cases) {
    std::string rows;
    for (const std::string& time : times)
      rows += "7," + time + ",allocate," + std::to_string(rows.size() + 1) + ",8,0x0\n";
    EXPECT_NEAR(parse(with_header(rows)).recorded_seconds, seconds, 1e-6) << rows;
  }
  EXPECT_EQ(parse("Action,Pointer,Size,Stream\nallocate,0x10,8,0x0\n").recorded_seconds, 0);
}

}  // namespace
}  // namespace allocbench
