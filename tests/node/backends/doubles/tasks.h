/* The processes that have a context on a pretend card: a table that both libraries map, in every process. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "scenario.h"

#define MAX_TASKS 128

enum { RUNNING, LOCKED, CHECKPOINTED };
enum { UNIFIED_MEMORY = 1, NCCL_RANK }; /* Why a task is unswappable. */

struct task {
    _Atomic int pid, state;
    int slot, mib, unswappable, checkpoints;
    number running_ns, since_ns;
    number busy; /* It has a kernel waiting, even while this machine starves it of CPU. */
    number worked_until_ns; /* When it was last locked with a kernel waiting. */
};

struct table {
    int overlaps; /* How often a process came on to a card that another was on. */
    int overcommits;
    struct task tasks[MAX_TASKS];
};

static inline number now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static inline struct table *task_table(void) {
    static struct table *table;
    if (!table) {
        char path[MAX_TEXT];
        snprintf(path, sizeof path, "%s.tasks", getenv("NVML_DOUBLE_SCENARIO"));
        int file = open(path, O_RDWR | O_CREAT, 0666);
        if (file < 0 || ftruncate(file, sizeof *table)) abort();
        table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    return table;
}

/* A process that has ended has no memory map, even before its parent has waited for it. */
static inline int is_alive(int pid) {
    char target[8];
    return pid > 0 && readlink(NAMED("/proc/%d/exe", pid), target, sizeof target) > 0;
}

static inline int is_on(const struct task *task, int slot) {
    return task->pid && task->slot == slot && task->state != CHECKPOINTED && is_alive(task->pid);
}
