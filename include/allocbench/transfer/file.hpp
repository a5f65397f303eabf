#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <vector>

#include <allocbench/system/file.hpp>
#include <allocbench/transfer/stager.hpp>

namespace allocbench {

/// Device memory, and where in a file its bytes begin.
struct FileRange {
  Bytes to;
  std::uint64_t offset = 0;
};

namespace detail {

/// Ranges of a file, laid end to end as one transfer's payload.
class FilePayload {
 public:
  FilePayload(const std::vector<FileRange>& ranges, const File& file) {
    const std::uint64_t size = file.size();
    for (const auto& [to, offset] : ranges) {
      if (offset > size || to.size() > size - offset) file.refuse_range(offset, to.size());
      if (to.size() == 0) continue;
      if (to.kind() != MemoryKind::device)
        throw std::invalid_argument("upload_file needs device memory: use File::read on the host");
      runs_.push_back({bytes_, to.size(), to.data(), offset});
      bytes_ += to.size();
    }
  }

  std::size_t bytes() const noexcept { return bytes_; }

  /// Calls `visit(staging, device, file_offset, bytes)` for each range's share of a chunk.
  template <class Visit>
  void for_each(std::byte* staging, std::size_t offset, std::size_t bytes,
                const Visit& visit) const {
    auto run = std::partition_point(runs_.begin(), runs_.end(), [&](const Run& each) {
      return each.start + each.bytes <= offset;
    });
    for (std::size_t done = 0; done < bytes; ++run) {
      const std::size_t inside = offset + done - run->start;
      const std::size_t count = std::min(bytes - done, run->bytes - inside);
      visit(staging + done, run->device + inside, run->file_offset + inside, count);
      done += count;
    }
  }

 private:
  struct Run {
    std::size_t start;
    std::size_t bytes;
    std::byte* device;
    std::uint64_t file_offset;
  };
  std::vector<Run> runs_;
  std::size_t bytes_ = 0;
};

/// Takes the first exception from the copying threads to the caller.
class FirstFailure {
 public:
  template <class Action>
  void attempt(const Action& action) noexcept {
    try {
      if (!failed_) action();
    } catch (...) {
      const std::lock_guard<std::mutex> lock{mutex_};
      if (!failed_) error_ = std::current_exception();
      failed_ = true;
    }
  }

  void rethrow() const {
    if (failed_) std::rethrow_exception(error_);
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

}  // namespace detail

/// Copies ranges of a file to the device as one staged transfer: several threads read it into
/// the ring. On return the file is done with; device memory is written in stream order.
///
/// A range past the file's end throws FileError before anything is written. So does a read that
/// fails later, as when the file shrinks; each destination byte is then either right or untouched.
inline void upload_file(const std::vector<FileRange>& ranges, const File& file, StreamRef stream) {
  const detail::FilePayload payload{ranges, file};
  if (payload.bytes() == 0) return;
  detail::Staging& staging = detail::DefaultStager<detail::Direction::up>::staging();
  detail::FirstFailure failure;
  const auto read = [&](std::byte* slot, std::byte*, std::uint64_t offset, std::size_t bytes) {
    // The kernel's own copy would leave the slot in this core's cache, where the GPU reads slowly.
    alignas(64) std::array<std::byte, std::size_t{64} << 10> buffer;
    for (std::size_t done = 0; done < bytes; done += buffer.size()) {
      const std::size_t count = std::min(buffer.size(), bytes - done);
      failure.attempt([&] {
        file.read(buffer.data(), offset + done, count);
        staging.slot_writer()(slot + done, buffer.data(), count);
      });
    }
  };
  const auto send = [&](std::byte* slot, std::byte* device, std::uint64_t, std::size_t bytes) {
    failure.rethrow();
    detail::queue_copy(device, slot, bytes, stream);
  };
  const auto by_range = [&](const auto& visit) {
    return [&](std::byte* chunk, std::size_t offset, std::size_t bytes) {
      payload.for_each(chunk, offset, bytes, visit);
    };
  };
  staging.ring().send(payload.bytes(), stream, by_range(read), by_range(send), /*paced=*/false);
}

/// Fills `to` with the file's bytes from `offset` on.
inline void upload_file(Bytes to, const File& file, std::uint64_t offset, StreamRef stream) {
  upload_file({FileRange{to, offset}}, file, stream);
}

}  // namespace allocbench
