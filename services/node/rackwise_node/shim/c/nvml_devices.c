/* NVML shows the job's cards alone, numbered from 0, and each with its share for its memory. */
#include <dlfcn.h>

#include "nvml_library.h"

struct nvml nvml;
_Thread_local int depth;

__attribute__((constructor)) static void start(void) {
    void *real = dlopen(REAL_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name) nvml.name = real ? (__typeof__(name) *)dlsym(real, #name) : NULL;
    NVML_CALLS(FIND)
    dlerror(); /* The program must not find an error here that it did not cause. */
    share_open();
}

static int card_of(nvmlDevice_t device) {
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    return REAL(nvmlDeviceGetUUID, device, uuid, sizeof uuid) ? NO_CARD : share_card_named(uuid);
}

int shared_card(nvmlDevice_t device) {
    int card = depth ? NO_CARD : card_of(device);
    return card != NO_CARD && terms->card[card].limit_bytes[ON_CARD] ? card : NO_CARD;
}

/* NVML's own indexes of the job's cards. */
static nvmlReturn_t own_indexes(unsigned indexes[MAX_CARDS], unsigned *count) {
    unsigned all = 0;
    nvmlReturn_t result = REAL(nvmlDeviceGetCount_v2, &all);
    *count = 0;
    for (unsigned index = 0; !result && index < all && *count < terms->cards; index++) {
        nvmlDevice_t device;
        if (!REAL(nvmlDeviceGetHandleByIndex_v2, index, &device) && card_of(device) != NO_CARD)
            indexes[(*count)++] = index;
    }
    return result;
}

bool real_index(unsigned index, unsigned *real) {
    unsigned indexes[MAX_CARDS], count;
    if (own_indexes(indexes, &count) || index >= count) return false;
    *real = indexes[index];
    return true;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    unsigned indexes[MAX_CARDS];
    return depth || !count ? REAL(nvmlDeviceGetCount_v2, count) : own_indexes(indexes, count);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }

/* With an index past the last, NVML gives the right error whether or not it is initialised. */
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (!depth && !real_index(index, &index)) index = INT32_MAX;
    return REAL(nvmlDeviceGetHandleByIndex_v2, index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    unsigned indexes[MAX_CARDS], count;
    nvmlReturn_t result = REAL(nvmlDeviceGetIndex, device, index);
    if (result || depth || (result = own_indexes(indexes, &count))) return result;
    for (unsigned own = 0; own < count; own++)
        if (indexes[own] == *index) return *index = own, NVML_SUCCESS;
    return NVML_ERROR_NO_PERMISSION;
}

static nvmlReturn_t if_own(nvmlReturn_t result, const nvmlDevice_t *device) {
    return result || depth || card_of(*device) != NO_CARD ? result : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    return if_own(REAL(nvmlDeviceGetHandleByUUID, uuid, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUIDV(const nvmlUUID_t *uuid, nvmlDevice_t *device) {
    return if_own(REAL(nvmlDeviceGetHandleByUUIDV, uuid, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleBySerial(const char *serial, nvmlDevice_t *device) {
    return if_own(REAL(nvmlDeviceGetHandleBySerial, serial, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
    return if_own(REAL(nvmlDeviceGetHandleByPciBusId_v2, address, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByPciBusId_v2(address, device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo, device, memory);
    int card = result ? NO_CARD : shared_card(device);
    if (card == NO_CARD) return result;
    memory->total = terms->card[card].limit_bytes[ON_CARD];
    memory->free = share_use(card).free_bytes;
    memory->used = memory->total - memory->free; /* In this version, it includes what is reserved. */
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo_v2, device, memory);
    int card = result ? NO_CARD : shared_card(device);
    if (card == NO_CARD) return result;
    memory->total = terms->card[card].limit_bytes[ON_CARD];
    struct use use = share_use(card);
    memory->used = use.used_bytes;
    memory->free = use.free_bytes;
    memory->reserved = memory->total - memory->used - memory->free;
    return result;
}
