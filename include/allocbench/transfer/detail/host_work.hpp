#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>

#include <allocbench/system/pages.hpp>
#include <allocbench/system/per_process.hpp>
#include <allocbench/transfer/detail/copy_team.hpp>
#include <allocbench/transfer/detail/payload.hpp>
#include <allocbench/transfer/stager_options.hpp>

// Large host memory, worked on by several threads. Nothing here needs a GPU or waits for one.

namespace allocbench::detail {

/// Below this size one thread is as fast as waking the others.
inline constexpr std::size_t min_threaded_host_bytes = std::size_t{2} << 20;

/// A team for the library's own use, within the user's limit.
inline std::shared_ptr<CopyTeam> own_team(unsigned most_threads) {
  copy_threads_started_in = process_id();
  return CopyTeam::make(std::min(most_threads, allowed_copy_threads()) - 1);
}

/// The threads for host work and for uploads.
struct SharedTeam {
  std::shared_ptr<CopyTeam> team = own_team(default_stager_threads());
};
inline const std::shared_ptr<CopyTeam>& shared_team() { return per_process<SharedTeam>().team; }

/// Threads that fault on one huge page each clear a page, and all but one throw theirs away. So
/// where there are enough to go round, each takes whole ones.
inline std::size_t piece_for_fresh_pages(std::size_t bytes) noexcept {
  return bytes >= 16 * huge_page_bytes ? huge_page_bytes : CopyTeam::piece_for(bytes);
}

/// Has the kernel back memory that is about to be written.
inline void fault_in(CopyTeam& team, const Payload<std::byte*>& fresh) {
  if (fresh.bytes() < 4 * huge_page_bytes) return;
  const auto populate = [&](std::byte*, std::size_t offset, std::size_t bytes) {
    fresh.for_each(offset, bytes, [](std::byte* memory, Portion portion) {
      populate_pages(memory + portion.in_item, portion.bytes);
    });
  };
  team.run(populate, nullptr, 0, fresh.bytes(), huge_page_bytes);
}

/// Unless it has already.
inline void fault_in(CopyTeam& team, void* memory, std::size_t bytes) {
  if (bytes < 4 * huge_page_bytes || looks_resident(memory, bytes)) return;
  Payload<std::byte*> fresh;
  fresh.add(static_cast<std::byte*>(memory), bytes);
  fault_in(team, fresh);
}

inline void copy_on_threads(CopyTeam& team, void* to, const void* from, std::size_t bytes) {
  fault_in(team, to, bytes);
  team.run(
      [from](std::byte* part, std::size_t offset, std::size_t count) {
        stream_copy(part, static_cast<const std::byte*>(from) + offset, count);
      },
      static_cast<std::byte*>(to), 0, bytes);
}

/// Writes `bytes` of an endless run of one element, from `offset` in that run.
inline void repeat_element(std::byte* to, std::size_t offset, std::size_t bytes,
                           const std::byte* element, std::size_t width) noexcept {
  constexpr std::size_t stays_in_cache = std::size_t{8} << 10;
  std::size_t done = std::min(bytes, width);
  for (std::size_t i = 0; i < done; ++i) to[i] = element[(offset + i) % width];
  for (std::size_t block = done; done < bytes;) {
    const std::size_t count = std::min(block, bytes - done);
    std::memcpy(to + done, to, count);
    done += count;
    if (block < stays_in_cache) block = done;
  }
}

/// Repeats the `width` bytes at `element`.
inline void fill_on_threads(void* to, std::size_t bytes, const void* element, std::size_t width) {
  shared_team()->run(
      [=](std::byte* part, std::size_t offset, std::size_t count) {
        repeat_element(part, offset, count, static_cast<const std::byte*>(element), width);
      },
      static_cast<std::byte*>(to), 0, bytes, piece_for_fresh_pages(bytes));
}

}  // namespace allocbench::detail
