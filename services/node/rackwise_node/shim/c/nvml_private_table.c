/* nvidia-smi gets its processes from a table of calls that NVIDIA does not document. These places and sizes are those
 * of drivers 535 and 550. The node tries them on each driver, and the terms say whether they held. */
#include <pthread.h>
#include <string.h>

#include "nvml_library.h"

#define MAX_SLOTS_OF_TABLE 1024
#define BY_INDEX 81
#define COMPUTE_PROCESSES 213
#define GRAPHICS_PROCESSES 214
#define MPS_PROCESSES 215
#define ENTRY_BYTES 0x1020

typedef nvmlReturn_t by_index_call(unsigned index, void *first, void *second);

static const unsigned char table_id[16] = {0xc4, 0xfe, 0x3e, 0x6c, 0xc9, 0x8f, 0x6c, 0x4e,
                                           0xa3, 0x27, 0xee, 0x69, 0x6e, 0x12, 0xf7, 0xc4};
static void *const *_Atomic real_table; /* Its first word is its size in bytes. */
static void *table[MAX_SLOTS_OF_TABLE];
static pthread_once_t once = PTHREAD_ONCE_INIT;

static nvmlReturn_t by_index(unsigned index, void *first, void *second) {
    by_index_call *real = (by_index_call *)real_table[BY_INDEX];
    return real_index(index, &index) ? CALL(real, index, first, second) : NVML_ERROR_INVALID_ARGUMENT;
}

#define LIST(name, slot)                                                                          \
    static nvmlReturn_t name(nvmlDevice_t device, unsigned *count, void *entries) {               \
        return list_own((list_call *)real_table[slot], ENTRY_BYTES, device, count, entries);      \
    }

LIST(compute_processes, COMPUTE_PROCESSES)
LIST(graphics_processes, GRAPHICS_PROCESSES)
LIST(mps_processes, MPS_PROCESSES)

static void replace(int slot, void *function) {
    if (table[slot]) table[slot] = function;
}

static void copy_table(void) {
    memcpy(table, real_table, (size_t)real_table[0]);
    replace(BY_INDEX, (void *)by_index);
    replace(COMPUTE_PROCESSES, (void *)compute_processes);
    replace(GRAPHICS_PROCESSES, (void *)graphics_processes);
    replace(MPS_PROCESSES, (void *)mps_processes);
}

nvmlReturn_t nvmlInternalGetExportTable(const void **found, const void *id) {
    nvmlReturn_t result = REAL(nvmlInternalGetExportTable, found, id);
    if (result || depth || !terms->filters_private_table || memcmp(id, table_id, sizeof table_id)) return result;
    if (*(const size_t *)*found > sizeof table) return result;
    real_table = *found;
    pthread_once(&once, copy_table);
    *found = table;
    return result;
}
