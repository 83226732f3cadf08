/* The calls of libnvidia-ml that cairn makes, with the layouts, error codes and rules of nvml.h.
 *
 * What the machine has and does is in the file `driver` beside the library, which every call reads
 * anew. tests/gpu_driver.py writes it: each line is a key and a value, as in `0.memory 1024`, where
 * a card is known by its index and a MIG slice as in `0:1`.
 *
 * Under the name libcuda.so.1 it also lists the cards as CUDA does, the fastest first. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  SUCCESS = 0,
  UNINITIALIZED = 1,
  INVALID_ARGUMENT = 2,
  NOT_SUPPORTED = 3,
  NO_PERMISSION = 4,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  TIMEOUT = 10,
  GPU_IS_LOST = 15,
  ARGUMENT_VERSION_MISMATCH = 25,
};
enum { MOST_CARDS = 16, MOST_SLICES = 7, LONGEST = 256, XID_EVENTS = 8 };
#define NO_INSTANCE 0xFFFFFFFFu

typedef unsigned long long u64;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } MemoryV2;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;
typedef struct {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
} Pci;
typedef char* Device; /* A place in `handles`. */
typedef struct { Device device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { int next; int first[MOST_CARDS]; } EventSet;

static char handles[MOST_CARDS * (1 + MOST_SLICES)]; /* Each card, and then its slices. */
static atomic_int users;

static Device handle_of(unsigned card, int slice) { return handles + card * (1 + MOST_SLICES) + 1 + slice; }
static int card_of(Device device) { return (device - handles) / (1 + MOST_SLICES); }
static int slice_of(Device device) { return (device - handles) % (1 + MOST_SLICES) - 1; }
static Device whole_of(Device device) { return handle_of(card_of(device), -1); }

/* Finds the key's `nth` value. Without a device the key is the machine's. */
static int find(Device device, const char* key, int nth, char value[LONGEST]) {
  char start[LONGEST], line[2 * LONGEST], path[4096];
  if (!device) snprintf(start, sizeof start, "%s ", key);
  else if (slice_of(device) < 0) snprintf(start, sizeof start, "%d.%s ", card_of(device), key);
  else snprintf(start, sizeof start, "%d:%d.%s ", card_of(device), slice_of(device), key);
  Dl_info library;
  dladdr(handles, &library);
  snprintf(path, sizeof path, "%.*s/driver", (int)(strrchr(library.dli_fname, '/') - library.dli_fname),
           library.dli_fname);
  FILE* file = fopen(path, "re");
  int found = 0;
  while (file && !found && fgets(line, sizeof line, file)) {
    found = strncmp(line, start, strlen(start)) == 0 && nth-- == 0;
  }
  if (file) fclose(file);
  if (found) sscanf(line + strlen(start), "%255[^\n]", value);
  return found;
}

static long long number(Device device, const char* key, long long otherwise) {
  char value[LONGEST];
  return find(device, key, 0, value) ? atoll(value) : otherwise;
}

static int exists(Device device) { return number(device, "memory", -1) >= 0; }
static int is_split(Device device) { return slice_of(device) < 0 && number(device, "mig", 0); }

/* What every call on a device checks first. */
static int check(Device device, const void* result) {
  if (users == 0) return UNINITIALIZED;
  if (device < handles || device >= handles + sizeof handles || !result || !exists(device)) {
    return INVALID_ARGUMENT;
  }
  return number(whole_of(device), "error", SUCCESS);
}
#define CHECK(device, result) \
  for (const int code = check(device, result); code != SUCCESS;) return code

static int give_text(const char* text, char* result, unsigned size) {
  if (strlen(text) >= size) return INSUFFICIENT_SIZE;
  strcpy(result, text);
  return SUCCESS;
}

int nvmlInit_v2(void) {
  const int code = number(NULL, "error", SUCCESS);
  users += code == SUCCESS;
  return code;
}

int nvmlShutdown(void) { return users == 0 ? UNINITIALIZED : (--users, SUCCESS); }

/* It also counts the cards that this process may not open. */
int nvmlDeviceGetCount_v2(unsigned* count) {
  if (users == 0) return UNINITIALIZED;
  for (*count = 0; *count < MOST_CARDS && exists(handle_of(*count, -1));) ++*count;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  if (index >= MOST_CARDS) return INVALID_ARGUMENT;
  CHECK(handle_of(index, -1), device);
  *device = handle_of(index, -1);
  return SUCCESS;
}

int nvmlDeviceGetUUID(Device device, char* text, unsigned size) {
  CHECK(device, text);
  char uuid[LONGEST];
  find(device, "uuid", 0, uuid);
  /* The nodes of the tests' Slurm are one machine, and differ in their last digit. */
  const char* node = getenv("SLURMD_NODENAME");
  if (node && *node) uuid[strlen(uuid) - 1] = node[strlen(node) - 1];
  return give_text(uuid, text, size);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device* device) {
  if (users == 0) return UNINITIALIZED;
  char own[LONGEST];
  for (Device it = handles; it < handles + sizeof handles; ++it) {
    if (nvmlDeviceGetUUID(it, own, sizeof own) != SUCCESS || strcmp(own, uuid) != 0) continue;
    *device = it;
    return SUCCESS;
  }
  return NOT_FOUND;
}

int nvmlDeviceGetName(Device device, char* text, unsigned size) {
  CHECK(device, text);
  char name[LONGEST];
  find(device, "name", 0, name);
  return give_text(name, text, size);
}

int nvmlDeviceGetPciInfo_v3(Device device, Pci* pci) {
  CHECK(device, pci);
  *pci = (Pci){.bus = number(whole_of(device), "bus", card_of(device) + 1), .device_id = 0x233010DE};
  snprintf(pci->legacy_bus_id, sizeof pci->legacy_bus_id, "0000:%02X:00.0", pci->bus & 0xFF);
  snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus & 0xFF);
  return SUCCESS;
}

int nvmlDeviceGetComputeMode(Device device, unsigned* mode) {
  CHECK(device, mode);
  if (is_split(device)) return NOT_SUPPORTED;
  *mode = number(device, "mode", 0);
  return SUCCESS;
}

/* Only the privileged may ask a split card for the sum of its slices. */
int nvmlDeviceGetMemoryInfo_v2(Device device, MemoryV2* memory) {
  CHECK(device, memory);
  if (memory->version != (sizeof *memory | 2u << 24)) return ARGUMENT_VERSION_MISMATCH;
  if (is_split(device)) return NO_PERMISSION;
  memory->total = number(device, "memory", 0);
  memory->reserved = number(device, "reserved", 0);
  memory->used = number(device, "used", 0);
  memory->free = memory->total - memory->reserved - memory->used;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Device device, Memory* memory) {
  CHECK(device, memory);
  MemoryV2 all = {.version = sizeof all | 2u << 24};
  const int code = nvmlDeviceGetMemoryInfo_v2(device, &all);
  if (code == SUCCESS) *memory = (Memory){all.total, all.free, all.reserved + all.used};
  return code;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization* utilization) {
  CHECK(device, utilization);
  if (is_split(whole_of(device))) return NOT_SUPPORTED;
  *utilization = (Utilization){number(device, "busy", 0), 12};
  return SUCCESS;
}

/* Cards without error correction have no counts. Only uncorrected errors are of interest, so there
 * are always some of the others. */
int nvmlDeviceGetTotalEccErrors(Device device, unsigned type, unsigned counter, u64* count) {
  CHECK(device, count);
  static atomic_int corrected;
  const long long uncorrected = number(whole_of(device), "ecc_errors", -1);
  if (type > 1 || counter > 1) return INVALID_ARGUMENT;
  if (uncorrected < 0) return NOT_SUPPORTED;
  *count = type == 1 ? uncorrected : ++corrected;
  return SUCCESS;
}

/* Lines under `key` are `PID BYTES`. */
static int list_processes(Device device, const char* key, unsigned* count, Process* processes) {
  CHECK(device, count);
  if (is_split(device)) return NO_PERMISSION;
  const int code = number(device, "processes_error", SUCCESS);
  if (code != SUCCESS) return code;
  const unsigned room = processes ? *count : 0;
  char line[LONGEST];
  for (*count = 0; find(device, key, *count, line); ++*count) {
    if (*count >= room) continue;
    Process* process = &processes[*count];
    sscanf(line, "%u %llu", &process->pid, &process->memory);
    process->gpu_instance = number(device, "gpu_instance", NO_INSTANCE);
    process->compute_instance = number(device, "compute_instance", NO_INSTANCE);
  }
  return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

#define LIST(name, key) \
  int name(Device device, unsigned* count, Process* all) { return list_processes(device, key, count, all); }
LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")

int nvmlSystemGetProcessName(unsigned pid, char* text, unsigned size) {
  if (users == 0) return UNINITIALIZED;
  char key[32], name[LONGEST];
  snprintf(key, sizeof key, "name_of_%u", pid);
  if (!find(NULL, key, 0, name)) return NOT_FOUND;
  snprintf(text, size, "%s", name);
  return SUCCESS;
}

/* There is one sample for each process that has done anything. */
int nvmlDeviceGetProcessUtilization(Device device, Sample* samples, unsigned* count, u64 since) {
  CHECK(device, count);
  if (is_split(whole_of(device))) return NOT_SUPPORTED;
  const unsigned room = samples ? *count : 0;
  *count = 0;
  char line[LONGEST];
  for (int nth = 0; find(device, "sample", nth, line); ++nth, ++*count) {
    if (*count >= room) continue;
    samples[*count] = (Sample){.time = since + 1000};
    sscanf(line, "%u %u", &samples[*count].pid, &samples[*count].sm);
  }
  return *count == 0 ? NOT_FOUND : *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetMigMode(Device device, unsigned* current, unsigned* pending) {
  CHECK(device, current);
  const long long mode = number(device, "mig", -1);
  if (mode < 0) return NOT_SUPPORTED;
  *current = *pending = mode;
  return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned* count) {
  CHECK(device, count);
  *count = is_split(device) ? MOST_SLICES : 0;
  return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device* slice) {
  CHECK(device, slice);
  if (!is_split(device)) return NOT_SUPPORTED;
  if (index >= MOST_SLICES) return INVALID_ARGUMENT;
  if (!exists(handle_of(card_of(device), index))) return NOT_FOUND;
  *slice = handle_of(card_of(device), index);
  return SUCCESS;
}

static int give_instance(Device device, const char* key, unsigned* id) {
  CHECK(device, id);
  if (slice_of(device) < 0) return NOT_SUPPORTED;
  *id = number(device, key, 0);
  return SUCCESS;
}
int nvmlDeviceGetGpuInstanceId(Device it, unsigned* id) { return give_instance(it, "gpu_instance", id); }
int nvmlDeviceGetComputeInstanceId(Device it, unsigned* id) { return give_instance(it, "compute_instance", id); }

int nvmlEventSetCreate(EventSet** set) {
  if (users == 0) return UNINITIALIZED;
  *set = calloc(1, sizeof **set);
  for (int card = 0; card < MOST_CARDS; ++card) (*set)->first[card] = -1;
  return SUCCESS;
}

int nvmlEventSetFree(EventSet* set) {
  free(set);
  return SUCCESS;
}

/* Only later events are recorded, and only whole cards have any. */
int nvmlDeviceRegisterEvents(Device device, u64 types, EventSet* set) {
  CHECK(device, set);
  if (slice_of(device) >= 0) return NOT_SUPPORTED;
  char line[LONGEST];
  int earlier = 0;
  while (find(NULL, "xid", earlier, line)) ++earlier;
  if (types & XID_EVENTS) set->first[card_of(device)] = earlier;
  return SUCCESS;
}

/* Lines under `xid` are `CARD NUMBER GPU_INSTANCE`. */
int nvmlEventSetWait_v2(EventSet* set, Event* event, unsigned timeout_ms) {
  if (users == 0) return UNINITIALIZED;
  if (!set || !event) return INVALID_ARGUMENT;
  char line[LONGEST];
  while (find(NULL, "xid", set->next, line)) {
    unsigned card = 0;
    *event = (Event){.type = XID_EVENTS, .compute_instance = NO_INSTANCE};
    sscanf(line, "%u %llu %u", &card, &event->data, &event->gpu_instance);
    event->device = handle_of(card, -1);
    if (set->next++ >= set->first[card] && set->first[card] >= 0) return SUCCESS;
  }
  usleep(1000 * timeout_ms);
  return TIMEOUT;
}

/* CUDA's view. The lines under `fastest` give the cards' UUIDs in its order, and the variable picks
 * from those by number. */
static int find_visible(int nth, char uuid[LONGEST]) {
  const char* rest = getenv("CUDA_VISIBLE_DEVICES");
  if (!rest) return find(NULL, "fastest", nth, uuid);
  for (char* end; ; rest = end + (*end == ',')) {
    const long index = strtol(rest, &end, 10);
    if (end == rest || index < 0 || !find(NULL, "fastest", index, uuid)) return 0;
    if (nth-- == 0) return 1;
  }
}

int cuInit(unsigned flags) { return flags != 0; }

int cuDeviceGetCount(int* count) {
  char uuid[LONGEST];
  for (*count = 0; find_visible(*count, uuid);) ++*count;
  return SUCCESS;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return SUCCESS;
}

int cuDeviceGetUuid_v2(unsigned char bytes[16], int device) {
  char uuid[LONGEST];
  if (!find_visible(device, uuid)) return 101; /* CUDA_ERROR_INVALID_DEVICE */
  const char* digits = uuid + strlen("GPU");
  for (int i = 0; i < 16; ++i, digits += 2) {
    digits += *digits == '-';
    sscanf(digits, "%2hhx", &bytes[i]);
  }
  return SUCCESS;
}
