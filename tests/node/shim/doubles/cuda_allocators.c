/* A stand-in for libcuda.so.1 with every way of allocating. It is compiled against NVIDIA's header.
 * Card memory is only counted, in the table of tasks that the NVML stand-in lists. Host memory is real.
 * With CUDA_DOUBLE_AUDIT set, it records the most that all live processes together have held of a card. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>

#include "tasks.h"

#define MAX_DEVICES 8
#define MAX_NODES 64
#define POOL_GROWTH (32 << 20)
#define CARD(device) NAMED("gpu%d", cards[device].slot)

enum { HOST = -1 };

struct CUctx_st {
    int device, retains;
};
struct CUmemPoolHandle_st {
    int device, is_in_pieces;
    number reserved, used, kept, pending; /* What is pending was freed in a stream that has not been waited for. */
};
struct CUgraphNode_st {
    CUgraphNodeType type;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
};
struct CUgraph_st {
    size_t count;
    struct CUgraphNode_st nodes[MAX_NODES];
};
struct CUstream_st {
    CUgraph capture;
};
/* Its address is the pointer or the handle that the program gets. */
struct block {
    int device, references;
    number bytes;
    CUcontext context;
    CUmemoryPool pool;
    CUdeviceptr mapped_at;
    struct block *previous, *next;
};

static struct card {
    int slot;
    number capacity, context_bytes, held;
    struct task *task;
    struct CUctx_st primary;
    struct CUmemPoolHandle_st default_pool;
    CUmemoryPool pool;
} cards[MAX_DEVICES];
static int devices, audit_file = -1;
static _Atomic int captures, broken_captures;
static struct block blocks = {.previous = &blocks, .next = &blocks};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local CUcontext current;
static _Thread_local CUstreamCaptureMode capture_mode;
_Atomic uintptr_t double_last_stream;
_Atomic number double_launches, double_host_bytes;

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }
/* A real driver is of no use in a child. This one starts afresh there, so that the shim is tried on the worse case. */
static void in_child(void) {
    for (int device = 0; device < devices; device++) {
        cards[device].task = NULL, cards[device].held = 0;
        cards[device].default_pool = (struct CUmemPoolHandle_st){.device = device};
    }
    blocks.previous = blocks.next = &blocks;
    after_fork();
}
__attribute__((constructor)) static void start(void) { pthread_atfork(before_fork, after_fork, in_child); }

static void audit(const struct card *card) {
    static number highest;
    number mib = 0;
    for (struct task *task = task_table()->tasks; task < task_table()->tasks + MAX_TASKS; task++)
        if (is_on(task, card->slot)) mib += task->mib;
    if (mib > highest && (highest = mib) > number_or("host", "peak_mib", 0)) record("host", "peak_mib", mib);
}

static int count(int device, long long bytes) {
    if (device == HOST) {
        double_host_bytes += bytes;
        return 1;
    }
    struct card *card = &cards[device];
    if (bytes > 0 && (number)bytes > card->capacity - card->held) return 0;
    if (audit_file >= 0 && lockf(audit_file, F_LOCK, 0)) abort();
    for (struct task *task = task_table()->tasks; !card->task; task++) {
        int pid = task->pid;
        if (task == task_table()->tasks + MAX_TASKS) abort();
        if (pid >= 0 && !is_alive(pid) && __atomic_compare_exchange_n((int *)&task->pid, &pid, -1, 0, 5, 5)) {
            task->slot = card->slot, task->mib = 0;
            task->state = RUNNING;
            (card->task = task)->pid = getpid();
        }
    }
    card->task->mib = (card->held += bytes) >> 20;
    if (audit_file >= 0 && bytes > 0) audit(card);
    if (audit_file >= 0 && lockf(audit_file, F_ULOCK, 0)) abort();
    return 1;
}

static int locked_count(int device, long long bytes) {
    pthread_mutex_lock(&lock);
    int fits = count(device, bytes);
    pthread_mutex_unlock(&lock);
    return fits;
}

static CUresult make(void *handle, int device, number bytes, CUcontext context, CUmemoryPool pool) {
    pthread_mutex_lock(&lock);
    number idle = pool && !pool->is_in_pieces ? pool->reserved - pool->used : 0;
    number growth = !pool ? bytes : bytes <= idle ? 0 : (bytes - idle + POOL_GROWTH - 1) / POOL_GROWTH * POOL_GROWTH;
    struct block *block = bytes < 1ULL << 62 && count(device, growth) ? malloc(sizeof *block) : NULL;
    if (block) {
        if (pool) pool->reserved += growth, pool->used += bytes;
        *block = (struct block){device, 1, bytes, context, pool, 0, &blocks, blocks.next};
        blocks.next = blocks.next->previous = block;
        memcpy(handle, &block, sizeof block);
    }
    pthread_mutex_unlock(&lock);
    return block ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void drop(struct block *block) {
    if (--block->references) return;
    if (block->device != HOST && block->pool == &cards[block->device].default_pool)
        block->pool->pending += block->bytes;
    if (block->pool) block->pool->used -= block->bytes;
    else count(block->device, -block->bytes);
    block->previous->next = block->next, block->next->previous = block->previous;
    free(block);
}

static CUresult unmake(uintptr_t handle) {
    if (!handle) return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    drop((struct block *)handle);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static CUresult in_context(void *handle, number bytes) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    return bytes ? make(handle, current->device, bytes, current, NULL) : CUDA_ERROR_INVALID_VALUE;
}

/* Such a call breaks every capture of the process, unless its thread has said that it knows better. */
static void unsafe_call(void) { broken_captures += captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED; }

/* The library, its devices and their contexts */

CUresult cuInit(unsigned flags) {
    number order[MAX_NUMBERS], memory[MAX_NUMBERS];
    char uuid[MAX_TEXT], *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int at = devices ? 0 : numbers_of("host", "order", order); at-- > 0;) {
        const char *scope = NAMED("gpu%d", (int)order[at]);
        if (!text_of(scope, "uuid", uuid) || (visible && !strstr(visible, uuid))) continue;
        numbers_of(scope, "memory", memory);
        cards[devices] = (struct card){order[at], memory[0] - memory[1], number_or(scope, "context_mib", 0) << 20};
        cards[devices].primary.device = cards[devices].default_pool.device = devices;
        cards[devices].pool = &cards[devices].default_pool;
        devices++;
    }
    if (getenv("CUDA_DOUBLE_AUDIT")) audit_file = fileno(open_scenario(".audit", "a"));
    task_table();
    return devices ? number_or("host", "error.cuInit", CUDA_SUCCESS) : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
    Dl_info self;
    dladdr(&devices, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    *function = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? dlsym(library, NAMED("%s_ptsz", symbol)) : NULL;
    if (!*function && (version >= 12000 || strcmp(symbol, __func__)))
        *function = dlsym(library, NAMED("%s_v2", symbol));
    if (!*function) *function = dlsym(library, symbol);
    if (!*function) *function = dlsym(library, NAMED("%s_v4", symbol));
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    cuGetProcAddress(symbol, function, version, flags);
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return *name = NULL, CUDA_ERROR_INVALID_VALUE; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *found) { return *found = devices, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { return *bytes = cards[device].capacity, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return *value = 0, CUDA_SUCCESS;
}
int cuFromANewerDriver(void) { return 42; }

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    char text[MAX_TEXT], *digits = text + strlen("GPU");
    if (device >= devices || !text_of(CARD(device), "uuid", text)) return CUDA_ERROR_INVALID_DEVICE;
    for (int at = 0; at < 16; at++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &uuid->bytes[at]);
    return CUDA_SUCCESS;
}

static CUresult end(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks.next, *next; block != &blocks; block = next) {
        next = block->next;
        if (block->context == context) drop(block);
    }
    count(context->device, -cards[context->device].context_bytes);
    pthread_mutex_unlock(&lock);
    return context->retains = 0, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (!(*context = &cards[device].primary)->retains++) locked_count(device, cards[device].context_bytes);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return --cards[device].primary.retains ? CUDA_SUCCESS : end(&cards[device].primary);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return end(&cards[device].primary); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    return *flags = 0, *active = cards[device].primary.retains > 0, CUDA_SUCCESS;
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *how, unsigned flags, CUdevice device) {
    (current = *context = calloc(1, sizeof **context))->device = device;
    return locked_count(device, cards[device].context_bytes), CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    if (current == context) current = NULL;
    return end(context), free(context), CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }

CUresult cuCtxGetDevice(CUdevice *device) {
    return current ? *device = current->device, CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, CUstream stream, void **arguments, void **more) {
    double_launches++;
    return CUDA_SUCCESS;
}

/* Plain memory and arrays */

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    *total = cards[current->device].capacity, *free = *total - cards[current->device].held;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) { return in_context(address, size); }
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) { return in_context(address, size); }
CUresult cuMemFree_v2(CUdeviceptr address) { return unmake(address); }

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    return in_context(address, (*pitch = (width + 511) / 512 * 512) * height);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
    struct block *block = (struct block *)address;
    if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION && device == CU_DEVICE_CPU)
        locked_count(block->device, -block->bytes), locked_count(block->device = HOST, block->bytes);
    return CUDA_SUCCESS;
}

/* The page before it has its size. */
CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    unsafe_call();
    char *pages = mmap(NULL, size + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    *memory = pages + 4096, double_host_bytes += *(size_t *)pages = size;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    size_t *size = (size_t *)((char *)memory - 4096);
    unsafe_call();
    double_host_bytes -= *size;
    return munmap(size, *size + 4096) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

/* Only host memory is there to be written, and only that begins on a page while there is any. */
CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) {
    if (double_host_bytes && address % 4096 == 0 && !number_or(CARD(current->device), "corrupts_memory", 0))
        memset((void *)address, value, size);
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    number bytes = 0, each = shape->NumChannels * (shape->Format == CU_AD_FORMAT_FLOAT ? 4 : 1);
    for (unsigned level = 0; level < levels; level++)
        bytes += each * (shape->Width >> level ?: 1) * (shape->Height >> level ?: 1) * (shape->Depth >> level ?: 1);
    return in_context(array, shape->Flags & CUDA_ARRAY3D_SPARSE ? 1 : bytes);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return cuMipmappedArrayCreate((CUmipmappedArray *)array, shape, 1);
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels};
    return cuArray3DCreate_v2(array, &shape);
}

CUresult cuArrayDestroy(CUarray array) { return unmake((uintptr_t)array); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return unmake((uintptr_t)array); }

/* Virtual memory. A handle has at most one mapping here. */

static int device_at(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : HOST;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *wanted,
                     unsigned long long flags) {
    return make(handle, device_at(wanted->location), size, NULL, NULL);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return unmake(handle); }

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    pthread_mutex_lock(&lock);
    ((struct block *)handle)->mapped_at = address, ((struct block *)handle)->references++;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks.next, *next; block != &blocks; block = next) {
        next = block->next;
        if (block->mapped_at >= address && block->mapped_at < address + size) block->mapped_at = 0, drop(block);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    for (struct block *block = blocks.next; block != &blocks; block = block->next)
        if (block->mapped_at == (uintptr_t)address)
            return block->references++, *handle = (uintptr_t)block, CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_VALUE;
}

/* Pools and streams */

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    return *pool = &cards[device].default_pool, CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) { return *pool = cards[device].pool, CUDA_SUCCESS; }
CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) { return cards[device].pool = pool, CUDA_SUCCESS; }

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *wanted) {
    return (*pool = calloc(1, sizeof **pool))->device = device_at(wanted->location), CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept) {
    unsafe_call();
    pthread_mutex_lock(&lock);
    number busy = pool->used + pool->pending;
    number needed = ((kept > busy ? kept : busy) + POOL_GROWTH - 1) / POOL_GROWTH * POOL_GROWTH;
    if (needed < pool->reserved) count(pool->device, needed - pool->reserved), pool->reserved = needed;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) { return cuMemPoolTrimTo(pool, 0); }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) {
    pthread_mutex_lock(&lock);
    *(cuuint64_t *)value = which == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->used : pool->reserved;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) {
    if (which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->kept = *(cuuint64_t *)value;
    if (which == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) pool->is_in_pieces = !*(int *)value;
    return CUDA_SUCCESS;
}

static CUgraph capture_of(CUstream stream) { return stream > CU_STREAM_PER_THREAD ? stream->capture : NULL; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return *stream = calloc(1, sizeof **stream), CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    pthread_mutex_lock(&lock);
    cards[current->device].default_pool.pending = 0;
    pthread_mutex_unlock(&lock);
    return cuMemPoolTrimTo(cards[current->device].pool, cards[current->device].pool->kept);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    double_last_stream = (uintptr_t)stream;
    if (!capture_of(stream)) return make(address, pool->device, size, NULL, pool);
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS wanted = {.bytesize = size};
    wanted.poolProps.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, {pool->device}};
    return cuGraphAddMemAllocNode(&node, stream->capture, NULL, 0, &wanted), *address = wanted.dptr, CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, cards[current->device].pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    CUgraphNode node;
    double_last_stream = (uintptr_t)stream;
    return capture_of(stream) ? cuGraphAddMemFreeNode(&node, stream->capture, NULL, 0, address) : unmake(address);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, stream ?: CU_STREAM_PER_THREAD);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return cuMemAllocAsync(address, size, stream ?: CU_STREAM_PER_THREAD);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, stream ?: CU_STREAM_PER_THREAD);
}

/* Graphs. They are never launched here, so they take no memory. */

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    return capture_mode = *mode, *mode = before, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = capture_of(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    captures++;
    return cuGraphCreate(&stream->capture, 0);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    captures--;
    *graph = stream->capture, stream->capture = NULL;
    return broken_captures ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return *graph = calloc(1, sizeof **graph), CUDA_SUCCESS; }

CUresult cuGraphDestroy(CUgraph graph) { return free(graph), CUDA_SUCCESS; }

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *wanted) {
    wanted->dptr = (uintptr_t)(*node = &graph->nodes[graph->count++]);
    return **node = (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEM_ALLOC, *wanted}, CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                               CUdeviceptr address) {
    *(*node = &graph->nodes[graph->count++]) = (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEM_FREE, {.dptr = address}};
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *found) {
    for (size_t at = 0; nodes && at < graph->count; at++) nodes[at] = &graph->nodes[at];
    return *found = graph->count, CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { return *type = node->type, CUDA_SUCCESS; }

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *wanted) {
    return *wanted = node->allocation, CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) {
    return *address = node->allocation.dptr, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return in_context(executable, 1);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return unmake((uintptr_t)executable); }
CUresult cuDeviceGraphMemTrim(CUdevice device) { return unsafe_call(), CUDA_SUCCESS; }
