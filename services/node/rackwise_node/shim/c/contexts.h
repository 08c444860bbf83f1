/* A context is charged when it is made, and its end frees all that was allocated in it. */
#pragma once

void contexts_start(void);
