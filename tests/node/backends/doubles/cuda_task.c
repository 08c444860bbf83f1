/* A job for the stand-in driver: `cuda_task busy|serving|unswappable|rank|late MIB`, on the first card.
 * It answers each line of its input after one kernel, and a busy one launches kernels in between. It ends with its input.
 * A late one makes its context only at its first line, and then sleeps while its kernels run. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tasks.h"

int double_begin(int slot, int mib, int unswappable, int busy), double_launch(void);

static int be_late(int mib) {
    char byte = '\n';
    if (write(1, &byte, 1) != 1 || read(0, &byte, 1) != 1 || double_begin(0, mib, 0, 1)) return 1;
    while (write(1, &byte, 1) == 1 && read(0, &byte, 1) == 1) continue;
    return 0;
}

int main(int count, char **arguments) {
    alarm(120);
    if (count != 3) return 1;
    int serving = !strcmp(arguments[1], "serving");
    if (!strcmp(arguments[1], "late")) return be_late(atoi(arguments[2]));
    int unswappable = !strcmp(arguments[1], "rank") ? NCCL_RANK : !strcmp(arguments[1], "unswappable");
    if (double_begin(0, atoi(arguments[2]), unswappable, !serving)) return 1;
    for (char byte = '\n'; write(1, &byte, 1) == 1;) {
        for (struct pollfd input = {0, POLLIN}; !serving && !poll(&input, 1, 0);) double_launch();
        if (read(0, &byte, 1) != 1) break;
        for (clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;) continue; /* It decodes the request. */
        double_launch();
    }
    return 0;
}
