#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string_view>

#include <fcntl.h>
#include <linux/limits.h>
#include <unistd.h>
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "format.hpp"

// Stands behind NVTX's functions, and logs when the range that `--region` names begins and ends.
// A range may begin before CUDA starts, or in a process that never starts it, so this shares
// nothing with the log of calls but its clock.

namespace allocbench::profiler::region {

inline char folder[PATH_MAX];
inline char wanted[1024];

template <class Character>
bool is_wanted(const Character* name) {
  if (name == nullptr) return false;
  const std::basic_string_view<Character> text{name};
  const std::string_view sought{wanted};
  return std::equal(text.begin(), text.end(), sought.begin(), sought.end());
}

/// A registered name's handle is the address of `wanted` if it is that, and else of `folder`.
inline bool is_wanted(const nvtxEventAttributes_t* event) {
  if (event == nullptr) return false;
  switch (event->messageType) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return is_wanted(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return is_wanted(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return static_cast<const void*>(event->message.registered) == wanted;
    default:
      return false;
  }
}

/// `sign` is '+' at a beginning and '-' at an end.
inline void log_edge(char sign) {
  const int programs_errno = errno;
  char path[PATH_MAX + 32];
  std::snprintf(path, sizeof path, "%s/%d.ranges", folder, getpid());
  if (const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600); file >= 0) {
    dprintf(file, "%c%llu\n", sign, static_cast<unsigned long long>(now_ns()));
    close(file);
  }
  errno = programs_errno;
}

/// Each thread has a stack of ranges for each domain. Only the outermost wanted one matters.
struct Inside {
  nvtxDomainHandle_t domain;
  int depth;
};
inline thread_local Inside inside{};

template <class Name>
int push_in(nvtxDomainHandle_t domain, const Name* name) {
  if (inside.depth > 0) {
    inside.depth += domain == inside.domain ? 1 : 0;
  } else if (is_wanted(name)) {
    inside = {domain, 1};
    log_edge('+');
  }
  return NVTX_NO_PUSH_POP_TRACKING;
}

inline int pop_in(nvtxDomainHandle_t domain) {
  if (inside.depth > 0 && domain == inside.domain) {
    inside.depth -= 1;
    if (inside.depth == 0) log_edge('-');
  }
  return NVTX_NO_PUSH_POP_TRACKING;
}

/// The ids of wanted ranges are the odd ones.
inline std::atomic<nvtxRangeId_t> next_id{2};

template <class Name>
nvtxRangeId_t start_in(nvtxDomainHandle_t /*domain*/, const Name* name) {
  const bool chosen = is_wanted(name);
  if (chosen) log_edge('+');
  return next_id.fetch_add(2) + (chosen ? 1 : 0);
}

inline void end_in(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t id) {
  if (id % 2 == 1) log_edge('-');
}

template <class Name>
int push(const Name* name) {
  return push_in(nullptr, name);
}
inline int pop() { return pop_in(nullptr); }
template <class Name>
nvtxRangeId_t start(const Name* name) {
  return start_in(nullptr, name);
}
inline void end(nvtxRangeId_t id) { end_in(nullptr, id); }

template <class Character>
nvtxStringHandle_t register_name(nvtxDomainHandle_t /*domain*/, const Character* name) {
  return reinterpret_cast<nvtxStringHandle_t>(is_wanted(name) ? wanted : folder);
}

template <class Character>
nvtxDomainHandle_t create_domain(const Character* name) {
  const std::size_t hash =
      name == nullptr ? 0 : std::hash<std::basic_string_view<Character>>{}(name);
  return reinterpret_cast<nvtxDomainHandle_t>(hash | 1);
}

/// Each library of the program has its own copy of NVTX, and so its own tables.
inline bool attach(NvtxGetExportTableFunc_t get_table) {
  static const bool is_asked_for = [] {
    const auto read = [](auto& setting, const char* variable) {
      const char* value = std::getenv(variable);
      return value != nullptr && std::snprintf(setting, sizeof setting, "%s", value) > 0;
    };
    return read(folder, "ALLOCBENCH_PROFILE_LOGS") && read(wanted, "ALLOCBENCH_PROFILE_REGION");
  }();
  const auto* tables = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (!is_asked_for || tables == nullptr) return false;
  const auto set = [&](NvtxCallbackModule module, unsigned id, auto* function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    if (tables->GetModuleFunctionTable(module, &table, &size) != 0 && id < size &&
        table[id] != nullptr) {
      *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
    }
  };
  using Event = nvtxEventAttributes_t;
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, &push<char>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushW, &push<wchar_t>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushEx, &push<Event>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop, &pop);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartA, &start<char>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartW, &start<wchar_t>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartEx, &start<Event>);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeEnd, &end);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePushEx, &push_in<Event>);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePop, &pop_in);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeStartEx, &start_in<Event>);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeEnd, &end_in);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringA, &register_name<char>);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringW, &register_name<wchar_t>);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA, &create_domain<char>);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateW, &create_domain<wchar_t>);
  return true;
}

}  // namespace allocbench::profiler::region
