#pragma once

namespace allocbench::detail {

/// Tells the CPU that this thread is spinning.
inline void cpu_relax() noexcept {
#if defined(__x86_64__) || defined(__i386__)
  __asm__ __volatile__("pause");
#elif defined(__aarch64__)
  __asm__ __volatile__("yield");
#endif
}

/// Whether the CPU can push a line from a core's own cache to the shared one.
inline bool cpu_can_demote() noexcept {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2")) return false;  // Or CPUID may have no such leaf.
  constexpr unsigned cldemote = 1U << 25;
  unsigned leaf = 7;
  unsigned features = 0;
  __asm__("cpuid" : "+a"(leaf), "+c"(features) : : "ebx", "edx");
  return (features & cldemote) != 0;
#else
  return false;
#endif
}

}  // namespace allocbench::detail
