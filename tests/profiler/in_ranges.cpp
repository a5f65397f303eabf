// Allocates inside and outside NVTX ranges called "step", begun in each of NVTX's ways. The sizes
// from inside are 1 to 6, and those from outside are 100.

#include <thread>

#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

namespace {

void allocate(std::size_t bytes) {
  CUdeviceptr block = 0;
  cuMemAlloc(&block, bytes);
}

void in_a_domain() {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("mine");
  nvtxEventAttributes_t event{};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "step");
  nvtxRangePushA("other");
  nvtxDomainRangePushEx(domain, &event);
  nvtxRangePop();  // Of the default domain's stack.
  allocate(4);
  nvtxDomainRangePop(domain);
}

}  // namespace

int main() {
  nvtxRangePushA("step");
  cuInit(0);
  nvtxRangePushA("inner");
  allocate(1);
  nvtxRangePop();
  std::thread{allocate, 2}.join();
  nvtxRangePop();
  nvtxRangePushA("steps");
  allocate(100);
  nvtxRangePushW(L"step");
  allocate(3);
  nvtxRangePop();
  nvtxRangePop();
  in_a_domain();
  allocate(100);
  const nvtxRangeId_t range = nvtxRangeStartA("step");
  nvtxRangeEnd(nvtxRangeStartA("other"));
  allocate(5);
  nvtxRangeEnd(range);
  allocate(100);
  nvtxRangePushA("step");  // It never ends.
  allocate(6);
}
