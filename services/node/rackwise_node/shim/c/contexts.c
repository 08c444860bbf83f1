#include "contexts.h"

#include <pthread.h>

#include "charges.h"
#include "pools.h"

static pthread_mutex_t retaining[MAX_CARDS]; /* Of the threads that retain a primary context, only one makes it. */

static void make_locks(void) {
    for (int card = 0; card < MAX_CARDS; card++) pthread_mutex_init(&retaining[card], NULL);
}

void contexts_start(void) {
    make_locks();
    pthread_atfork(NULL, NULL, make_locks);
}

#define CREATE(name, ...)                                                                         \
    int card = context ? card_of(device) : NO_CARD;                                               \
    if (card == NO_CARD) return REAL(name, context, __VA_ARGS__);                                 \
    struct block *block = charge_context(card);                                                   \
    return keep(block, block ? REAL(name, context, __VA_ARGS__) : CUDA_ERROR_OUT_OF_MEMORY, CONTEXT, context)

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) { CREATE(cuCtxCreate_v2, flags, device); }

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *limits, int count, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v3, limits, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *how, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v4, how, flags, device);
}

static CUresult destroy(CUresult (*real)(CUcontext), CUcontext context) {
    struct block *blocks = blocks_take_all_of(context);
    return refund_if_freed(blocks, real ? real(context) : CUDA_ERROR_NOT_SUPPORTED);
}

CUresult cuCtxDestroy(CUcontext context) { return destroy(driver.cuCtxDestroy, context); }

CUresult cuCtxDestroy_v2(CUcontext context) { return destroy(driver.cuCtxDestroy_v2, context); }

static bool is_active(CUdevice device) {
    unsigned flags;
    int active;
    return !REAL(cuDevicePrimaryCtxGetState, device, &flags, &active) && active;
}

static CUresult make_primary(CUcontext *context, CUdevice device) { CREATE(cuDevicePrimaryCtxRetain, device); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    int card = card_of(device);
    if (card == NO_CARD) return REAL(cuDevicePrimaryCtxRetain, context, device);
    pthread_mutex_lock(&retaining[card]);
    CUresult result =
        is_active(device) ? REAL(cuDevicePrimaryCtxRetain, context, device) : make_primary(context, device);
    pthread_mutex_unlock(&retaining[card]);
    return result;
}

/* Only retaining it tells its handle. It is active, so that makes no context. */
static CUcontext primary_of(CUdevice device) {
    CUcontext context = NULL;
    if (card_of(device) != NO_CARD && is_active(device) && !REAL(cuDevicePrimaryCtxRetain, &context, device))
        REAL(cuDevicePrimaryCtxRelease_v2, device);
    return context;
}

static CUresult end_primary(CUresult (*real)(CUdevice), CUdevice device, bool is_reset) {
    CUcontext context = primary_of(device);
    CUresult result = real ? real(device) : CUDA_ERROR_NOT_SUPPORTED;
    if (context && !result && (is_reset || !is_active(device))) {
        refund(blocks_take_all_of(context));
        pools_recount(card_of(device));
    }
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return end_primary(driver.cuDevicePrimaryCtxRelease, device, false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return end_primary(driver.cuDevicePrimaryCtxRelease_v2, device, false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) { return end_primary(driver.cuDevicePrimaryCtxReset, device, true); }

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    return end_primary(driver.cuDevicePrimaryCtxReset_v2, device, true);
}
