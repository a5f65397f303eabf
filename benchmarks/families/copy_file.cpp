#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <vector>

#include <sys/mman.h>
#include <unistd.h>

#include <allocbench/suite/buffers.hpp>
#include <allocbench/suite/rotating_source.hpp>
#include <allocbench/transfer/file.hpp>
#include <allocbench/transfer/route.hpp>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

/// An empty file in the folder for temporary files. It has no name, so it cannot outlive the run.
class ScratchFile {
 public:
  ScratchFile() {
    std::error_code error;
    folder_ = std::filesystem::temp_directory_path(error);
    if (error) throw CannotRun("there is no folder for a scratch file: check TMPDIR");
    std::string path = folder_ + "/allocbench-XXXXXX";
    descriptor_ = mkstemp(path.data());
    if (descriptor_ < 0) give_up();
    unlink(path.c_str());
  }
  ~ScratchFile() { close(descriptor_); }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  int descriptor() const noexcept { return descriptor_; }

  void clear() const {
    if (ftruncate(descriptor_, 0) != 0) give_up();
  }

  void append(ConstBytes data) {
    for (std::size_t done = 0; done < data.size();) {
      const ssize_t written = write(descriptor_, data.data() + done, data.size() - done);
      if (written < 0 && errno != EINTR) give_up();
      if (written > 0) done += static_cast<std::size_t>(written);
    }
  }

 private:
  [[noreturn]] void give_up() const {
    const std::string cause = detail::describe_errno(errno);
    throw CannotRun("cannot write a scratch file in " + folder_ + ": " + cause +
                    "; set TMPDIR to another folder");
  }

  std::string folder_;
  int descriptor_ = -1;
};

/// A range of a file, mapped for reading.
class Mapped {
 public:
  Mapped(const ScratchFile& file, std::size_t offset, std::size_t bytes, int flags)
      : head_(offset % detail::kernel_page_bytes()),
        length_(head_ + bytes),
        start_(mmap(nullptr, length_, PROT_READ, MAP_SHARED | flags, file.descriptor(),
                    static_cast<off_t>(offset - head_))) {
    if (start_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  }
  ~Mapped() { munmap(start_, length_); }
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;

  ConstBytes view() const {
    return {static_cast<const std::byte*>(start_) + head_, Shape{length_ - head_},
            MemoryKind::pageable};
  }

  bool is_in_page_cache() const {
    std::vector<unsigned char> pages(((length_ - 1) / detail::kernel_page_bytes()) + 1);
    return mincore(start_, length_, pages.data()) != 0 ||
           std::all_of(pages.begin(), pages.end(), [](unsigned page) { return (page & 1U) != 0; });
  }

 private:
  std::size_t head_;
  std::size_t length_;
  void* start_;
};

/// Untimed. Returns what fills `to` from an offset in the file.
using Loader = std::function<void(std::size_t offset)>;
using MakeLoader = Loader (*)(Row&, const ScratchFile&, const File&, Bytes to);

/// The buffer is reused, so this pays for no page faults.
Loader read_then_copy(Row& row, const ScratchFile& /*scratch*/, const File& file, Bytes to) {
  const Bytes host = output_buffer(row, to.shape(), MemoryKind::pageable);
  return [&row, &file, to, host](std::size_t offset) {
    file.read(host.data(), offset, host.size());
    copy_bytes(to, host, row.stream(), Route::stock);
  };
}

Loader map_then_copy(Row& row, const ScratchFile& scratch, const File& /*file*/, Bytes to) {
  return [&row, &scratch, to](std::size_t offset) {
    copy_bytes(to, Mapped{scratch, offset, to.size(), MAP_POPULATE}.view(), row.stream(),
               Route::stock);
  };
}

Loader read_into_ring(Row& row, const ScratchFile& /*scratch*/, const File& file, Bytes to) {
  return [&row, &file, to](std::size_t offset) { upload_file(to, file, offset, row.stream()); };
}

Workload file_workload(Row& row, MakeLoader make_loader, std::size_t bytes) {
  const Bytes to = output_buffer(row, {bytes}, MemoryKind::device);
  auto& source = row.make<RotatingSource>(row, bytes, MemoryKind::pageable);
  detail::require_host_memory("The page cache", source.all().size());
  auto& scratch = row.make<ScratchFile>();
  scratch.append(source.all());
  const auto& file = row.make<File>(scratch.descriptor(), "the scratch file");
  Workload workload{[&source, load = make_loader(row, scratch, file, to)] {
    source.advance();
    load(source.pattern().offset);
  }};
  workload.bytes = bytes;
  workload.gated = false;
  workload.capture = Capture::never;
  workload.note = "page cache warm; " + source.note();
  workload.poison = [&row, to] { poison(to, row.stream()); };
  workload.verify = [&row, &source, &scratch, to] {
    verify_pattern(to, source.pattern(), row.stream());
    if (!Mapped{scratch, 0, source.all().size(), 0}.is_in_page_cache())
      throw std::runtime_error("the file did not stay in the page cache: free some host memory");
  };
  return workload;
}

/// Untimed. Returns what writes `from` to the start of the file.
using MakeSaver = std::function<void()> (*)(Row&, const File&, ConstBytes from);

/// The buffer is reused, so this pays for no page faults.
std::function<void()> copy_then_write(Row& row, const File& file, ConstBytes from) {
  return [&row, &file, from, host = output_buffer(row, from.shape(), MemoryKind::pageable)] {
    copy_bytes(host, from, row.stream(), Route::stock);
    file.reserve(0, host.size());
    file.write(host.data(), 0, host.size());
  };
}

std::function<void()> write_from_ring(Row& row, const File& file, ConstBytes from) {
  return [&row, &file, from] {
    download_file({{from, 0}}, file, row.stream(), Durability::page_cache);
  };
}

Workload save_workload(Row& row, MakeSaver make_saver, std::size_t bytes) {
  const ConstBytes from = random_buffer(row, {bytes}, MemoryKind::device);
  detail::require_host_memory("The page cache", bytes);
  auto& scratch = row.make<ScratchFile>();
  const auto& file = row.make<File>(scratch.descriptor(), "the scratch file");
  Workload workload{make_saver(row, file, from)};
  workload.bytes = bytes;
  workload.gated = false;
  workload.capture = Capture::never;
  workload.note = "to the page cache, in a new file";
  workload.setup = [&scratch] { scratch.clear(); };
  workload.verify = [&scratch, &file, bytes] {
    if (file.size() != bytes) file.refuse_range(0, bytes);
    verify_pattern(Mapped{scratch, 0, bytes, MAP_POPULATE}.view(), {}, std::nullopt);
  };
  return workload;
}

}  // namespace

void register_file_copies(const Family& family) {
  constexpr std::pair<const char*, MakeLoader> strategies[] = {
      {"read", read_then_copy}, {"mmap", map_then_copy}, {"upload_file", read_into_ring}};
  for (const Size& size : family.sizes("16MiB,256MiB")) {
    for (const auto& strategy : strategies) {
      family.add("file_to_device", strategy.first, size.name(),
                 [=](Row& row) { return file_workload(row, strategy.second, bytes_of(size)); });
    }
  }
  constexpr std::pair<const char*, MakeSaver> savers[] = {{"write", copy_then_write},
                                                          {"download_file", write_from_ring}};
  for (const Size& size : family.sizes("256MiB")) {
    for (const auto& saver : savers) {
      family.add("device_to_file", saver.first, size.name(),
                 [=](Row& row) { return save_workload(row, saver.second, bytes_of(size)); });
    }
  }
}

}  // namespace allocbench::built_in
