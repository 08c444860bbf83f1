/* A CUDA program that is linked as any other is, and does what each line of its input says.
 *   take MIB, give: allocates, or frees the last allocation, and prints the status
 *   free: prints the free and the total MiB
 *   list: prints how many processes NVML lists, and the MiB that it says are used
 *   fork: leaves a child behind that only sleeps, and prints its id
 *   spin: allocates and frees until it is killed
 *   churn THREADS ROUNDS FORKS: each thread allocates and frees in every way, and the first forks at times
 *   race: for two seconds at most, two threads each take 768 MiB at once, and it prints how often both got it
 *   time: prints the nanoseconds of an allocation with its free, and of a launch */
#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define SPAN (64 * MIB)
#define MAX_HELD 64
#define TIMES 200000

enum way { PLAIN, MANAGED, POOLED, CREATED, MAPPED, ARRAY, GRAPH, CONTEXT, WAYS };

static CUcontext context;
static _Atomic CUdeviceptr next_address;
static _Atomic int arrivals, holders, overlaps, last_round = 50000;
static int rounds, forks;

static void must(CUresult result) {
    if (result) fprintf(stderr, "CUDA error %d\n", result), _exit(1);
}

static CUresult take(enum way way, CUdeviceptr *held, size_t size) {
    CUmemAllocationProp on_card = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUDA_ARRAY_DESCRIPTOR shape = {MIB, size / MIB, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUDA_MEM_ALLOC_NODE_PARAMS wanted = {.poolProps.location = on_card.location, .bytesize = size};
    CUmemGenericAllocationHandle handle;
    CUgraphNode node;
    CUgraph graph;
    CUresult result;
    switch (way) {
    case PLAIN: return cuMemAlloc(held, size);
    case MANAGED: return cuMemAllocManaged(held, size, CU_MEM_ATTACH_GLOBAL);
    case POOLED: return cuMemAllocAsync(held, size, 0);
    case CREATED: return cuMemCreate(held, size, &on_card, 0);
    case ARRAY: return cuArrayCreate((CUarray *)held, &shape);
    case MAPPED:
        if ((result = cuMemCreate(&handle, size, &on_card, 0))) return result;
        must(cuMemMap(*held = next_address += SPAN, size, 0, handle, 0));
        return cuMemRelease(handle);
    case GRAPH:
        must(cuGraphCreate(&graph, 0)), must(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &wanted));
        result = cuGraphInstantiate((CUgraphExec *)held, graph, 0);
        return must(cuGraphDestroy(graph)), result;
    default:
        if (!(result = cuCtxCreate((CUcontext *)held, NULL, 0, 0))) cuMemAlloc(&wanted.dptr, size);
        return must(cuCtxSetCurrent(context)), result;
    }
}

static CUresult give(enum way way, CUdeviceptr held) {
    switch (way) {
    case POOLED: return cuMemFreeAsync(held, 0) ?: cuStreamSynchronize(0);
    case CREATED: return cuMemRelease(held);
    case MAPPED: return cuMemUnmap(held, SPAN);
    case ARRAY: return cuArrayDestroy((CUarray)held);
    case GRAPH: return cuGraphExecDestroy((CUgraphExec)held);
    case CONTEXT: return cuCtxDestroy((CUcontext)held);
    default: return cuMemFree(held);
    }
}

#define NVML(name, ...) must((CUresult)((__typeof__(name) *)dlsym(library, #name))(__VA_ARGS__))

static void list(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    nvmlProcessInfo_t processes[1];
    nvmlDevice_t device;
    nvmlMemory_t memory;
    unsigned count = 1;
    NVML(nvmlInit_v2), NVML(nvmlDeviceGetHandleByIndex_v2, 0, &device), NVML(nvmlDeviceGetMemoryInfo, device, &memory);
    NVML(nvmlDeviceGetComputeRunningProcesses_v3, device, &count, processes);
    printf("%u %llu\n", count, memory.used / MIB);
}

static void *churn(void *number) {
    CUdeviceptr held[WAYS] = {0};
    unsigned seed = (unsigned)(size_t)number + getpid();
    must(cuCtxSetCurrent(context));
    for (int round = 0; round < rounds; round++) {
        enum way way = rand_r(&seed) % WAYS;
        if (held[way]) must(give(way, held[way]));
        CUresult result = take(way, &held[way], 2 * MIB * (1 + rand_r(&seed) % 32));
        if (result) held[way] = 0;
        if (result != CUDA_ERROR_OUT_OF_MEMORY) must(result);
        if (number || !forks || rand_r(&seed) % 20) continue;
        pid_t child = fork();
        if (!child) take(PLAIN, &held[0], 32 * MIB), raise(SIGKILL);
        waitpid(child, NULL, 0);
    }
    for (enum way way = 0; way < WAYS; way++)
        if (held[way]) must(give(way, held[way]));
    return NULL;
}

/* It spins, so that both threads leave within nanoseconds of each other. */
static void meet(int meeting) {
    arrivals++;
    for (unsigned spins = 1; arrivals < 2 * meeting; spins++)
        if (spins % 10000 == 0) sched_yield();
}

static void *race(void *unused) {
    CUdeviceptr held;
    must(cuCtxSetCurrent(context));
    time_t until = time(NULL) + 2;
    for (int round = 0; round < last_round; round++) {
        meet(2 * round + 1);
        if (time(NULL) >= until) last_round = round + 1;
        int has_it = !cuMemAlloc(&held, 768 * MIB);
        overlaps += has_it && holders++;
        meet(2 * round + 2);
        holders -= has_it;
        if (has_it) must(cuMemFree(held));
    }
    return NULL;
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void measure(void) {
    CUdeviceptr held;
    double began = now_ns();
    for (int round = 0; round < TIMES; round++) must(cuMemAlloc(&held, 2 * MIB)), must(cuMemFree(held));
    double between = now_ns();
    for (int round = 0; round < 10 * TIMES; round++) cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    printf("%.1f %.2f\n", (between - began) / TIMES, (now_ns() - between) / TIMES / 10);
}

int main(void) {
    char line[100];
    CUdeviceptr held[MAX_HELD];
    pthread_t threads[MAX_HELD];
    size_t count = 0, first, second;
    alarm(150);
    setvbuf(stdout, NULL, _IOLBF, 0);
    must(cuInit(0));
    CUresult started;
    while ((started = cuDevicePrimaryCtxRetain(&context, 0)) && getenv("WAITS_FOR_ROOM")) usleep(1000);
    must(started), must(cuCtxSetCurrent(context));
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "take %zu", &first) == 1) {
            CUresult result = take(PLAIN, &held[count], first * MIB);
            count += !result;
            printf("%d\n", result);
        } else if (!strcmp(line, "give\n")) {
            printf("%d\n", cuMemFree(held[--count]));
        } else if (!strcmp(line, "free\n")) {
            must(cuMemGetInfo(&first, &second));
            printf("%zu %zu\n", first / MIB, second / MIB);
        } else if (!strcmp(line, "list\n")) {
            list();
        } else if (!strcmp(line, "fork\n")) {
            if (!fork()) alarm(150), printf("%d\n", getpid()), pause();
        } else if (!strcmp(line, "spin\n")) {
            for (puts("spinning");; give(PLAIN, held[count])) must(take(PLAIN, &held[count], 2 * MIB));
        } else if (sscanf(line, "churn %zu %d %d", &first, &rounds, &forks) == 3) {
            for (size_t at = 0; at < first; at++) pthread_create(&threads[at], NULL, churn, (void *)at);
            for (size_t at = 0; at < first; at++) pthread_join(threads[at], NULL);
            puts("done");
        } else if (!strcmp(line, "race\n")) {
            pthread_create(&threads[0], NULL, race, NULL), race(NULL), pthread_join(threads[0], NULL);
            printf("%d\n", overlaps);
        } else if (!strcmp(line, "time\n")) {
            measure();
        }
    }
    return 0;
}
