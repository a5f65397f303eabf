#include "trace_builder.hpp"

#include <algorithm>
#include <locale>
#include <sstream>
#include <string>

#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

std::string hex(std::uint64_t pointer) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "0x" << std::hex << pointer;
  return text.str();
}

}  // namespace

bool TraceBuilder::add(const Row& row) {
  if (row.action == Action::failure) {
    ++trace_.failure_rows;
    return false;
  }
  if (is_empty(row)) {
    ++trace_.empty_rows;
    return false;
  }
  if (row.action == Action::free) return add_free(row);
  add_allocation(row);
  return true;
}

std::uint64_t TraceBuilder::live_bytes_at(std::uint64_t pointer) const {
  const auto* block = live_.find(pointer);
  return block == nullptr ? 0 : trace_.events[block->event].bytes;
}

bool TraceBuilder::is_empty(const Row& row) {
  if (row.pointer == 0) return true;
  if (row.bytes != 0) return false;
  // An empty block may share its address with a real one. With no empty block to account for it,
  // a zero-size free of a live pointer is a free with the wrong size.
  if (row.action == Action::allocate) {
    ++live_empty_blocks_;
    return true;
  }
  if (live_empty_blocks_ == 0) return live_.find(row.pointer) == nullptr;
  --live_empty_blocks_;
  return true;
}

void TraceBuilder::add_allocation(const Row& row) {
  if (const auto* block = live_.find(row.pointer)) {
    throw InputError(row.line, "allocation at " + hex(row.pointer) +
                                   ", which is still live from line " +
                                   std::to_string(block->line) +
                                   "; use a log of one run, with no rows sorted, lost or repeated");
  }
  if (row.bytes > limits_.allocation_bytes) {
    throw InputError(row.line, "Size " + std::to_string(row.bytes) + " is past the limit of " +
                                   std::to_string(limits_.allocation_bytes) +
                                   " bytes; repair or remove the row");
  }
  if (row.bytes > limits_.total_bytes - total_bytes_) {
    throw InputError(row.line, too_long(limits_.total_bytes, "bytes allocated in all"));
  }
  if (free_slots_.empty()) free_slots_.push_back(trace_.slot_count++);
  append(row, free_slots_.back());
  free_slots_.pop_back();
  live_.insert({row.pointer, static_cast<std::uint32_t>(trace_.events.size() - 1), row.line});

  ++trace_.allocations;
  total_bytes_ += row.bytes;
  live_bytes_ += row.bytes;
  trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
}

bool TraceBuilder::add_free(const Row& row) {
  const auto* block = live_.find(row.pointer);
  if (block == nullptr) {
    ++trace_.unmatched_frees;
    return false;
  }
  const TraceEvent allocation = trace_.events[block->event];
  if (row.bytes != allocation.bytes) {
    throw InputError(row.line, "free of " + std::to_string(row.bytes) + " bytes at " +
                                   hex(row.pointer) + ", where line " +
                                   std::to_string(block->line) + " allocated " +
                                   std::to_string(allocation.bytes) +
                                   "; correct the size, or restore the rows lost between the two");
  }
  append(row, allocation.slot);
  free_slots_.push_back(allocation.slot);
  live_.erase(row.pointer);
  live_bytes_ -= row.bytes;
  return true;
}

void TraceBuilder::append(const Row& row, std::uint32_t slot) {
  if (trace_.events.size() == limits_.events) {
    throw InputError(row.line, too_long(limits_.events, "events"));
  }
  trace_.events.push_back({row.bytes, slot, stream_index(row), row.action == Action::allocate});
}

std::uint16_t TraceBuilder::stream_index(const Row& row) {
  const std::uint64_t handle = row.stream == legacy_default_stream ? 0 : row.stream;
  const auto [entry, is_new] =
      streams_.try_emplace({handle, row.thread}, static_cast<std::uint16_t>(streams_.size()));
  if (is_new && ++trace_.stream_count > limits_.streams) {
    throw InputError(row.line, too_long(limits_.streams, "streams"));
  }
  return entry->second;
}

}  // namespace allocbench::trace_detail
