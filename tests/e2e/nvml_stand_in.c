/* The calls of libnvidia-ml that a worker makes, for a machine with an 80 GiB and a 16 GiB GPU. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* device) {
  *device = index + 1;
  return 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char* text, unsigned size) {
  const char* node = getenv("SLURMD_NODENAME"); /* The tests' nodes are one machine. */
  return snprintf(text, size, "GPU-%08x%s", (unsigned)device, node ? node : "") < 0;
}

int nvmlDeviceGetName(uintptr_t device, char* text, unsigned size) {
  return snprintf(text, size, "Stand-in %u", (unsigned)device) < 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t device, uint64_t total_free_used[3]) {
  total_free_used[0] = (uint64_t)(device == 1 ? 80 : 16) << 30;
  return 0;
}
