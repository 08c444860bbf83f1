/* A stand-in for libnvidia-ml.so.1. It is compiled against NVIDIA's header, so that its signatures and
 * structs are the real ones. A key that the scenario lacks is a query that the card does not support. */
#include "nvml_calls.h"
#include "tasks.h"

_Atomic int users, event_sets[256];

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

/* Not the card's index, to catch code that takes one for the other. */
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER(CARD(device));
    *minor = SLOT(device) + 4;
    return NVML_SUCCESS;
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

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ANSWER(device, "compute_mode", mode);
}

nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode) {
    ENTER(CARD(device));
    record(CARD(device), "compute_mode", mode);
    return NVML_SUCCESS;
}

/* Readings */

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, "temperature", celsius);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    number window_ns = number_or(CARD(device), "utilization_window_ms", 0) * 1000000;
    for (struct task *task = task_table()->tasks; task < task_table()->tasks + MAX_TASKS; task++) {
        int worked_lately = task->worked_until_ns + window_ns > now_ns();
        if (!(worked_lately || (task->busy && task->state == RUNNING)) || !is_on(task, SLOT(device))) continue;
        utilization->gpu = 100;
        return NVML_SUCCESS;
    }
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
    for (struct task *task = task_table()->tasks; !strcmp(key, "processes") && task < task_table()->tasks + MAX_TASKS; task++)
        if (is_on(task, SLOT(device))) values[length++] = task->pid, values[length++] = (number)task->mib << 20;
    unsigned room = *count;
    *count = length / 2;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        infos[i] = (nvmlProcessInfo_t){.pid = values[2 * i],
                                       .usedGpuMemory = values[2 * i + 1],
                                       .gpuInstanceId = number_or(CARD(device), NAMED("in%llu", values[2 * i]), -1)};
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

/* Health */

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *any) {
    ENTER(CARD(device));
    nvmlGpuFabricInfo_v2_t *info = (void *)any;
    if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    READ(CARD(device), "fabric");
    info->state = number_or("host", "fabric_is_down", 0) ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : NVML_GPU_FABRIC_STATE_COMPLETED;
    memset(info->clusterUuid, values[0], sizeof info->clusterUuid);
    info->cliqueId = values[1];
    info->status = values[2];
    info->healthMask = values[3];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(CARD(device));
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        int is_action = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
        int is_count = field->fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY && field->scopeId == 1;
        int found = (is_action || is_count) && numbers_of(CARD(device), is_action ? "recovery" : "link_recoveries", values) > 0;
        field->nvmlReturn = found ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = is_action ? NVML_VALUE_TYPE_UNSIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = -1; /* Only the member that the type names is set. */
        if (found && is_action) field->value.uiVal = values[0];
        if (found && is_count) field->value.ullVal = values[0];
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t *state) { ANSWER(device, "pstate", state); }

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) { ANSWER(device, "pcie_lanes", lanes); }

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
    ANSWER(device, "most_pcie_lanes", lanes);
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
    event_sets[SLOT(device)]++;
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
    if (set->device) event_sets[SLOT(set->device)]--;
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
