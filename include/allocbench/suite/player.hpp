#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <allocbench/bench/verify.hpp>
#include <allocbench/suite/script.hpp>
#include <allocbench/timing/sampler.hpp>
#include <allocbench/timing/workload.hpp>

namespace allocbench {

/// Plays scripts against an allocator, and frees what is left when it is destroyed. `Target` is
/// a GpuTarget, or has its `allocate`, `deallocate`, `wait_for` and `reserved_bytes`.
template <class Target>
class Player {
 public:
  Player(Target& target, std::size_t slots) : target_(target), held_(slots) {}
  ~Player() {
    detail::warn_if_throws("ending a script", [this] { release_all(); });
  }
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  void play(const TraceEvent& event) {
    HeldBlock& block = held_[event.slot];
    if (event.is_allocation) {
      block = {target_.allocate(event.stream, event.bytes), event.bytes, event.stream};
    } else {
      target_.deallocate(event.stream, std::exchange(block.pointer, nullptr), block.bytes);
    }
  }

  void play(Scene scene) {
    for (const TraceEvent& event : scene) {
      try {
        play(event);
      } catch (const std::bad_alloc& error) {
        throw at_event(scene, event, error);
      }
    }
  }

  void release_all() {
    for (HeldBlock& block : held_) {
      if (block.pointer != nullptr)
        target_.deallocate(block.stream, std::exchange(block.pointer, nullptr), block.bytes);
    }
  }

  /// Plays untimed on a fresh allocator, checks that no two live blocks overlap, and reports the
  /// peaks. Streams are idle at each change of stream, so the figures do not depend on timing.
  void survey(const std::vector<Scene>& scenes, Workload& report) {
    Survey seen;
    for (const Scene scene : scenes) {
      for (const TraceEvent& event : scene) {
        try {
          survey_event(event, seen);
        } catch (const std::bad_alloc& error) {
          throw at_event(scene, event, error);
        }
      }
    }
    note_reserved(seen, true);
    report.counters["peak_live_bytes"] = static_cast<double>(seen.peak_live);
    report.counters["peak_reserved_bytes"] = static_cast<double>(seen.peak_reserved);
  }

  /// Times each call, which adds a reading of the clock to it.
  void time_calls(Scene scene, Series& calls) {
    for (const TraceEvent& event : scene) {
      const auto start = std::chrono::steady_clock::now();
      play(event);
      calls.add(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
                    .count());
    }
  }

 private:
  struct HeldBlock {
    void* pointer = nullptr;
    std::size_t bytes = 0;
    std::size_t stream = 0;
  };
  struct Survey {
    std::map<std::uintptr_t, std::uintptr_t> blocks;
    std::size_t live = 0;
    std::size_t peak_live = 0;
    std::size_t peak_reserved = 0;
    std::size_t stream = 0;
    std::size_t frees = 0;
    bool at_peak = false;
  };

  static OutOfMemory at_event(Scene scene, const TraceEvent& event, const std::bad_alloc& error) {
    return OutOfMemory("out of memory at event " + std::to_string(&event - scene.begin() + 1) +
                       " of " + std::to_string(scene.end() - scene.begin()) + ", allocating " +
                       detail::describe_bytes(event.bytes) + ": " + error.what());
  }

  void survey_event(const TraceEvent& event, Survey& seen) {
    if (event.stream != seen.stream) target_.wait_for(std::exchange(seen.stream, event.stream));
    const HeldBlock& block = held_[event.slot];
    if (!event.is_allocation) {
      // Asking the GPU is slow, so do it at each new live peak, and now and then besides.
      if (std::exchange(seen.at_peak, false) || ++seen.frees % 64 == 0) note_reserved(seen, true);
      seen.blocks.erase(reinterpret_cast<std::uintptr_t>(block.pointer));
      seen.live -= block.bytes;
      return play(event);
    }
    play(event);
    const auto start = reinterpret_cast<std::uintptr_t>(block.pointer);
    const auto above = seen.blocks.lower_bound(start);
    if (start == 0 || start % default_alignment != 0)
      throw Mismatch("the allocator returned a null or misaligned block");
    if ((above != seen.blocks.end() && above->first < start + block.bytes) ||
        (above != seen.blocks.begin() && std::prev(above)->second > start)) {
      throw Mismatch("the allocator returned a block that overlaps a live one");
    }
    seen.blocks.emplace_hint(above, start, start + block.bytes);
    seen.live += block.bytes;
    seen.at_peak = seen.live > seen.peak_live;
    seen.peak_live = std::max(seen.peak_live, seen.live);
    note_reserved(seen, false);
  }

  void note_reserved(Survey& seen, bool ask_gpu) {
    seen.peak_reserved = std::max(seen.peak_reserved, target_.reserved_bytes(seen.live, ask_gpu));
  }

  Target& target_;
  std::vector<HeldBlock> held_;
};

/// Calls `time_more(calls)` until there are enough calls or time is up, and reports their tail.
void report_latency(Workload& report, const std::function<void(Series& calls)>& time_more);

}  // namespace allocbench
