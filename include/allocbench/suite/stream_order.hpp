#pragma once

#include <cstddef>
#include <initializer_list>

#include <allocbench/suite/suite.hpp>

namespace allocbench {

/// Frees blocks of each size on a stream that is held busy, and allocates as many on another.
/// Throws Mismatch if that stream gets any of them and need not wait for the first. An allocator
/// that runs out is checked on the blocks that it gave. It makes an allocator of its own for
/// `needs`, so a row's figures stay as they are. The streams must be idle.
void verify_stream_order(const AllocatorEntry& entry, const AllocatorNeeds& needs,
                         std::initializer_list<std::size_t> sizes, StreamRef busy, StreamRef other);

}  // namespace allocbench
