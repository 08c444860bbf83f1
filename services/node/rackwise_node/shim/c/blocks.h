/* What this process has been charged for, by the address or the handle under which it will be freed. */
#pragma once

#include "share.h"

enum kind { ADDRESS, ARRAY, CONTEXT, GRAPH, HANDLE, MAPPING };

struct block {
    enum kind kind;
    uint64_t key;
    int card;
    enum place place;
    uint64_t bytes;
    void *context;       /* Its end frees the block. NULL for one that outlives contexts. */
    bool is_pinned;      /* It is host memory, which the driver frees by another call. */
    unsigned references; /* Of a handle: the program's, and one for each mapping. */
    uint64_t handle;     /* Of a mapping, which is charged nothing itself. */
    struct block *next;
};

void blocks_start(void);

void blocks_put(struct block *block);

/* A block is taken out before the driver frees it, since another thread may get the same key at once. */
struct block *blocks_take(enum kind kind, uint64_t key);

/* Gives them as a list. */
struct block *blocks_take_all_of(void *context);

/* Whether the handle is one that was charged. */
bool blocks_add_reference(uint64_t handle);

/* Takes the handle's block out if that was its last reference. */
struct block *blocks_drop_reference(uint64_t handle);
