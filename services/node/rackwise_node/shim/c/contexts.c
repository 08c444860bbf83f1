/* The end of a context frees what was allocated in it. */
#include "charges.h"
#include "pools.h"

static CUresult destroy(CUresult (*real)(CUcontext), CUcontext context) {
    CUcontext current = NULL;
    int card = !REAL(cuCtxGetCurrent, &current) && current == context ? current_card() : NO_CARD;
    struct block *blocks = blocks_take_all_of(context);
    if (card == NO_CARD && blocks) card = blocks->card;
    CUresult result = refund_if_freed(blocks, real ? real(context) : CUDA_ERROR_NOT_SUPPORTED);
    if (!result) refund_context(card);
    return result;
}

CUresult cuCtxDestroy(CUcontext context) { return destroy(driver.cuCtxDestroy, context); }

CUresult cuCtxDestroy_v2(CUcontext context) { return destroy(driver.cuCtxDestroy_v2, context); }

static bool is_active(CUdevice device) {
    unsigned flags;
    int active;
    return !REAL(cuDevicePrimaryCtxGetState, device, &flags, &active) && active;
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
        refund_context(card_of(device));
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
