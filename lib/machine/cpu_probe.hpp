#pragma once

namespace allocbench::detail {

/// The time of a fixed loop on this thread, now. It keeps the core's arithmetic units full, so it
/// slows down with a busy sibling thread or a lower clock, which no spread within a row shows.
double cpu_probe_ns();

}  // namespace allocbench::detail
