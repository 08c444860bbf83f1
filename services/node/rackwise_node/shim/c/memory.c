/* Plain, pitched and managed memory, and what CUDA says of the card's. */
#include "charges.h"
#include "pools.h"

#define PITCH_BYTES 512

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    int card = current_card();
    if (card == NO_CARD || !address || !size) return REAL(cuMemAlloc_v2, address, size);
    struct block *block = charge(card, ON_CARD, in_pages(size));
    CUresult result = block ? REAL(cuMemAlloc_v2, address, size) : CUDA_ERROR_OUT_OF_MEMORY;
    return keep(block, result, ADDRESS, address) == CUDA_ERROR_OUT_OF_MEMORY ? spill(card, address, size) : result;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    int card = current_card();
    if (card == NO_CARD || !address || !pitch || !width || !height)
        return REAL(cuMemAllocPitch_v2, address, pitch, width, height, element);
    uint64_t size = product(rounded_up(width, PITCH_BYTES), height);
    struct block *block = charge(card, ON_CARD, in_pages(size));
    CUresult result =
        block ? REAL(cuMemAllocPitch_v2, address, pitch, width, height, element) : CUDA_ERROR_OUT_OF_MEMORY;
    if (keep(block, result, ADDRESS, address) != CUDA_ERROR_OUT_OF_MEMORY) return result;
    *pitch = rounded_up(width, PITCH_BYTES);
    return spill(card, address, size);
}

/* All of it may come to be on the card. What spills stays managed, and the driver is asked to leave it on the host. */
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    CUdevice device;
    int card = REAL(cuCtxGetDevice, &device) ? NO_CARD : card_of(device);
    if (card == NO_CARD || !address || !size) return REAL(cuMemAllocManaged, address, size, flags);
    struct block *block = charge(card, ON_CARD, in_pages(size));
    if (!block && !(block = charge(card, SPILLED, in_pages(size)))) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = REAL(cuMemAllocManaged, address, size, flags);
    if (!result && block->place == SPILLED) {
        REAL(cuMemAdvise, *address, size, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU);
        REAL(cuMemAdvise, *address, size, CU_MEM_ADVISE_SET_ACCESSED_BY, device);
    }
    return keep(block, result, ADDRESS, address);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    struct block *block = blocks_take(ADDRESS, address);
    if (block && block->is_pinned) return refund_if_freed(block, REAL(cuMemFreeHost, (void *)(uintptr_t)address));
    return refund_if_freed(block, REAL(cuMemFree_v2, address));
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    int card = current_card();
    CUresult result = REAL(cuMemGetInfo_v2, free, total);
    if (result || card == NO_CARD) return result;
    pools_recount(card);
    if (free) *free = share_use(card).free_bytes;
    if (total) *total = terms->card[card].limit_bytes[ON_CARD];
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult result = REAL(cuDeviceTotalMem_v2, total, device);
    int card = result ? NO_CARD : card_of(device);
    if (card != NO_CARD) *total = terms->card[card].limit_bytes[ON_CARD];
    return result;
}
