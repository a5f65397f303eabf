#pragma once

#include <atomic>
#include <memory>

#include <unistd.h>

namespace allocbench::detail {

inline long process_id() noexcept { return getpid(); }

/// This process's own T, made at first use and never destroyed. A forked child gets a new one, as
/// its parent's may have locks held by threads that the child lacks. For that reason this takes no
/// lock itself, so two threads may each make a T, of which one is destroyed unused.
template <class T>
T& per_process() {
  struct Instance {
    long owner = process_id();
    const Instance* inherited = nullptr;  // Or a leak checker would report it.
    T value;
  };
  static std::atomic<Instance*> current{nullptr};
  Instance* seen = current.load();
  if (seen != nullptr && seen->owner == process_id()) return seen->value;
  auto made = std::make_unique<Instance>();
  made->inherited = seen;
  return current.compare_exchange_strong(seen, made.get()) ? made.release()->value : seen->value;
}

}  // namespace allocbench::detail
