/* The real NVML. This library depends on it, so the loader finds there every call that is not replaced here. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS /* It declares each version of a call under its exported name. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* Programs still make those calls. */
#pragma GCC visibility push(default)
#include <nvml.h>
nvmlReturn_t nvmlInternalGetExportTable(const void **table, const void *id);
#pragma GCC visibility pop

#include <stddef.h>

#include "share.h"

#define NVML_CALLS(X)                                                                                             \
    X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByIndex_v2) X(nvmlDeviceGetIndex) X(nvmlDeviceGetUUID)          \
    X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetHandleByPciBusId_v2) X(nvmlDeviceGetHandleBySerial)               \
    X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetMemoryInfo_v2) X(nvmlInternalGetExportTable)                        \
    X(nvmlDeviceGetHandleByUUIDV)                                                                                 \
    X(nvmlDeviceGetComputeRunningProcesses) X(nvmlDeviceGetComputeRunningProcesses_v2)                            \
    X(nvmlDeviceGetComputeRunningProcesses_v3) X(nvmlDeviceGetGraphicsRunningProcesses)                           \
    X(nvmlDeviceGetGraphicsRunningProcesses_v2) X(nvmlDeviceGetGraphicsRunningProcesses_v3)                       \
    X(nvmlDeviceGetMPSComputeRunningProcesses) X(nvmlDeviceGetMPSComputeRunningProcesses_v2)                      \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v3) X(nvmlDeviceGetRunningProcessDetailList)                        \
    X(nvmlDeviceGetProcessUtilization) X(nvmlDeviceGetProcessesUtilizationInfo) X(nvmlDeviceGetAccountingPids)

#define FIELD(name) __typeof__(name) *name;
extern struct nvml {
    NVML_CALLS(FIELD)
} nvml;

/* NVML calls some of its own exports, and so comes back here. It must then get its own answers. */
extern _Thread_local int depth;

static inline nvmlReturn_t leave(nvmlReturn_t result) {
    depth--;
    return result;
}

#define CALL(function, ...) (depth++, leave(function ? function(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND))
#define REAL(name, ...) CALL(nvml.name, __VA_ARGS__)

/* Its index in the terms, if the job shares it. NO_CARD for one that it has whole. */
int shared_card(nvmlDevice_t device);

/* NVML's own index of the job's card that has this index in the job. */
bool real_index(unsigned index, unsigned *real);

typedef nvmlReturn_t list_call(nvmlDevice_t device, unsigned *count, void *entries);

/* Gives only the job's own entries of a list of processes, each of which begins with its id. */
nvmlReturn_t list_own(list_call *real, size_t entry_bytes, nvmlDevice_t device, unsigned *count, void *entries);
