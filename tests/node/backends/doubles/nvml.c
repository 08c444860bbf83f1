/* A stand-in for libnvidia-ml.so.1. It is compiled against NVIDIA's header, so that its signatures and
 * structs are the real ones. A key that the scenario lacks is a query that the card does not support. */
#include <nvml.h>
#include <stdint.h>
#include <unistd.h>

#include "scenario.h"

#define MAX_HANG_TICKS 12000 /* Two minutes, so that a test which forgets to end a hang still ends. */
#define TICK_MICROSECONDS 10000

/* A handle is the card's slot, and above it one more than the number of a MIG device or GPU instance. */
#define HANDLE(slot, part) ((void *)(uintptr_t)(((slot) + 1) | ((part) + 1) << 8))
#define SLOT(handle) ((int)((uintptr_t)(handle) & 0xff) - 1)
#define PART(handle) ((int)((uintptr_t)(handle) >> 8) - 1)
#define CARD(handle) NAMED("gpu%d", SLOT(handle))
#define SCOPE(handle) (PART(handle) < 0 ? CARD(handle) : NAMED("gpu%d.mig%d", SLOT(handle), PART(handle)))

static _Atomic int users;

static nvmlReturn_t scripted_error(const char *scope, const char *function) {
    for (int tick = 0; tick < MAX_HANG_TICKS && number_or(scope, "hang", 0); tick++) {
        if (tick == 0) record(scope, "hung", 1);
        usleep(TICK_MICROSECONDS);
    }
    if (number_or(scope, "lost", 0)) return NVML_ERROR_GPU_IS_LOST;
    return number_or(scope, NAMED("error.%s", function), NVML_SUCCESS);
}

#define ENTER(scope)                                                                     \
    number values[MAX_NUMBERS];                                                          \
    (void)values;                                                                        \
    nvmlReturn_t error = users ? scripted_error(scope, __func__) : NVML_ERROR_UNINITIALIZED; \
    if (error) return error
#define READ(scope, key) \
    if (numbers_of(scope, key, values) < 1) return NVML_ERROR_NOT_SUPPORTED
#define ANSWER(handle, key, out) \
    ENTER(CARD(handle));         \
    READ(SCOPE(handle), key);    \
    *(out) = values[0];          \
    return NVML_SUCCESS

static nvmlReturn_t copy_text(const char *scope, const char *key, char *out, unsigned size) {
    char text[MAX_TEXT];
    if (!text_of(scope, key, text)) return NVML_ERROR_NOT_SUPPORTED;
    if (strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(out, text);
    return NVML_SUCCESS;
}

/* The library and the host */

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    nvmlReturn_t error = scripted_error("host", __func__);
    if (!error) record("host", "users", ++users);
    return error;
}

nvmlReturn_t nvmlShutdown(void) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    record("host", "users", --users);
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return "an error of the test double"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER("host");
    return copy_text("host", "driver_version", version, length);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER("host");
    READ("host", "cuda_version");
    *version = values[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER("host");
    *count = numbers_of("host", "order", values);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER("host");
    if ((int)index >= numbers_of("host", "order", values)) return NVML_ERROR_INVALID_ARGUMENT;
    *device = HANDLE(values[index], -1);
    return scripted_error(CARD(*device), __func__);
}

/* Facts */

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER(CARD(device));
    return copy_text(SCOPE(device), "uuid", uuid, length);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER(CARD(device));
    return copy_text(SCOPE(device), "name", name, length);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(CARD(device));
    return copy_text(CARD(device), "pci", pci->busId, sizeof pci->busId);
}

nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *architecture) {
    ANSWER(device, "architecture", architecture);
}

nvmlReturn_t nvmlDeviceGetNumGpuCores(nvmlDevice_t device, unsigned *cores) { ANSWER(device, "cores", cores); }

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER(CARD(device));
    READ(CARD(device), "capability");
    *major = values[0];
    *minor = values[1];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned size, unsigned long *nodes,
                                         nvmlAffinityScope_t scope) {
    ENTER(CARD(device));
    READ(CARD(device), "numa_node");
    if (scope != NVML_AFFINITY_SCOPE_NODE || values[0] / 64 >= size) return NVML_ERROR_INVALID_ARGUMENT;
    nodes[values[0] / 64] = 1UL << values[0] % 64;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(CARD(device));
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    READ(SCOPE(device), "memory");
    memory->total = values[0];
    memory->reserved = values[1];
    memory->used = values[2];
    memory->free = values[0] - values[1] - values[2];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(CARD(device));
    READ(SCOPE(device), "memory");
    memory->total = values[0];
    memory->used = values[1] + values[2];
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

/* Power */

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power) { ANSWER(device, "power", power); }

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *limit) {
    ANSWER(device, "power_limit", limit);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned *limit) {
    ANSWER(device, "power_limit", limit);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned *min, unsigned *max) {
    ENTER(CARD(device));
    READ(CARD(device), "power_range");
    *min = values[0];
    *max = values[1];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t device, unsigned limit) {
    ENTER(CARD(device));
    READ(CARD(device), "power_range");
    if (limit < values[0] || limit > values[1]) return NVML_ERROR_INVALID_ARGUMENT;
    record(CARD(device), "power_limit", limit);
    return NVML_SUCCESS;
}

/* Readings */

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, "temperature", celsius);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    ANSWER(device, "utilization", &utilization->gpu);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ANSWER(device, "throttle", reasons);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ANSWER(device, "throttle", reasons);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t counter, unsigned long long *count) {
    if (counter != NVML_VOLATILE_ECC) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, kind == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected_ecc" : "uncorrected_ecc", count);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    ENTER(CARD(device));
    READ(CARD(device), "rows");
    *corrected = values[0];
    *uncorrected = values[1];
    *pending = values[2];
    *failed = values[3];
    return NVML_SUCCESS;
}

static nvmlReturn_t list_processes(nvmlDevice_t device, const char *key, unsigned *count,
                                   nvmlProcessInfo_t *infos) {
    number values[MAX_NUMBERS];
    int length = numbers_of(CARD(device), key, values);
    if (length < 0) return NVML_ERROR_NOT_SUPPORTED;
    unsigned room = *count;
    *count = length / 2;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        infos[i] = (nvmlProcessInfo_t){.pid = values[2 * i], .usedGpuMemory = values[2 * i + 1]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *infos) {
    ENTER(CARD(device));
    return list_processes(device, "processes", count, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_t *infos) {
    ENTER(CARD(device));
    return list_processes(device, "mps_processes", count, infos);
}

/* Events. A card's "xids" only grow, and a set delivers those added after it was registered. */

struct nvmlEventSet_st {
    nvmlDevice_t device;
    int delivered;
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER("host");
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(CARD(device));
    if (types != nvmlEventTypeXidCriticalError || set->device) return NVML_ERROR_NOT_SUPPORTED;
    set->device = device;
    set->delivered = numbers_of(CARD(device), "xids", values);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned milliseconds) {
    ENTER("host");
    if (!set->device || set->delivered >= numbers_of(CARD(set->device), "xids", values))
        return NVML_ERROR_TIMEOUT;
    *data = (nvmlEventData_t){
        .device = set->device, .eventType = nvmlEventTypeXidCriticalError, .eventData = values[set->delivered++]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return NVML_SUCCESS;
}

/* Links. The far end of each is a PCI address, "switch" or "down". */

#define READ_FAR_END(device, link) \
    ENTER(CARD(device));           \
    char far_end[MAX_TEXT];        \
    if (!text_of(CARD(device), NAMED("nvlink%u", link), far_end)) return NVML_ERROR_INVALID_ARGUMENT

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    READ_FAR_END(device, link);
    *active = strcmp(far_end, "down") ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    READ_FAR_END(device, link);
    *type = strcmp(far_end, "switch") ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    READ_FAR_END(device, link);
    return copy_text(CARD(device), NAMED("nvlink%u", link), pci->busId, sizeof pci->busId);
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device, nvmlDevice_t peer,
                                                 nvmlGpuTopologyLevel_t *level) {
    ANSWER(device, NAMED("path%d", SLOT(peer)), level);
}

/* MIG. Profiles are listed by NVML_GPU_INSTANCE_PROFILE_* kind, and everything else by profile id. */

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(CARD(device));
    READ(CARD(device), "mig_enabled");
    *current = *pending = values[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned kind,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info) {
    ENTER(CARD(device));
    if (info->version != nvmlGpuInstanceProfileInfo_v2) return NVML_ERROR_INVALID_ARGUMENT;
    if (!number_or(CARD(device), "mig_enabled", 0)) return NVML_ERROR_NOT_SUPPORTED;
    READ(CARD(device), NAMED("profile%u", kind));
    info->id = values[0];
    info->sliceCount = values[1];
    info->instanceCount = values[2];
    info->memorySizeMB = values[3];
    return copy_text(CARD(device), NAMED("profile%u.name", kind), info->name, sizeof info->name);
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned profile,
                                                           nvmlGpuInstancePlacement_t *placements,
                                                           unsigned *count) {
    ENTER(CARD(device));
    int length = numbers_of(CARD(device), NAMED("placements%u", profile), values);
    if (length < 1) return NVML_ERROR_NOT_SUPPORTED;
    *count = length - 1;
    for (unsigned i = 0; placements && i < *count; i++)
        placements[i] = (nvmlGpuInstancePlacement_t){.start = values[i + 1], .size = values[0]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned profile, nvmlGpuInstance_t *instances,
                                       unsigned *count) {
    ENTER(CARD(device));
    int length = numbers_of(CARD(device), NAMED("instances%u", profile), values);
    if (length < 0) return NVML_ERROR_INVALID_ARGUMENT;
    for (*count = 0; (int)*count < length; ++*count) instances[*count] = HANDLE(SLOT(device), values[*count]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    ENTER(CARD(instance));
    READ(CARD(instance), NAMED("instance%d", PART(instance)));
    *info = (nvmlGpuInstanceInfo_t){.device = HANDLE(SLOT(instance), -1),
                                    .id = PART(instance),
                                    .profileId = values[0],
                                    .placement = {.start = values[1], .size = values[2]}};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(CARD(device));
    *count = 7;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *mig) {
    ENTER(CARD(device));
    *mig = HANDLE(SLOT(device), index);
    return numbers_of(SCOPE(*mig), "instance", values) > 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) { ANSWER(device, "instance", id); }
