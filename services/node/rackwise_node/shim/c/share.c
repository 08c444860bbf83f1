#include "share.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NO_SLOT (-1)
#define TRIES 8

static const struct terms no_terms;
const struct terms *terms = &no_terms;

static struct ledger *ledger;
static char ledger_path[PATH_MAX];
static _Atomic int own_slot = NO_SLOT;
static int slot_file = -1;
static pthread_mutex_t slot_lock = PTHREAD_MUTEX_INITIALIZER;

static void *map(const char *path, size_t size, bool writable) {
    int file = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (file < 0) return NULL;
    void *mapped = MAP_FAILED;
    errno = EINVAL;
    if (lseek(file, 0, SEEK_END) >= (off_t)size)
        mapped = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    close(file);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static bool open_in(const char *folder, int length) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/terms", length, folder);
    snprintf(ledger_path, sizeof ledger_path, "%.*s/ledger", length, folder);
    const struct terms *found = map(path, sizeof *found, false);
    if (!found || found->format != FORMAT || found->cards > MAX_CARDS) return false;
    if (!(ledger = map(ledger_path, sizeof *ledger + found->cards * sizeof *ledger->card, true))) return false;
    terms = found;
    return true;
}

static void before_fork(void) { pthread_mutex_lock(&slot_lock); }

static void after_fork(void) { pthread_mutex_unlock(&slot_lock); }

/* A child that kept the file open would keep its parent's slot alive. */
static void in_child(void) {
    if (slot_file >= 0) close(slot_file);
    slot_file = -1;
    own_slot = NO_SLOT;
    after_fork();
}

void share_open(void) {
    Dl_info self;
    const char *end = dladdr(&no_terms, &self) ? strrchr(self.dli_fname, '/') : NULL;
    pthread_atfork(before_fork, after_fork, in_child);
    if (end && open_in(self.dli_fname, (int)(end - self.dli_fname))) return;
    if (!open_in(CONTAINER_FOLDER, (int)strlen(CONTAINER_FOLDER)))
        fprintf(stderr, "rackwise: this process gets no GPU, since its job's share cannot be read: %m\n");
}

int share_card_named(const char *uuid) {
    for (uint32_t card = 0; card < terms->cards; card++)
        if (!strncmp(terms->card[card].uuid, uuid, sizeof terms->card[card].uuid)) return (int)card;
    return NO_CARD;
}

/* These locks belong to the open file, so they tell this process's own slot from a dead one's too. */
static bool set_lock(int file, int slot, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

static int slots(void) {
    uint64_t count = ledger->slots;
    return count < MAX_SLOTS ? (int)count : MAX_SLOTS;
}

static void raise_to(_Atomic uint64_t *highest, uint64_t value) {
    for (uint64_t seen = *highest; seen < value && !atomic_compare_exchange_weak(highest, &seen, value);) continue;
}

static void clear(int slot) {
    for (uint32_t card = 0; card < terms->cards; card++) {
        ledger->card[card].freed_bytes += atomic_exchange(&ledger->card[card].bytes[ON_CARD][slot], 0);
        ledger->card[card].bytes[SPILLED][slot] = 0;
    }
    ledger->pid[slot] = 0;
}

static int take_slot(void) {
    if (own_slot != NO_SLOT) return own_slot;
    pthread_mutex_lock(&slot_lock);
    if (slot_file < 0) slot_file = open(ledger_path, O_RDWR | O_CLOEXEC);
    for (int slot = 0; slot_file >= 0 && own_slot == NO_SLOT && slot < MAX_SLOTS; slot++) {
        if (!set_lock(slot_file, slot, F_WRLCK)) continue;
        clear(slot);
        ledger->pid[slot] = (uint32_t)getpid();
        raise_to(&ledger->slots, (uint64_t)slot + 1);
        own_slot = slot;
    }
    pthread_mutex_unlock(&slot_lock);
    return own_slot;
}

void share_reap(void) {
    int file = terms->cards ? open(ledger_path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) return;
    for (int slot = 0, count = slots(); slot < count; slot++) {
        if (!ledger->pid[slot] || !set_lock(file, slot, F_WRLCK)) continue;
        clear(slot);
        set_lock(file, slot, F_UNLCK);
    }
    close(file);
}

static uint64_t total_bytes(int card, enum place place) {
    uint64_t bytes = place == ON_CARD ? terms->card[card].overhead_bytes : 0;
    for (int slot = 0, count = slots(); slot < count; slot++) bytes += ledger->card[card].bytes[place][slot];
    return bytes;
}

static uint64_t least(uint64_t one, uint64_t other) { return one < other ? one : other; }

uint64_t share_headroom_bytes(int card) {
    const struct card_terms *own = &terms->card[card];
    return own->limit_bytes[SPILLED] ? least(own->context_bytes, own->limit_bytes[ON_CARD] / 4) : 0;
}

/* Each process adds first and counts afterwards. Of two that race, at least one therefore sees the other. */
bool share_reserve(int card, enum place place, uint64_t bytes, uint64_t headroom) {
    uint64_t limit = terms->card[card].limit_bytes[place] - headroom;
    int slot = bytes <= limit ? take_slot() : NO_SLOT;
    bool has_reaped = false;
    for (int try = 0; slot != NO_SLOT && try < TRIES; try++) {
        if (total_bytes(card, place) > limit - bytes) {
            if (has_reaped) break;
            share_reap();
            has_reaped = true;
            continue;
        }
        _Atomic uint64_t *own = &ledger->card[card].bytes[place][slot];
        *own += bytes;
        uint64_t total = total_bytes(card, place);
        if (total <= limit) {
            if (place == SPILLED) raise_to(&ledger->card[card].peak_spilled_bytes, total);
            return true;
        }
        *own -= bytes;
        sched_yield();
    }
    return false;
}

bool share_overdraw(int card, uint64_t bytes) {
    int slot = take_slot();
    if (slot != NO_SLOT) ledger->card[card].bytes[ON_CARD][slot] += bytes;
    return slot != NO_SLOT;
}

void share_release(int card, enum place place, uint64_t bytes) {
    if (place == ON_CARD) ledger->card[card].freed_bytes += bytes;
    ledger->card[card].bytes[place][own_slot] -= bytes;
}

struct use share_use(int card) {
    share_reap();
    uint64_t limit = terms->card[card].limit_bytes[ON_CARD], used = least(total_bytes(card, ON_CARD), limit);
    return (struct use){used, limit - least(used + share_headroom_bytes(card), limit)};
}

bool share_has_process(uint32_t pid) {
    for (int slot = 0, count = terms->cards ? slots() : 0; slot < count; slot++)
        if (pid && ledger->pid[slot] == pid) return true;
    return false;
}
