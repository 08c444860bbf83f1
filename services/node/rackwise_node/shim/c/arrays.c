/* Arrays and mipmaps. The driver does not say what they take, so it comes from their shapes. They never spill. */
#include "charges.h"

#define MAX_LEVELS 64

static uint64_t element_bytes(CUarray_format format, unsigned channels) {
    if (format >= CU_AD_FORMAT_BC1_UNORM && format <= CU_AD_FORMAT_BC7_UNORM_SRGB) return 1;
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return (uint64_t)channels * 4;
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
    case CU_AD_FORMAT_NV12:
        return channels;
    default: /* No other format has more than 16 bits in a channel. */
        return (uint64_t)channels * 2;
    }
}

static uint64_t at_level(size_t extent, unsigned level) { return extent >> level ? extent >> level : 1; }

static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    bool depth_is_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t bytes = 0;
    for (unsigned level = 0; level < MAX_LEVELS && (!level || level < levels); level++) {
        uint64_t area = product(at_level(shape->Width, level), at_level(shape->Height, level));
        uint64_t elements = product(area, at_level(shape->Depth, depth_is_layers ? 0 : level));
        if (__builtin_add_overflow(bytes, product(elements, element_bytes(shape->Format, shape->NumChannels)), &bytes))
            return UINT64_MAX;
    }
    return in_pages(bytes);
}

/* A sparse array gets its memory later, from cuMemCreate. */
static int card_for(const void *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    bool has_memory = array && shape && !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
    return has_memory ? current_card() : NO_CARD;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    int card = array && flat ? current_card() : NO_CARD;
    if (card == NO_CARD) return REAL(cuArrayCreate_v2, array, flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    struct block *block = charge(card, ON_CARD, array_bytes(&shape, 1));
    return keep(block, block ? REAL(cuArrayCreate_v2, array, flat) : CUDA_ERROR_OUT_OF_MEMORY, ARRAY, array);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    int card = card_for(array, shape);
    if (card == NO_CARD) return REAL(cuArray3DCreate_v2, array, shape);
    struct block *block = charge(card, ON_CARD, array_bytes(shape, 1));
    return keep(block, block ? REAL(cuArray3DCreate_v2, array, shape) : CUDA_ERROR_OUT_OF_MEMORY, ARRAY, array);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    int card = card_for(array, shape);
    if (card == NO_CARD) return REAL(cuMipmappedArrayCreate, array, shape, levels);
    struct block *block = charge(card, ON_CARD, array_bytes(shape, levels));
    CUresult result = block ? REAL(cuMipmappedArrayCreate, array, shape, levels) : CUDA_ERROR_OUT_OF_MEMORY;
    return keep(block, result, ARRAY, array);
}

CUresult cuArrayDestroy(CUarray array) {
    struct block *block = blocks_take(ARRAY, (uintptr_t)array);
    return refund_if_freed(block, REAL(cuArrayDestroy, array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
    struct block *block = blocks_take(ARRAY, (uintptr_t)array);
    return refund_if_freed(block, REAL(cuMipmappedArrayDestroy, array));
}
