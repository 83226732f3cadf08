/* The calls of libnvidia-ml that cairn makes, for a machine with an 80 GiB and a 16 GiB GPU. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* The trainer asks for the card of tests/stand_in. */
int nvmlDeviceGetHandleByUUID(const char* uuid, uintptr_t* device) {
  *device = 1;
  return strcmp(uuid, "GPU-stand-in");
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, unsigned cores_and_memory[2]) {
  cores_and_memory[0] = 87;
  cores_and_memory[1] = 12;
  return device != 1;
}
