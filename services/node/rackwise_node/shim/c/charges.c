#include "charges.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools.h"

#define MAX_DEVICES 64
#define SMALL_ALIGNMENT_BYTES 512
#define HOST_PAGE_BYTES 4096
#define NOT_LOOKED_UP 0

static _Atomic int known_cards[MAX_DEVICES]; /* Two more than each device's card. */

int card_of(CUdevice device) {
    bool is_kept = device >= 0 && device < MAX_DEVICES;
    if (is_kept && known_cards[device] != NOT_LOOKED_UP) return known_cards[device] - 2;
    CUuuid id;
    if (device < 0 || REAL(cuDeviceGetUuid_v2, &id, device)) return NO_CARD;
    char uuid[sizeof terms->card->uuid] = "GPU", *end = uuid + strlen(uuid);
    for (int at = 0; at < (int)sizeof id.bytes; at++) {
        bool begins_a_group = at == 0 || (at >= 4 && at <= 10 && at % 2 == 0);
        end += snprintf(end, sizeof "-00", "%s%02x", begins_a_group ? "-" : "", (unsigned char)id.bytes[at]);
    }
    int card = share_card_named(uuid);
    if (card != NO_CARD && !terms->card[card].limit_bytes[ON_CARD]) card = NO_CARD;
    if (is_kept) known_cards[device] = card + 2;
    return card;
}

int current_card(void) {
    CUdevice device;
    return REAL(cuCtxGetDevice, &device) ? NO_CARD : card_of(device);
}

CUdevice device_at(const CUmemLocation *location) {
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN) return location->localized.deviceId;
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : CU_DEVICE_INVALID;
}

uint64_t rounded_up(uint64_t bytes, uint64_t unit) {
    return bytes > UINT64_MAX - unit ? UINT64_MAX : (bytes + unit - 1) / unit * unit;
}

uint64_t product(uint64_t one, uint64_t other) {
    uint64_t result;
    return __builtin_mul_overflow(one, other, &result) ? UINT64_MAX : result;
}

/* Small allocations share a page. */
uint64_t in_pages(uint64_t bytes) {
    return rounded_up(bytes, bytes > PAGE_BYTES / 2 ? PAGE_BYTES : SMALL_ALIGNMENT_BYTES);
}

static struct block *charge_leaving(int card, enum place place, uint64_t bytes, uint64_t headroom) {
    struct block *block = malloc(sizeof *block);
    bool fits = block && share_reserve(card, place, bytes, headroom);
    if (block && !fits && place == ON_CARD && pools_trim(card)) fits = share_reserve(card, place, bytes, headroom);
    if (!fits) {
        free(block);
        return NULL;
    }
    *block = (struct block){.card = card, .place = place, .bytes = bytes, .references = 1};
    return block;
}

struct block *charge(int card, enum place place, uint64_t bytes) {
    return charge_leaving(card, place, bytes, place == ON_CARD ? share_headroom_bytes(card) : 0);
}

struct block *charge_context(int card) { return charge_leaving(card, ON_CARD, terms->card[card].context_bytes, 0); }

CUresult keep(struct block *block, CUresult result, enum kind kind, const void *key) {
    if (result) {
        refund(block);
        return result;
    }
    CUcontext context = NULL;
    if (kind == CONTEXT) context = *(const CUcontext *)key;
    else if (kind != HANDLE) REAL(cuCtxGetCurrent, &context);
    block->kind = kind;
    block->context = context;
    memcpy(&block->key, key, sizeof block->key);
    blocks_put(block);
    return result;
}

void refund(struct block *blocks) {
    for (struct block *next; blocks; blocks = next) {
        next = blocks->next;
        if (blocks->kind != MAPPING) share_release(blocks->card, blocks->place, blocks->bytes);
        free(blocks);
    }
}

CUresult refund_if_freed(struct block *blocks, CUresult result) {
    if (!result) refund(blocks);
    for (struct block *next; result && blocks; blocks = next) {
        next = blocks->next;
        blocks_put(blocks);
    }
    return result;
}

CUresult spill(int card, CUdeviceptr *address, size_t size) {
    struct block *block = charge(card, SPILLED, rounded_up(size, HOST_PAGE_BYTES));
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    void *memory;
    CUstreamCaptureMode mode = begin_own_calls();
    CUresult result = REAL(cuMemHostAlloc, &memory, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    end_own_calls(mode);
    if (!result) *address = (uintptr_t)memory;
    block->is_pinned = true;
    return keep(block, result ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, ADDRESS, address);
}
