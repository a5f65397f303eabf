#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace allocbench::detail {

/// The kernel's number for the calling thread, as `top` and RMM's logs show it.
inline long thread_id() noexcept { return syscall(SYS_gettid); }

}  // namespace allocbench::detail
