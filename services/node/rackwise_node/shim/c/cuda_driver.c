#include "cuda_driver.h"

#include <dlfcn.h>

#include "blocks.h"
#include "contexts.h"
#include "pools.h"

struct driver driver;

/* Before a fork, locks are taken in the reverse of this order. */
__attribute__((constructor)) static void start(void) {
    void *real = dlopen(REAL_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name) driver.name = real ? (__typeof__(name) *)dlsym(real, #name) : NULL;
    REPLACED_CALLS(FIND)
    OTHER_CALLS(FIND)
    dlerror(); /* The program must not find an error here that it did not cause. */
    share_open();
    blocks_start();
    contexts_start();
    pools_start();
}

CUresult cuInit(unsigned flags) { return terms->cards ? REAL(cuInit, flags) : CUDA_ERROR_OPERATING_SYSTEM; }

/* The driver has chosen the version and the kind of stream, so its pointer says which call was meant. */
static CUresult swap(CUresult result, void **function) {
    if (result || !*function) return result;
#define SWAP(name) \
    if (*function == (void *)driver.name) *function = (void *)name;
    REPLACED_CALLS(SWAP)
    return result;
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
    return swap(REAL(cuGetProcAddress, symbol, function, version, flags), function);
}

CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    return swap(REAL(cuGetProcAddress_v2, symbol, function, version, flags, status), function);
}

CUstreamCaptureMode begin_own_calls(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    REAL(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void end_own_calls(CUstreamCaptureMode before) { REAL(cuThreadExchangeStreamCaptureMode, &before); }
