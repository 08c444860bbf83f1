#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "charges.h"

#define GROWTH_BYTES ((uint64_t)32 << 20) /* A pool grows by multiples of this. */

struct pool {
    CUmemoryPool handle;
    int card;
    uint64_t charged_bytes;
    bool is_doomed; /* The program has destroyed it, and still has memory from it. */
    struct pool *next;
};

static struct pool *pools;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* It is never held while a stream is waited for. */

static struct pool *find(CUmemoryPool handle) {
    struct pool *pool = pools;
    while (pool && pool->handle != handle) pool = pool->next;
    return pool;
}

static struct pool *add(CUmemoryPool handle, int card) {
    struct pool *pool = malloc(sizeof *pool);
    if (pool) *pool = (struct pool){.handle = handle, .card = card, .next = pools}, pools = pool;
    return pool;
}

/* The program did not create it, so it is a device's default pool, or else has no memory on a card. */
static int card_of_unknown(CUmemoryPool handle) {
    int devices = 0;
    REAL(cuDeviceGetCount, &devices);
    for (CUdevice device = 0; device < devices; device++) {
        CUmemoryPool its;
        if (card_of(device) != NO_CARD && !REAL(cuDeviceGetDefaultMemPool, &its, device) && its == handle)
            return card_of(device);
    }
    return NO_CARD;
}

static uint64_t bytes_of(const struct pool *pool, CUmemPool_attribute which) {
    cuuint64_t bytes = pool->charged_bytes;
    REAL(cuMemPoolGetAttribute, pool->handle, which, &bytes);
    return bytes;
}

/* Charges what the pool has reserved now. Says whether the share had room for that. */
static bool recount(struct pool *pool) {
    uint64_t reserved = bytes_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), charged = pool->charged_bytes;
    if (reserved < charged) share_release(pool->card, ON_CARD, charged - reserved);
    bool fits = reserved <= charged || share_reserve(pool->card, ON_CARD, reserved - charged, 0);
    if (fits || share_overdraw(pool->card, reserved - charged)) pool->charged_bytes = reserved;
    return fits;
}

static bool recount_all(int card, bool trims) {
    bool has_shrunk = false;
    for (struct pool **link = &pools, *pool; (pool = *link);) {
        if (pool->card != card) {
            link = &pool->next;
            continue;
        }
        uint64_t before = pool->charged_bytes;
        CUstreamCaptureMode mode = begin_own_calls();
        if (trims) REAL(cuMemPoolTrimTo, pool->handle, 0);
        recount(pool);
        bool is_gone = pool->is_doomed && !bytes_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) &&
                       !REAL(cuMemPoolDestroy, pool->handle);
        end_own_calls(mode);
        has_shrunk |= is_gone || pool->charged_bytes < before;
        if (is_gone) {
            if (pool->charged_bytes) share_release(card, ON_CARD, pool->charged_bytes);
            *link = pool->next;
            free(pool);
        } else {
            link = &pool->next;
        }
    }
    return has_shrunk;
}

void pools_recount(int card) {
    pthread_mutex_lock(&lock);
    recount_all(card, false);
    pthread_mutex_unlock(&lock);
}

bool pools_trim(int card) {
    pthread_mutex_lock(&lock);
    bool has_shrunk = recount_all(card, true);
    pthread_mutex_unlock(&lock);
    return has_shrunk;
}

static uint64_t idle_bytes(const struct pool *pool) {
    uint64_t used = bytes_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    return used < pool->charged_bytes ? pool->charged_bytes - used : 0;
}

/* Charges in advance for the most that the pool could grow by. Failing that, its idle memory may do. */
static bool make_room(struct pool *pool, size_t size) {
    uint64_t growth = rounded_up(size, GROWTH_BYTES), headroom = share_headroom_bytes(pool->card);
    recount(pool);
    if (!share_reserve(pool->card, ON_CARD, growth, headroom)) {
        if (size <= idle_bytes(pool)) return true;
        if (!recount_all(pool->card, true) || !share_reserve(pool->card, ON_CARD, growth, headroom)) return false;
    }
    pool->charged_bytes += growth;
    return true;
}

static CUresult wait_for(CUstream stream) {
    CUstreamCaptureMode mode = begin_own_calls();
    CUresult result = REAL(cuStreamSynchronize, stream);
    end_own_calls(mode);
    return result;
}

static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool handle, CUstream stream, bool may_wait) {
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle);
    int card = pool ? pool->card : card_of_unknown(handle);
    if (card == NO_CARD) {
        pthread_mutex_unlock(&lock);
        return REAL(cuMemAllocFromPoolAsync, address, size, handle, stream);
    }
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    bool fits = true, is_worth_waiting = false;
    if ((pool || (pool = add(handle, card))) && make_room(pool, size)) {
        result = REAL(cuMemAllocFromPoolAsync, address, size, handle, stream);
        fits = recount(pool);
    } else if (pool && may_wait) { /* What the stream has yet to free cannot be trimmed. */
        is_worth_waiting = rounded_up(size, GROWTH_BYTES) <= idle_bytes(pool) + share_use(card).free_bytes;
    }
    pthread_mutex_unlock(&lock);
    if (is_worth_waiting && !wait_for(stream)) return allocate(address, size, handle, stream, false);
    if (!result && !fits) { /* Its idle memory was in pieces, so it grew after all. */
        REAL(cuMemFreeAsync, *address, stream);
        wait_for(stream);
        pools_trim(card);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result == CUDA_ERROR_OUT_OF_MEMORY ? spill(card, address, size) : result;
}

/* A captured allocation is only a node, which is charged when its graph is instantiated. */
static bool allocates_now(const CUdeviceptr *address, size_t size, CUstream stream) {
    CUstreamCaptureStatus status;
    return address && size && !REAL(cuStreamIsCapturing, stream, &status) && status == CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    if (allocates_now(address, size, stream)) return allocate(address, size, pool, stream, true);
    return REAL(cuMemAllocFromPoolAsync, address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    if (!allocates_now(address, size, stream)) return REAL(cuMemAllocAsync, address, size, stream);
    CUdevice device;
    CUmemoryPool pool;
    CUresult result =
        driver.cuStreamGetDevice ? driver.cuStreamGetDevice(stream, &device) : REAL(cuCtxGetDevice, &device);
    if (result || (result = REAL(cuDeviceGetMemPool, &pool, device))) return result;
    return allocate(address, size, pool, stream, true);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return cuMemAllocAsync(address, size, per_thread(stream));
}

/* Host memory cannot be freed in a stream's order, so the stream's work has to end first. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    struct block *block = blocks_take(ADDRESS, address);
    if (!block || !block->is_pinned) return refund_if_freed(block, REAL(cuMemFreeAsync, address, stream));
    CUresult result = wait_for(stream);
    CUstreamCaptureMode mode = begin_own_calls();
    if (!result) result = REAL(cuMemFreeHost, (void *)(uintptr_t)address);
    end_own_calls(mode);
    return refund_if_freed(block, result);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    CUresult result = REAL(cuMemPoolCreate, handle, properties);
    int card = result ? NO_CARD : card_of(device_at(&properties->location));
    if (card == NO_CARD) return result;
    pthread_mutex_lock(&lock);
    bool is_known = add(*handle, card);
    pthread_mutex_unlock(&lock);
    if (!is_known) REAL(cuMemPoolDestroy, *handle);
    return is_known ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

/* A destroyed pool keeps its memory until all is freed, and can no longer be asked about it. So this waits. */
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    struct pool *pool = card_of_unknown(handle) == NO_CARD ? find(handle) : NULL;
    if (pool) {
        int devices = 0;
        REAL(cuDeviceGetCount, &devices);
        for (CUdevice device = 0; device < devices; device++) {
            CUmemoryPool current, fallback;
            if (card_of(device) == pool->card && !REAL(cuDeviceGetMemPool, &current, device) && current == handle &&
                !REAL(cuDeviceGetDefaultMemPool, &fallback, device))
                REAL(cuDeviceSetMemPool, device, fallback);
        }
        pool->is_doomed = true;
        recount_all(pool->card, false);
    }
    pthread_mutex_unlock(&lock);
    return pool ? CUDA_SUCCESS : REAL(cuMemPoolDestroy, handle);
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t kept_bytes) {
    pthread_mutex_lock(&lock);
    CUresult result = REAL(cuMemPoolTrimTo, handle, kept_bytes);
    struct pool *pool = find(handle);
    if (pool) recount(pool);
    pthread_mutex_unlock(&lock);
    return result;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }

static void after_fork(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
    for (struct pool *next; pools; pools = next) {
        next = pools->next;
        free(pools);
    }
    after_fork();
}

void pools_start(void) { pthread_atfork(before_fork, after_fork, in_child); }
