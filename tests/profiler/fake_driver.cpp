// Stands in for both libcuda.so.1 and CUPTI: a few of the driver's functions, which do nothing but
// make their callbacks. It aborts where asking a real stream would harm the program.

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include <cupti.h>
#include <dlfcn.h>

namespace {

constexpr CUdeviceptr pinned_from = 1ULL << 56;
constexpr CUdeviceptr device_from = 2ULL << 56;

CUpti_CallbackFunc subscriber = nullptr;
bool enabled[1024];
bool tells_of_contexts = false;
thread_local bool within_driver = false;
std::atomic<CUdeviceptr> next_offset{4096};
std::atomic<bool> capturing{false};
std::mutex mutex;
std::map<CUstream, bool> busy{{nullptr, false}, {CU_STREAM_LEGACY, false}};

template <class Params, class Work>
[[gnu::noinline]] CUresult call(CUpti_CallbackId id, const Params& params, const Work& work) {
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data{};
  data.functionParams = &params;
  data.functionReturnValue = &result;
  data.context = reinterpret_cast<CUcontext>(&subscriber);
  if (enabled[id]) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  within_driver = true;
  work(result);
  within_driver = false;
  data.callbackSite = CUPTI_API_EXIT;
  if (enabled[id]) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}

/// See Note [CUDA inside a callback].
void refuse_if_unsafe(CUpti_CallbackId id) {
  if (within_driver || enabled[id]) std::abort();
}

void end_context() {
  CUpti_ResourceData data{};
  data.context = reinterpret_cast<CUcontext>(&subscriber);
  if (tells_of_contexts) {
    subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
               &data);
  }
  const std::lock_guard lock{mutex};
  busy = {{nullptr, false}, {CU_STREAM_LEGACY, false}};
}

}  // namespace

#define CALL(name, work, ...)                                             \
  return call(CUPTI_DRIVER_TRACE_CBID_##name, name##_params{__VA_ARGS__}, \
              [&]([[maybe_unused]] CUresult& result) { work; })

extern "C" {

void fake_set_busy(CUstream stream, int is_busy) {
  const std::lock_guard lock{mutex};
  busy[stream] = is_busy != 0;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  if (subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) enabled[id] = enable != 0;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) tells_of_contexts = enable != 0;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetCallbackState(uint32_t* enable, CUpti_SubscriberHandle, CUpti_CallbackDomain,
                                  CUpti_CallbackId id) {
  *enable = enabled[id] ? 1 : 0;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiFinalize() {
  for (bool& each : enabled) each = false;
  return CUPTI_SUCCESS;
}

CUresult cuInit(unsigned) {
  if (const char* path = std::getenv("CUDA_INJECTION64_PATH"))
    reinterpret_cast<int (*)()>(dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** data, CUdeviceptr address) {
  refuse_if_unsafe(CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttributes);
  const unsigned type = address >= device_from ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  *static_cast<unsigned*>(data[0]) = address >= pinned_from ? type : 0;
  return CUDA_SUCCESS;
}
CUresult cuStreamQuery(CUstream stream) {
  refuse_if_unsafe(CUPTI_DRIVER_TRACE_CBID_cuStreamQuery);
  const std::lock_guard lock{mutex};
  if (capturing || busy.count(stream) == 0) std::abort();
  return busy[stream] ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* to, size_t bytes) {
  CALL(cuMemAlloc_v2, *to = device_from + next_offset.fetch_add(4096);
       result = bytes > pinned_from ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, to, bytes);
}
CUresult cuMemFree(CUdeviceptr address) { CALL(cuMemFree_v2, , address); }
CUresult cuMemHostAlloc(void** to, size_t bytes, unsigned flags) {
  CALL(cuMemHostAlloc, *to = reinterpret_cast<void*>(pinned_from), to, bytes, flags);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  CALL(cuMemcpyHtoD_v2, , to, from, bytes);
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  CALL(cuMemcpyAsync, , to, from, bytes, stream);
}
CUresult cuStreamSynchronize(CUstream stream) { CALL(cuStreamSynchronize, , stream); }
CUresult cuCtxDestroy(CUcontext context) { CALL(cuCtxDestroy_v2, end_context(), context); }
CUresult cuStreamCreate(CUstream* made, unsigned flags) {
  CALL(cuStreamCreate, fake_set_busy(*made = reinterpret_cast<CUstream>(next_offset += 4096), 0),
       made, flags);
}
CUresult cuStreamDestroy(CUstream stream) {
  CALL(cuStreamDestroy_v2, const std::lock_guard lock{mutex}; busy.erase(stream), stream);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CALL(cuStreamBeginCapture_v2, capturing = true, stream, mode);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  CALL(cuStreamEndCapture, capturing = false, stream, graph);
}

}  // extern "C"
