/* A job's share of its cards: the terms that the node writes, and the ledger that the job's processes keep together.
 * share_files.py has the same two layouts. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define FORMAT 1
#define MAX_CARDS 16
#define MAX_SLOTS 1024
#define MAX_PIDS 256
#define NO_CARD (-1)

enum place { ON_CARD, SPILLED, PLACES };

struct card_terms {
    char uuid[48];
    uint64_t limit_bytes[PLACES]; /* A card that the job has whole has no limit on the card. */
    uint64_t context_bytes;       /* What each context is charged, as the node's trial measured it. */
    _Atomic uint64_t overhead_bytes; /* What the driver counts for the job, and the ledger does not. */
};

struct terms {
    uint32_t format, cards, filters_private_table;
    _Atomic uint32_t pids;
    char allocation_id[64];
    struct card_terms card[MAX_CARDS];
    struct {
        _Atomic uint32_t on_host, in_job;
    } pid[MAX_PIDS];
};

struct card_ledger {
    _Atomic uint64_t freed_bytes; /* It only grows, so that the node can tell what moved while it asked the driver. */
    _Atomic uint64_t peak_spilled_bytes;
    _Atomic uint64_t bytes[PLACES][MAX_SLOTS];
};

/* A process owns a slot for as long as it holds the lock on the file's byte of that number. */
struct ledger {
    _Atomic uint64_t slots; /* One more than the highest that was ever taken. */
    _Atomic uint32_t pid[MAX_SLOTS];
    struct card_ledger card[];
};

/* It has no cards if the files cannot be read. */
extern const struct terms *terms;

/* Finds the files beside this library, or where a container has them. */
void share_open(void);

/* The card's index in the terms, or NO_CARD. */
int share_card_named(const char *uuid);

/* A job that spills keeps its share full, so part of that is kept for a later context and for kernels' code. */
uint64_t share_headroom_bytes(int card);

/* Whether the bytes fit and leave the headroom. It never waits for another process, which a turn may have stopped. */
bool share_reserve(int card, enum place place, uint64_t bytes, uint64_t headroom);

/* For memory that the driver has taken already. */
bool share_overdraw(int card, uint64_t bytes);

void share_release(int card, enum place place, uint64_t bytes);

/* Of the whole job. What is neither used nor free is headroom. */
struct use {
    uint64_t used_bytes, free_bytes;
} share_use(int card);

/* Whether a live process of the job has this id in its own PID namespace. */
bool share_has_process(uint32_t pid);

/* Frees the slots of processes that have gone. */
void share_reap(void);
