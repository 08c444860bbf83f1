#include "blocks.h"

#include <pthread.h>
#include <stdlib.h>

#define FIRST_BITS 8

static struct block *first_buckets[1 << FIRST_BITS], **buckets = first_buckets;
static unsigned bits = FIRST_BITS;
static size_t count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Addresses differ only in their high bits, which this multiplication spreads. */
static struct block **bucket_of(uint64_t key) { return &buckets[key * 0x9e3779b97f4a7c15u >> (64 - bits)]; }

static struct block **find(enum kind kind, uint64_t key) {
    struct block **link = bucket_of(key);
    while (*link && ((*link)->kind != kind || (*link)->key != key)) link = &(*link)->next;
    return link;
}

static void link_in(struct block *block) {
    block->next = *bucket_of(block->key);
    *bucket_of(block->key) = block;
}

static struct block *unlink_at(struct block **link) {
    struct block *block = *link;
    if (!block) return NULL;
    *link = block->next;
    block->next = NULL;
    count--;
    return block;
}

/* Without the memory for that, the chains only get longer. */
static void grow(void) {
    struct block **before = buckets, **larger = calloc((size_t)2 << bits, sizeof *larger);
    if (!larger) return;
    size_t size = (size_t)1 << bits++;
    buckets = larger;
    for (size_t at = 0; at < size; at++)
        for (struct block *block = before[at], *next; block; block = next) {
            next = block->next;
            link_in(block);
        }
    if (before != first_buckets) free(before);
}

void blocks_put(struct block *block) {
    pthread_mutex_lock(&lock);
    if (++count > (size_t)1 << bits) grow();
    link_in(block);
    pthread_mutex_unlock(&lock);
}

struct block *blocks_take(enum kind kind, uint64_t key) {
    pthread_mutex_lock(&lock);
    struct block *block = unlink_at(find(kind, key));
    pthread_mutex_unlock(&lock);
    return block;
}

struct block *blocks_take_all_of(void *context) {
    struct block *taken = NULL;
    pthread_mutex_lock(&lock);
    for (size_t at = 0; context && at < (size_t)1 << bits; at++)
        for (struct block **link = &buckets[at]; *link;) {
            if ((*link)->context != context) {
                link = &(*link)->next;
                continue;
            }
            struct block *block = unlink_at(link);
            block->next = taken;
            taken = block;
        }
    pthread_mutex_unlock(&lock);
    return taken;
}

bool blocks_add_reference(uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct block *block = *find(HANDLE, handle);
    if (block) block->references++;
    pthread_mutex_unlock(&lock);
    return block != NULL;
}

struct block *blocks_drop_reference(uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct block **link = find(HANDLE, handle);
    struct block *last = *link && !--(*link)->references ? unlink_at(link) : NULL;
    pthread_mutex_unlock(&lock);
    return last;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }

static void after_fork(void) { pthread_mutex_unlock(&lock); }

/* The blocks stay its parent's to free. */
static void in_child(void) {
    for (size_t at = 0; at < (size_t)1 << bits; at++)
        while (buckets[at]) free(unlink_at(&buckets[at]));
    after_fork();
}

void blocks_start(void) { pthread_atfork(before_fork, after_fork, in_child); }
