/* A CUDA program that is linked as any other is, and does what each line of its input says.
 *   take MIB, give: allocates, or frees the last allocation, and prints the status
 *   free: prints the free and the total MiB
 *   fork: leaves a child behind that only sleeps, and prints its id
 *   spin: allocates and frees until it is killed
 *   churn THREADS ROUNDS FORKS: each thread allocates and frees in every way, and the first forks at times
 *   time: prints the nanoseconds of an allocation with its free, and of a launch */
#include <cuda.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MAX_HELD 64
#define TIMES 200000

enum way { PLAIN, MANAGED, POOLED, CREATED, WAYS };

static CUcontext context;
static int rounds, forks;

static void must(CUresult result) {
    if (result) fprintf(stderr, "CUDA error %d\n", result), _exit(1);
}

static CUresult take(enum way way, CUdeviceptr *held, size_t size) {
    CUmemAllocationProp on_card = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    if (way == PLAIN) return cuMemAlloc(held, size);
    if (way == MANAGED) return cuMemAllocManaged(held, size, CU_MEM_ATTACH_GLOBAL);
    return way == POOLED ? cuMemAllocAsync(held, size, 0) : cuMemCreate(held, size, &on_card, 0);
}

static void give(enum way way, CUdeviceptr held) {
    must(way == CREATED ? cuMemRelease(held) : way == POOLED ? cuMemFreeAsync(held, 0) : cuMemFree(held));
    if (way == POOLED) must(cuStreamSynchronize(0));
}

static void *churn(void *number) {
    CUdeviceptr held[WAYS] = {0};
    unsigned seed = (unsigned)(size_t)number + getpid();
    must(cuCtxSetCurrent(context));
    for (int round = 0; round < rounds; round++) {
        enum way way = rand_r(&seed) % WAYS;
        if (held[way]) give(way, held[way]);
        CUresult result = take(way, &held[way], 2 * MIB * (1 + rand_r(&seed) % 32));
        if (result) held[way] = 0;
        if (result != CUDA_ERROR_OUT_OF_MEMORY) must(result);
        if (number || !forks || rand_r(&seed) % 20) continue;
        pid_t child = fork();
        if (!child) take(PLAIN, &held[0], 32 * MIB), raise(SIGKILL);
        waitpid(child, NULL, 0);
    }
    for (enum way way = 0; way < WAYS; way++)
        if (held[way]) give(way, held[way]);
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
    must(cuInit(0)), must(cuDevicePrimaryCtxRetain(&context, 0)), must(cuCtxSetCurrent(context));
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
        } else if (!strcmp(line, "fork\n")) {
            if (!fork()) alarm(150), printf("%d\n", getpid()), pause();
        } else if (!strcmp(line, "spin\n")) {
            for (puts("spinning");; give(PLAIN, held[count])) must(take(PLAIN, &held[count], 2 * MIB));
        } else if (sscanf(line, "churn %zu %d %d", &first, &rounds, &forks) == 3) {
            for (size_t at = 0; at < first; at++) pthread_create(&threads[at], NULL, churn, (void *)at);
            for (size_t at = 0; at < first; at++) pthread_join(threads[at], NULL);
            puts("done");
        } else if (!strcmp(line, "time\n")) {
            measure();
        }
    }
    return 0;
}
