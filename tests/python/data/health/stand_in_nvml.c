// Stands in for NVML, and describes a card that is ailing in every way. Nothing here was measured.

#include <stdlib.h>
#include <string.h>

#define ANSWER(function, value)                    \
  int function(void* device, unsigned* answer) {   \
    *answer = (value);                             \
    return 0;                                      \
  }

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, const void** device) {
  *device = "a device";
  return 0;
}

int nvmlSystemGetDriverVersion(char* release, unsigned length) {
  strncpy(release, "999.88.07", length);
  return 0;
}

ANSWER(nvmlDeviceGetCurrPcieLinkGeneration, 1)
ANSWER(nvmlDeviceGetCurrPcieLinkWidth, 1)
ANSWER(nvmlDeviceGetMaxPcieLinkGeneration, 4)
ANSWER(nvmlDeviceGetGpuMaxPcieLinkGeneration, 5)
ANSWER(nvmlDeviceGetMaxPcieLinkWidth, 16)
ANSWER(nvmlDeviceGetPcieReplayCounter, 77)
ANSWER(nvmlDeviceGetDefaultEccMode, 1)
ANSWER(nvmlDeviceGetC2cModeInfoV, getenv("STAND_IN_FOR_GRACE") != NULL)

int nvmlDeviceGetCurrentClocksEventReasons(void* device, unsigned long long* reasons) {
  *reasons = 0x1 | 0x4 | 0x40;  // Idle, the power cap and heat.
  return 0;
}

int nvmlDeviceGetViolationStatus(void* device, int is_heat, unsigned long long* times) {
  times[0] = 1, times[1] = is_heat ? 600 : 500;
  return 0;
}

int nvmlDeviceGetEccMode(void* device, unsigned* now, unsigned* next) {
  *now = *next = 1;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(void* device, int uncorrected, int ever, unsigned long long* count) {
  *count = (ever ? 100 : 0) + (uncorrected ? 2 : 30);
  return 0;
}

// As a MIG card it has two instances, each with one process.

int nvmlDeviceGetMigMode(void* device, unsigned* now, unsigned* next) {
  *now = *next = getenv("STAND_IN_FOR_MIG") != NULL;
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  *device = "an instance";
  return strcmp(uuid, getenv("STAND_IN_FOR_MIG")) == 0 ? 0 : 6;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char* device, unsigned* count, void* entries) {
  *count = strcmp(device, "an instance") == 0 ? 1 : 2;
  return 0;
}

int nvmlDeviceGetRemappedRows(void* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = 3, *uncorrected = 1, *pending = 1, *failed = 0;
  return 0;
}
