#include "trace_builder.hpp"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <random>
#include <string>

#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

std::string hex(std::uint64_t pointer) {
  char digits[16];
  return std::string{"0x"}.append(digits, std::to_chars(digits, std::end(digits), pointer, 16).ptr);
}

}  // namespace

TraceBuilder::SaltedHash::SaltedHash() {
  std::random_device random;
  salt = std::uniform_int_distribution<std::uint64_t>{}(random);
}

bool TraceBuilder::add(const LogEntry& entry) {
  if (entry.action == Action::failure) {
    ++trace_.failure_rows;
    return false;
  }
  if (is_empty(entry)) {
    ++trace_.empty_rows;
    return false;
  }
  if (entry.action == Action::free) return add_free(entry);
  add_allocation(entry);
  return true;
}

std::uint64_t TraceBuilder::live_bytes_at(std::uint64_t pointer) const {
  const auto block = live_.find(pointer);
  return block == live_.end() ? 0 : trace_.events[block->second.event].bytes;
}

bool TraceBuilder::is_empty(const LogEntry& entry) {
  if (entry.pointer == 0) return true;
  if (entry.bytes != 0) return false;
  // An empty block may share its address with a real one. With no empty block to account for it,
  // a zero-size free of a live pointer is a free with the wrong size.
  if (entry.action == Action::allocate) {
    ++live_empty_blocks_;
    return true;
  }
  if (live_empty_blocks_ == 0) return live_.count(entry.pointer) == 0;
  --live_empty_blocks_;
  return true;
}

void TraceBuilder::add_allocation(const LogEntry& entry) {
  const auto [block, is_new] = live_.try_emplace(
      entry.pointer, LiveBlock{static_cast<std::uint32_t>(trace_.events.size()), entry.line});
  if (!is_new) {
    throw InputError(entry.line,
                     "allocation at " + hex(entry.pointer) + ", which is still live from line " +
                         std::to_string(block->second.line) +
                         "; use a log of one run, with no rows sorted, lost or repeated");
  }
  if (entry.bytes > limits_.allocation_bytes) {
    throw InputError(entry.line, "Size " + std::to_string(entry.bytes) + " is past the limit of " +
                                     std::to_string(limits_.allocation_bytes) +
                                     " bytes; repair or remove the row");
  }
  if (entry.bytes > limits_.total_bytes - total_bytes_) {
    throw InputError(entry.line, too_long(limits_.total_bytes, "bytes allocated in all"));
  }
  if (free_slots_.empty()) free_slots_.push_back(trace_.slot_count++);
  append(entry, free_slots_.back());
  free_slots_.pop_back();

  ++trace_.allocations;
  total_bytes_ += entry.bytes;
  live_bytes_ += entry.bytes;
  trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
}

bool TraceBuilder::add_free(const LogEntry& entry) {
  const auto block = live_.find(entry.pointer);
  if (block == live_.end()) {
    ++trace_.unmatched_frees;
    return false;
  }
  const TraceEvent allocation = trace_.events[block->second.event];
  if (entry.bytes != allocation.bytes) {
    throw InputError(entry.line,
                     "free of " + std::to_string(entry.bytes) + " bytes at " + hex(entry.pointer) +
                         ", where line " + std::to_string(block->second.line) + " allocated " +
                         std::to_string(allocation.bytes) +
                         "; correct the size, or restore the rows lost between the two");
  }
  append(entry, allocation.slot);
  free_slots_.push_back(allocation.slot);
  live_.erase(block);
  live_bytes_ -= entry.bytes;
  return true;
}

void TraceBuilder::append(const LogEntry& entry, std::uint32_t slot) {
  if (trace_.events.size() == limits_.events) {
    throw InputError(entry.line, too_long(limits_.events, "events"));
  }
  // Room that is never written costs no memory, while each move briefly doubles what is there.
  if (const std::size_t size = trace_.events.size(); size == trace_.events.capacity())
    trace_.events.reserve(std::min<std::size_t>(4 * size, limits_.events));
  trace_.events.push_back(
      {entry.bytes, slot, stream_index(entry), entry.action == Action::allocate});
}

std::uint16_t TraceBuilder::stream_index(const LogEntry& entry) {
  const std::uint64_t handle = entry.stream == legacy_default_stream ? 0 : entry.stream;
  const auto [known, is_new] =
      streams_.try_emplace({handle, entry.thread}, static_cast<std::uint16_t>(streams_.size()));
  if (is_new && ++trace_.stream_count > limits_.streams) {
    throw InputError(entry.line, too_long(limits_.streams, "streams"));
  }
  return known->second;
}

}  // namespace allocbench::trace_detail
