/* What the real nvidia-smi needs of the NVML stand-in, beyond what the node does. Part of it is a private table. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "nvml_calls.h"

#define TABLE_SLOTS 245
#define MAX_LISTED 256

struct listed {
    nvmlProcessInfo_t process;
    number protected_bytes;
    char name[0x1000];
};

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned length) {
    return nvmlSystemGetDriverVersion(version, length);
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, nvmlGpuVirtualizationMode_t *mode) {
    *mode = NVML_GPU_VIRTUALIZATION_MODE_NONE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *is_mig) {
    *is_mig = PART(device) >= 0;
    return NVML_SUCCESS;
}

/* Like the real one, it calls the library's own exports, which a shim may have replaced. */
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    nvmlDevice_t found;
    for (*index = 0; !nvmlDeviceGetHandleByIndex_v2(*index, &found); ++*index)
        if (found == device) return NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    char found[MAX_TEXT];
    for (unsigned index = 0; !nvmlDeviceGetHandleByIndex_v2(index, device); index++)
        if (text_of(CARD(*device), "uuid", found) && !strcmp(found, uuid)) return NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
}

/* The private calls pass no export, so a shim that replaced only those would not hide a neighbour. */
static void *own(const char *name) {
    Dl_info self;
    dladdr(own, &self);
    return dlsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

#define OWN(name) ((__typeof__(name) *)own(#name))

static nvmlReturn_t by_index(unsigned index, nvmlDevice_t *device) {
    return OWN(nvmlDeviceGetHandleByIndex_v2)(index, device);
}

static nvmlReturn_t list(__typeof__(nvmlDeviceGetComputeRunningProcesses_v3) *ask, nvmlDevice_t device,
                         unsigned *count, struct listed *entries) {
    nvmlProcessInfo_t found[MAX_LISTED];
    if (*count > MAX_LISTED) *count = MAX_LISTED;
    nvmlReturn_t error = ask(device, count, found);
    for (unsigned at = 0; !error && at < *count; at++) entries[at] = (struct listed){found[at], 0, "a-program"};
    return error;
}

static nvmlReturn_t compute_processes(nvmlDevice_t device, unsigned *count, struct listed *entries) {
    return list(OWN(nvmlDeviceGetComputeRunningProcesses_v3), device, count, entries);
}

static nvmlReturn_t mps_processes(nvmlDevice_t device, unsigned *count, struct listed *entries) {
    return list(OWN(nvmlDeviceGetMPSComputeRunningProcesses_v3), device, count, entries);
}

static nvmlReturn_t graphics_processes(nvmlDevice_t device, unsigned *count, struct listed *entries) {
    *count = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInternalGetExportTable(const void **found, const void *id) {
    static void *table[TABLE_SLOTS] = {(void *)(TABLE_SLOTS * sizeof(void *)), [81] = by_index,
                                       [213] = compute_processes, graphics_processes, mps_processes};
    *found = table;
    return NVML_SUCCESS;
}
