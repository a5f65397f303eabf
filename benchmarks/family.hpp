#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <allocbench/bench/suite.hpp>
#include <allocbench/bench/verify.hpp>
#include <allocbench/tensor/copy.hpp>

namespace allocbench::suite {

/// What one family registers its rows through.
class Family {
 public:
  Family(const Suite& suite, std::string path, std::vector<Size> sizes)
      : suite_(suite), path_(std::move(path)), sizes_(std::move(sizes)) {}

  void add(const std::string& case_name, const std::string& strategy, const std::string& size,
           std::function<Workload(Row&)> prepare) const {
    register_row(path_ + "/" + case_name + "/" + strategy + "/" + size, std::move(prepare));
  }

  /// The user's sizes, or else `defaults`.
  std::vector<Size> sizes(std::string_view defaults) const {
    return sizes_.empty() ? Size::parse_list(defaults) : sizes_;
  }

  /// The allocators of device memory, or those of host memory.
  std::vector<AllocatorEntry> allocators(bool on_device = true) const {
    std::vector<AllocatorEntry> chosen;
    for (const AllocatorEntry& entry : suite_.allocators()) {
      if ((entry.kind == MemoryKind::device) == on_device) chosen.push_back(entry);
    }
    return chosen;
  }

  const std::vector<RouteEntry>& routes() const noexcept { return suite_.routes(); }

 private:
  const Suite& suite_;
  std::string path_;
  std::vector<Size> sizes_;
};

/// With anything that cannot be in a part of a row's name replaced by an underscore.
std::string as_name(std::string text);

inline std::size_t bytes_of(const Size& size) { return size.bytes(element_bytes(options().dtype)); }

/// How many elements of `width` bytes a size holds. Leaves the row out if that is not whole.
inline std::size_t count_of(const Size& size, std::size_t width) {
  if (bytes_of(size) % width != 0)
    throw CannotRun("the size is not a multiple of " + std::to_string(width) + " bytes");
  return bytes_of(size) / width;
}

/// A fresh allocator that the row owns, for `bytes` that are freed before the next are asked for.
inline AllocatorRef allocator_for(Row& row, const AllocatorEntry& entry, std::size_t bytes) {
  return row.keep(entry.make({row.device(), bytes, bytes})).ref();
}

/// Memory that the row owns. Only pinned and device memory make the row need a GPU.
template <class T = std::byte>
View<T> buffer(Row& row, const Shape& shape, MemoryKind kind) {
  return row
      .keep(is_gpu_reachable(kind) ? empty<T>(shape, row.stream(), kind) : empty<T>(shape, kind))
      .view();
}

/// Filled with the default Pattern. Host memory is touched at once, so that the check on the next
/// allocation counts it.
template <class T = std::byte>
View<T> random_buffer(Row& row, const Shape& shape, MemoryKind kind) {
  const View<T> memory = buffer<T>(row, shape, kind);
  fill_pattern(memory.as_bytes(), {}, row.stream_in_use());
  return memory;
}

/// Poisoned, and touched likewise.
template <class T = std::byte>
View<T> output_buffer(Row& row, const Shape& shape, MemoryKind kind) {
  const View<T> memory = buffer<T>(row, shape, kind);
  poison(memory.as_bytes(), row.stream_in_use());
  return memory;
}

void add_built_in_allocators(Suite& suite);
void add_built_in_routes(Suite& suite);
void add_rmm_pool(Suite& suite);
std::string_view shipped_trace_text();

void register_create(const Family& family);
void register_fill(const Family& family);
void register_copy(const Family& family);
void register_alloc(const Family& family);
void register_batch(const Family& family);
void register_strided(const Family& family);
void register_overlap(const Family& family);
void register_index(const Family& family);
void register_replay(const Family& family);
void register_timer(const Family& family);

// Parts of families that have a file of their own.
void register_alloc_threads(const Family& family);
void register_overlap_sort(const Family& family);

}  // namespace allocbench::suite
