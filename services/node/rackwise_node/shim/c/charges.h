/* Charges the share before the driver allocates, and refunds it after the driver has freed. */
#pragma once

#include "blocks.h"
#include "cuda_driver.h"

#define PAGE_BYTES ((uint64_t)2 << 20)

/* These give NO_CARD for memory that has no limit, and where the driver will refuse the call anyway. */
int card_of(CUdevice device);
int current_card(void);
CUdevice device_at(const CUmemLocation *location); /* CU_DEVICE_INVALID for the host. */

/* A size that would overflow stays the largest, which fits no share. */
uint64_t rounded_up(uint64_t bytes, uint64_t unit);
uint64_t product(uint64_t one, uint64_t other);

/* What an allocation of this size takes from the card. */
uint64_t in_pages(uint64_t bytes);

/* NULL if the bytes do not fit. Only a context may take the share's headroom. */
struct block *charge(int card, enum place place, uint64_t bytes);
struct block *charge_context(int card);

/* Keeps the block under its key if the driver's call worked, and otherwise refunds it. It gives that call's result. */
CUresult keep(struct block *block, CUresult result, enum kind kind, const void *key);

/* Each takes a list. The first puts the blocks back if the driver's call failed. */
CUresult refund_if_freed(struct block *blocks, CUresult result);
void refund(struct block *blocks);

/* Gives pinned host memory, which kernels reach at the same address. Unlike managed memory, a turn can swap it. */
CUresult spill(int card, CUdeviceptr *address, size_t size);
