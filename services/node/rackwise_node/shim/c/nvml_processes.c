/* NVML's lists of processes show the job's own alone, by the ids that they have in the job. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "nvml_library.h"

#define FIRST_ROOM 64
#define MOST_ROOM 65536

static uint32_t pid_at(const char *entry) {
    uint32_t pid;
    memcpy(&pid, entry, sizeof pid);
    return pid;
}

/* 0 unless the node has seen a process of the job with this id on the host. */
static uint32_t from_host(uint32_t pid) {
    for (uint32_t at = 0; at < terms->pids && at < MAX_PIDS; at++)
        if (terms->pid[at].on_host == pid) return terms->pid[at].in_job;
    return 0;
}

static bool is_in_job(uint32_t pid) {
    for (uint32_t at = 0; at < terms->pids && at < MAX_PIDS; at++)
        if (terms->pid[at].in_job == pid) return true;
    return share_has_process(pid);
}

/* Some drivers give the host's ids, and others those of the caller's namespace. Gives how many entries are left. */
static unsigned keep_own(void *list, unsigned count, size_t entry_bytes, size_t pid_offset) {
    char *entries = list;
    bool has_hosts_ids = false;
    unsigned kept = 0;
    share_reap();
    for (unsigned at = 0; at < count; at++) {
        uint32_t pid = pid_at(entries + at * entry_bytes + pid_offset), own = from_host(pid);
        has_hosts_ids |= own && own != pid;
    }
    for (unsigned at = 0; at < count; at++) {
        uint32_t pid = pid_at(entries + at * entry_bytes + pid_offset);
        if (has_hosts_ids ? !(pid = from_host(pid)) : !is_in_job(pid)) continue;
        char *entry = memmove(entries + kept++ * entry_bytes, entries + at * entry_bytes, entry_bytes);
        memcpy(entry + pid_offset, &pid, sizeof pid);
    }
    memset(entries + kept * entry_bytes, 0, (count - kept) * entry_bytes);
    return kept;
}

/* The caller's room may be enough for the job's entries and not for all, so they are fetched into other memory. */
nvmlReturn_t list_own(list_call *real, size_t entry_bytes, nvmlDevice_t device, unsigned *count, void *entries) {
    if (!count || shared_card(device) == NO_CARD) return CALL(real, device, count, entries);
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    unsigned found = 0;
    void *all = NULL;
    for (unsigned room = FIRST_ROOM; result == NVML_ERROR_INSUFFICIENT_SIZE && room <= MOST_ROOM; room *= 4) {
        free(all);
        found = room;
        result = (all = calloc(room, entry_bytes)) ? CALL(real, device, &found, all) : NVML_ERROR_MEMORY;
    }
    if (!result) {
        found = keep_own(all, found, entry_bytes, 0);
        if (found && (found > *count || !entries)) result = NVML_ERROR_INSUFFICIENT_SIZE;
        if (found && !result) memcpy(entries, all, found * entry_bytes);
        *count = found;
    }
    free(all);
    return result;
}

#define LIST(name, entry)                                                                 \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, entry *entries) {             \
        return list_own((list_call *)nvml.name, sizeof(entry), device, count, entries);   \
    }

LIST(nvmlDeviceGetComputeRunningProcesses, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetComputeRunningProcesses_v2, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t)
LIST(nvmlDeviceGetAccountingPids, unsigned)

/* The callers of these three ask for the size first, and cope with a shorter list. */

nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, nvmlProcessDetailList_t *list) {
    nvmlReturn_t result = REAL(nvmlDeviceGetRunningProcessDetailList, device, list);
    if (result || !list->procArray || shared_card(device) == NO_CARD) return result;
    if (list->version != nvmlProcessDetailList_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    list->numProcArrayEntries = keep_own(list->procArray, list->numProcArrayEntries, sizeof *list->procArray, 0);
    return result;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since) {
    nvmlReturn_t result = REAL(nvmlDeviceGetProcessUtilization, device, samples, count, since);
    if (!result && samples && shared_card(device) != NO_CARD) *count = keep_own(samples, *count, sizeof *samples, 0);
    return result;
}

nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *list) {
    nvmlReturn_t result = REAL(nvmlDeviceGetProcessesUtilizationInfo, device, list);
    if (result || !list->procUtilArray || shared_card(device) == NO_CARD) return result;
    if (list->version != nvmlProcessesUtilizationInfo_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    list->processSamplesCount = keep_own(list->procUtilArray, list->processSamplesCount, sizeof *list->procUtilArray,
                                         offsetof(nvmlProcessUtilizationInfo_v1_t, pid));
    return result;
}
