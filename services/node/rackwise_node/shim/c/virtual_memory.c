/* Memory that a program maps itself. It lasts until its handle is released and its last mapping has gone. */
#include <stdlib.h>

#include "charges.h"

/* The program maps it and gives the card access as it would have, so nothing else changes. */
static CUresult create_on_host(int card, CUmemGenericAllocationHandle *handle, size_t size, CUmemAllocationProp wanted,
                               unsigned long long flags) {
    struct block *block = charge(card, SPILLED, size);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    int numa_node = 0;
    REAL(cuDeviceGetAttribute, &numa_node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device_at(&wanted.location));
    CUmemAllocationProp on_host = {.type = wanted.type, .requestedHandleTypes = wanted.requestedHandleTypes};
    on_host.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    on_host.location.id = numa_node < 0 ? 0 : numa_node;
    CUresult result = REAL(cuMemCreate, handle, size, &on_host, flags);
    return keep(block, result ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, HANDLE, handle);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *wanted,
                     unsigned long long flags) {
    int card = handle && wanted && size ? card_of(device_at(&wanted->location)) : NO_CARD;
    if (card == NO_CARD) return REAL(cuMemCreate, handle, size, wanted, flags);
    struct block *block = charge(card, ON_CARD, size);
    CUresult result = block ? REAL(cuMemCreate, handle, size, wanted, flags) : CUDA_ERROR_OUT_OF_MEMORY;
    if (keep(block, result, HANDLE, handle) != CUDA_ERROR_OUT_OF_MEMORY) return result;
    return create_on_host(card, handle, size, *wanted, flags);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    struct block *last = blocks_drop_reference(handle);
    CUresult result = refund_if_freed(last, REAL(cuMemRelease, handle));
    if (result) blocks_add_reference(handle);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    CUresult result = REAL(cuMemRetainAllocationHandle, handle, address);
    if (!result) blocks_add_reference(*handle);
    return result;
}

/* Mappings of imported and host memory are kept too, since one call may unmap them together with the card's. */
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    struct block *mapping = malloc(sizeof *mapping);
    CUresult result = mapping ? REAL(cuMemMap, address, size, offset, handle, flags) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        free(mapping);
        return result;
    }
    *mapping = (struct block){.kind = MAPPING, .key = address, .bytes = size, .handle = handle};
    blocks_add_reference(handle);
    blocks_put(mapping);
    return result;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    struct block *mappings = NULL, *unused = NULL, *block;
    for (uint64_t done = 0; done < size && (block = blocks_take(MAPPING, address + done)); done += mappings->bytes) {
        block->next = mappings;
        mappings = block;
        if (!(block = blocks_drop_reference(block->handle))) continue;
        block->next = unused;
        unused = block;
    }
    CUresult result = refund_if_freed(unused, REAL(cuMemUnmap, address, size));
    for (block = mappings; result && block; block = block->next) blocks_add_reference(block->handle);
    return refund_if_freed(mappings, result);
}
