/* Stream-ordered memory. A pool is charged for what it has reserved, which is more than what is allocated from it. */
#pragma once

#include <stdbool.h>

void pools_start(void);

/* The driver shrinks a pool whenever a stream is synchronised, and tells nobody. */
void pools_recount(int card);

/* Has this process's pools give back what they can. Says whether they did. */
bool pools_trim(int card);
