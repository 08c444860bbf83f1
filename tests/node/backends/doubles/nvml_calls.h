/* What every call of the NVML stand-in shares: its handles, and the errors that a scenario scripts. */
#pragma once

#include <nvml.h>
#include <stdint.h>
#include <unistd.h>

#include "scenario.h"

/* A handle is the card's slot, and above it one more than the number of a MIG device or GPU instance. */
#define HANDLE(slot, part) ((void *)(uintptr_t)(((slot) + 1) | ((part) + 1) << 8))
#define SLOT(handle) ((int)((uintptr_t)(handle) & 0xff) - 1)
#define PART(handle) ((int)((uintptr_t)(handle) >> 8) - 1)
#define CARD(handle) NAMED("gpu%d", SLOT(handle))
#define SCOPE(handle) (PART(handle) < 0 ? CARD(handle) : NAMED("gpu%d.mig%d", SLOT(handle), PART(handle)))

extern _Atomic int users, event_sets[];

static inline nvmlReturn_t scripted_error(const char *scope, const char *function) {
    for (int tick = 0; tick < MAX_HANG_TICKS && number_or(scope, "hang", 0); tick++) {
        if (tick == 0) record(scope, "hung", 1);
        usleep(TICK_MICROSECONDS);
    }
    if (number_or(scope, "lost", 0)) return NVML_ERROR_GPU_IS_LOST;
    return number_or(scope, NAMED("error.%s", function), NVML_SUCCESS);
}

#define ENTER(scope)                                                                     \
    number values[MAX_NUMBERS];                                                          \
    (void)values;                                                                        \
    nvmlReturn_t error = users ? scripted_error(scope, __func__) : NVML_ERROR_UNINITIALIZED; \
    if (error) return error
#define READ(scope, key) \
    if (numbers_of(scope, key, values) < 1) return NVML_ERROR_NOT_SUPPORTED
#define ANSWER(handle, key, out) \
    ENTER(CARD(handle));         \
    READ(SCOPE(handle), key);    \
    *(out) = values[0];          \
    return NVML_SUCCESS

static inline nvmlReturn_t copy_text(const char *scope, const char *key, char *out, unsigned size) {
    char text[MAX_TEXT];
    if (!text_of(scope, key, text)) return NVML_ERROR_NOT_SUPPORTED;
    if (strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(out, text);
    return NVML_SUCCESS;
}
