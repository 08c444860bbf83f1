/* A stand-in for libcuda.so.1, with the calls that device memory needs. Host memory plays the card's. */
#include <stdint.h>
#include <unistd.h>

#include "scenario.h"

#define MAX_GPUS 64
#define MIG_DEVICES 7
#define CARD(slot) NAMED("gpu%d", (int)(slot))

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 100, INVALID_CONTEXT = 201 };
enum { NOT_FOUND = 500, SYSTEM_NOT_READY = 802 };

static _Atomic int initialized;
static _Atomic number retains[MAX_GPUS], allocated[MAX_GPUS], zeroed[MAX_GPUS];
static _Thread_local int current = -1;

#define NEED_CONTEXT \
    if (current < 0 || !retains[current]) return INVALID_CONTEXT

int cuGetErrorName(int error, const char **name) {
    *name = error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? SUCCESS : INVALID_VALUE;
}

int cuInit(unsigned flags) {
    number order[MAX_NUMBERS];
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!initialized) record_text("init", NAMED("%d", getpid()), visible ? visible : "all");
    if (number_or("host", "fabric_is_down", 0)) return SYSTEM_NOT_READY;
    initialized = numbers_of("host", "order", order) > 0;
    return initialized ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
    number order[MAX_NUMBERS];
    *count = numbers_of("host", "order", order);
    return initialized ? SUCCESS : NOT_INITIALIZED;
}

/* In the reverse of NVML's order, to catch code that takes one's index for the other's. */
int cuDeviceGet(int *device, int ordinal) {
    number order[MAX_NUMBERS];
    int count = numbers_of("host", "order", order);
    if (ordinal < 0 || ordinal >= count) return INVALID_VALUE;
    *device = order[count - 1 - ordinal];
    return SUCCESS;
}

/* A process sees one MIG device of a card: the one that CUDA_VISIBLE_DEVICES names, or else the first. */
static int visible_instance(int device) {
    char text[MAX_TEXT];
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int index = 0; visible && index < MIG_DEVICES; index++)
        if (text_of(NAMED("gpu%d.mig%d", device, index), "uuid", text) && !strcmp(text, visible)) return index;
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    char text[MAX_TEXT];
    const char *scope = number_or(CARD(device), "mig_enabled", 0) ? "gpu%d.mig%d" : "gpu%d";
    memset(uuid, 0xff, 16);
    if (!text_of(NAMED(scope, device, visible_instance(device)), "uuid", text)) return SUCCESS;
    const char *digits = text + strlen("GPU-");
    for (int i = 0; i < 16 && digits[0] && digits[1]; i++, digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", &uuid[i]);
    }
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = (void *)(uintptr_t)(device + 1);
    record(CARD(device), "context_retains", ++retains[device]);
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    if (!retains[device]) return INVALID_CONTEXT;
    record(CARD(device), "context_retains", --retains[device]);
    return SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) {
    if (!context || current >= 0) return INVALID_CONTEXT;
    current = (uintptr_t)context - 1;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
    if (current < 0) return INVALID_CONTEXT;
    *context = (void *)(uintptr_t)(current + 1);
    current = -1;
    return SUCCESS;
}

/* A block starts with its size, for cuMemFree. */
int cuMemAlloc_v2(uint64_t *address, size_t size) {
    NEED_CONTEXT;
    number memory[MAX_NUMBERS] = {0};
    numbers_of(CARD(current), "memory", memory);
    if (allocated[current] + size + memory[1] + memory[2] > memory[0]) return OUT_OF_MEMORY;
    number *block = malloc(sizeof(number) + size);
    if (!block) return OUT_OF_MEMORY;
    *block = size;
    *address = (uintptr_t)(block + 1);
    allocated[current] += size;
    if (!getenv("RACKWISE_ALLOCATION_ID")) /* A scrub's memory goes with its process. */
        record(CARD(current), "allocated", allocated[current]);
    return SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
    NEED_CONTEXT;
    number *block = (number *)(uintptr_t)address - 1;
    record(CARD(current), "allocated", allocated[current] -= *block);
    free(block);
    return SUCCESS;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    NEED_CONTEXT;
    number memory[MAX_NUMBERS] = {0};
    numbers_of(CARD(current), "memory", memory);
    *total = memory[0];
    *free = memory[0] - memory[1] - memory[2] - allocated[current];
    return SUCCESS;
}

/* Only the last page is written, since the host has less memory than the card. */
int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size) {
    NEED_CONTEXT;
    size_t tail = size < 4096 ? size : 4096;
    memset((char *)(uintptr_t)address + size - tail, value, tail);
    if (!value && tail == 4096) zeroed[current] += size;
    return SUCCESS;
}

int cuCtxSynchronize(void) {
    NEED_CONTEXT;
    if (zeroed[current]) record(CARD(current), "zeroed", number_or(CARD(current), "zeroed", 0) + zeroed[current]);
    zeroed[current] = 0;
    return SUCCESS;
}

int cuMemcpyHtoD_v2(uint64_t address, const void *source, size_t size) {
    NEED_CONTEXT;
    memcpy((void *)(uintptr_t)address, source, size);
    return SUCCESS;
}

int cuMemcpyDtoH_v2(unsigned char *target, uint64_t address, size_t size) {
    NEED_CONTEXT;
    memcpy(target, (void *)(uintptr_t)address, size);
    target[size - 1] ^= number_or(CARD(current), "corrupts_memory", 0);
    return SUCCESS;
}

int cuModuleLoadData(const void **module, const void *image) {
    NEED_CONTEXT;
    *module = image;
    return SUCCESS;
}

int cuModuleGetFunction(const void **function, const char *module, const char *name) {
    *function = strstr(module, NAMED(".entry %s(", name));
    return *function ? SUCCESS : NOT_FOUND;
}

/* The only kernels are the self-test's. A sweep finds the bad words that the scenario gives, and touches no others. */
int cuLaunchKernel(const void *function, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                   unsigned height, unsigned depth, unsigned shared, void *stream, void **arguments, void **extra) {
    NEED_CONTEXT;
    if (strstr(function, ".entry sweep(") == function) {
        number *errors = *(number **)arguments[3];
        if (errors) *errors += number_or(CARD(current), "bad_words", 0);
        return SUCCESS;
    }
    uint32_t *results = *(uint32_t **)arguments[0], rounds = *(uint32_t *)arguments[1], from_0 = 0, from_1 = 1;
    for (uint32_t round = 0; round < rounds; round++)
        from_0 = from_0 * 1664525 + 1013904223, from_1 = from_1 * 1664525 + 1013904223;
    for (uint32_t index = 0; index < blocks * threads; index++)
        results[index] = from_0 + index * (from_1 - from_0) + 3 * rounds;
    results[7] ^= number_or(CARD(current), "miscalculates", 0);
    return SUCCESS;
}
