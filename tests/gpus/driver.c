/* Enough of NVML and of CUDA's driver for the real nvidia-ml-py to run against.

   There are two devices of 1,000 MB. A process holds memory on device N while the folder
   $FAKE_GPUS has a file named N-PID, which says how many MB. */

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { COUNT = 2, MAX_PROCESSES = 64 };
typedef unsigned long long Bytes;
typedef struct { unsigned pid; Bytes used; unsigned instances[2]; } Process;

static const Bytes MB = 1 << 20;
static const char *UUIDS[COUNT] = {"GPU-aaaa-0", "GPU-bbbb-1"};
static int has_started;

static unsigned list(const char **device, Process *found) {
    unsigned count = 0, number, pid, mb;
    DIR *folder = opendir(getenv("FAKE_GPUS"));
    for (struct dirent *entry; folder && count < MAX_PROCESSES && (entry = readdir(folder));) {
        char path[4096];
        if (sscanf(entry->d_name, "%u-%u", &number, &pid) != 2) continue;
        if (device != &UUIDS[number] || kill(pid, 0)) continue;
        snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPUS"), entry->d_name);
        FILE *file = fopen(path, "r");
        if (file && fscanf(file, "%u", &mb) == 1) found[count++] = (Process){pid, mb * MB};
        if (file) fclose(file);
    }
    if (folder) closedir(folder);
    return count;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned number, const char ***device) {
    *device = &UUIDS[number];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const char ***device) {
    for (unsigned number = 0; number < COUNT; number++)
        if (!strcmp(uuid, UUIDS[number])) return nvmlDeviceGetHandleByIndex_v2(number, device);
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(const char **device, char *text, unsigned size) {
    snprintf(text, size, "%s", *device);
    return SUCCESS;
}

int nvmlDeviceGetName(const char **device, char *text, unsigned size) {
    snprintf(text, size, "Fake");
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const char **device, Bytes *total_free_used) {
    Process found[MAX_PROCESSES];
    Bytes used = 0;
    for (unsigned count = list(device, found); count--;) used += found[count].used;
    memcpy(total_free_used, (Bytes[]){1000 * MB, 1000 * MB - used, used}, 3 * sizeof used);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(const char **device, unsigned *kernels_and_memory) {
    kernels_and_memory[0] = kernels_and_memory[1] = 40;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char **device, unsigned *count, Process *out) {
    Process found[MAX_PROCESSES];
    unsigned room = *count;
    if ((*count = list(device, found)) > room) return INSUFFICIENT_SIZE;
    if (*count) memcpy(out, found, *count * sizeof *found);
    return SUCCESS;
}

int cuInit(unsigned flags) { has_started = 1; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = COUNT; return has_started ? SUCCESS : NOT_INITIALIZED; }
