#include <algorithm>

#include <allocbench/suite/family.hpp>

#include "../bench/records.hpp"

namespace allocbench {

void Family::add(const std::string& case_name, const std::string& strategy, const std::string& size,
                 Prepare prepare, Role role) const {
  RowRecord record{path_ + "/" + case_name, strategy, role};
  if (size != "all") record.parameters = {{"size", detail::typed_value(size)}};
  register_row(record.group + "/" + strategy + "/" + size, record, std::move(prepare));
}

void Family::add(const std::string& case_name, const AllocatorEntry& allocator,
                 const std::string& size, Prepare prepare) const {
  add(
      case_name, allocator.name, size,
      [feature = allocator.feature, presized = allocator.presized,
       prepare = std::move(prepare)](Row& row) {
        if (feature) require_feature(*feature, row.device());
        Workload workload = prepare(row);
        if (presized)
          workload.note = workload.note.empty() ? "presized" : "presized; " + workload.note;
        return workload;
      },
      allocator.reuses_blocks ? Role::candidate : Role::unranked);
}

void Family::add(const std::string& case_name, const RouteEntry& route, const std::string& size,
                 Prepare prepare) const {
  add(
      case_name, route.name, size,
      [feature = route.feature, prepare = std::move(prepare)](Row& row) {
        if (feature) require_feature(*feature, row.device());
        return prepare(row);
      },
      route.role);
}

std::vector<Size> Family::sizes(std::string_view defaults) const {
  return sizes_.empty() ? Size::parse_list(defaults) : sizes_;
}

std::vector<AllocatorEntry> Family::allocators(bool on_device) const {
  std::vector<AllocatorEntry> chosen;
  for (const AllocatorEntry& entry : suite_.allocators()) {
    if ((entry.kind == MemoryKind::device) == on_device) chosen.push_back(entry);
  }
  return chosen;
}

std::string as_name(std::string text) {
  constexpr std::string_view allowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
  std::replace_if(
      text.begin(), text.end(), [&](char c) { return allowed.find(c) == std::string_view::npos; },
      '_');
  return text;
}

std::size_t bytes_of(const Size& size) { return size.bytes(width_of(options().dtype)); }

std::size_t count_of(const Size& size, std::size_t width) {
  if (bytes_of(size) % width != 0)
    throw CannotRun("the size is not a multiple of " + std::to_string(width) + " bytes");
  return bytes_of(size) / width;
}

AllocatorRef allocator_for(Row& row, const AllocatorEntry& entry, std::size_t bytes) {
  return row.keep(entry.make({row.device(), bytes, bytes})).ref();
}

}  // namespace allocbench
