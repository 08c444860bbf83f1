/* The rest of the stand-in for libcuda.so.1: contexts that launch kernels, and the calls that swap them. */
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "tasks.h"

enum { SUCCESS, OUT_OF_MEMORY = 2, NOT_INITIALIZED, ILLEGAL_STATE = 401, NOT_SUPPORTED = 801 };

static struct task *own;

static struct task *task_of(int pid) {
    for (int i = 0; i < MAX_TASKS; i++)
        if (task_table()->tasks[i].pid == pid && is_alive(pid)) return &task_table()->tasks[i];
    return NULL;
}

static void arrive(const struct task *task) {
    number memory[MAX_NUMBERS] = {0}, mib = task->mib;
    numbers_of(NAMED("gpu%d", task->slot), "memory", memory);
    for (struct task *other = task_table()->tasks; other < task_table()->tasks + MAX_TASKS; other++) {
        if (other == task || !is_on(other, task->slot)) continue;
        task_table()->overlaps++;
        mib += other->mib;
    }
    if (mib << 20 > memory[0] - memory[1]) task_table()->overcommits++;
}

/* In place of making a context and allocating in it. */
int double_begin(int slot, int mib, int unswappable, int busy) {
    for (int i = 0, none = 0; i < MAX_TASKS && !own; i++, none = 0)
        if (__atomic_compare_exchange_n((int *)&task_table()->tasks[i].pid, &none, -1, 0, 5, 5))
            own = &task_table()->tasks[i];
    if (!own) return OUT_OF_MEMORY;
    own->slot = slot, own->mib = mib, own->unswappable = unswappable, own->busy = busy, own->since_ns = now_ns();
    arrive(own);
    own->pid = getpid();
    return SUCCESS;
}

/* A kernel of a millisecond, which spins as the real driver does while it waits. */
int double_launch(void) {
    own->busy++;
    for (int state; (state = own->state) != RUNNING;) syscall(SYS_futex, &own->state, FUTEX_WAIT, state, NULL);
    for (number end = now_ns() + 1000000; now_ns() < end;) continue;
    own->busy--;
    return SUCCESS;
}

#define CHANGE(from, to)                           \
    struct task *task = task_of(pid);              \
    if (!task) return NOT_INITIALIZED;             \
    if (task->state != from) return ILLEGAL_STATE; \
    if (to == CHECKPOINTED && task->unswappable) return NOT_SUPPORTED; \
    task->state = to

/* While one NCCL rank is locked, a call about another does not return. Nor does a lock while a kernel runs. */
static int must_wait(int pid) {
    const struct task *task = task_of(pid);
    if (!task) return 0;
    for (struct task *other = task_table()->tasks; other < task_table()->tasks + MAX_TASKS; other++)
        if (task->unswappable == NCCL_RANK && other->unswappable == NCCL_RANK && other != task &&
            other->state != RUNNING && is_alive(other->pid))
            return 1;
    return number_or(NAMED("gpu%d", task->slot), "long_kernel_of", 0) == pid;
}

int cuCheckpointProcessLock(int pid, void *arguments) {
    for (int tick = 0; tick < MAX_HANG_TICKS && must_wait(pid); tick++) usleep(TICK_MICROSECONDS);
    CHANGE(RUNNING, LOCKED);
    number now = now_ns();
    task->running_ns += now - task->since_ns;
    if (task->busy) task->worked_until_ns = now;
    return SUCCESS;
}

int cuCheckpointProcessCheckpoint(int pid, void *arguments) {
    CHANGE(LOCKED, CHECKPOINTED);
    task->checkpoints++;
    return SUCCESS;
}

int cuCheckpointProcessRestore(int pid, void *arguments) {
    CHANGE(CHECKPOINTED, LOCKED);
    const char *card = NAMED("gpu%d", task->slot);
    for (int tick = 0; tick < MAX_HANG_TICKS && number_or(card, "holds_restore", 0); tick++) usleep(TICK_MICROSECONDS);
    arrive(task);
    return SUCCESS;
}

int cuCheckpointProcessUnlock(int pid, void *arguments) {
    CHANGE(LOCKED, RUNNING);
    task->since_ns = now_ns();
    syscall(SYS_futex, &task->state, FUTEX_WAKE, INT_MAX);
    return SUCCESS;
}

int cuCheckpointProcessGetState(int pid, int *state) {
    struct task *task = task_of(pid);
    if (task) *state = task->state;
    return task ? SUCCESS : NOT_INITIALIZED;
}
