/* MIG in the NVML stand-in, which enforces geometry and "in use" as a driver would. Profiles are listed by
 * NVML_GPU_INSTANCE_PROFILE_* kind, and everything else by profile id. A compute instance is its MIG device. */
#include "nvml_calls.h"

#define MIG_DEVICES 7

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(CARD(device));
    READ(CARD(device), "mig_enabled");
    *current = values[0];
    *pending = number_or(CARD(device), "mig_pending", values[0]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned kind,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info) {
    ENTER(CARD(device));
    if (info->version != nvmlGpuInstanceProfileInfo_v2) return NVML_ERROR_INVALID_ARGUMENT;
    if (!number_or(CARD(device), "mig_enabled", 0)) return NVML_ERROR_NOT_SUPPORTED;
    READ(CARD(device), NAMED("profile%u", kind));
    info->id = values[0];
    info->sliceCount = values[1];
    info->instanceCount = values[2];
    info->memorySizeMB = values[3];
    return copy_text(CARD(device), NAMED("profile%u.name", kind), info->name, sizeof info->name);
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned profile,
                                                           nvmlGpuInstancePlacement_t *placements,
                                                           unsigned *count) {
    ENTER(CARD(device));
    int length = numbers_of(CARD(device), NAMED("placements%u", profile), values);
    if (length < 1) return NVML_ERROR_NOT_SUPPORTED;
    *count = length - 1;
    for (unsigned i = 0; placements && i < *count; i++)
        placements[i] = (nvmlGpuInstancePlacement_t){.start = values[i + 1], .size = values[0]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned profile, nvmlGpuInstance_t *instances,
                                       unsigned *count) {
    ENTER(CARD(device));
    int length = numbers_of(CARD(device), NAMED("instances%u", profile), values);
    if (length < 0) return NVML_ERROR_INVALID_ARGUMENT;
    for (*count = 0; (int)*count < length; ++*count) instances[*count] = HANDLE(SLOT(device), values[*count]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    ENTER(CARD(instance));
    READ(CARD(instance), NAMED("instance%d", PART(instance)));
    *info = (nvmlGpuInstanceInfo_t){.device = HANDLE(SLOT(instance), -1),
                                    .id = PART(instance),
                                    .profileId = values[0],
                                    .placement = {.start = values[1], .size = values[2]}};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(CARD(device));
    *count = MIG_DEVICES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *mig) {
    ENTER(CARD(device));
    *mig = HANDLE(SLOT(device), index);
    return numbers_of(SCOPE(*mig), "instance", values) > 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) { ANSWER(device, "instance", id); }

/* Changes */

#define FIRST_NEW_ID 20
#define LAST_ID 250
#define KINDS NVML_GPU_INSTANCE_PROFILE_COUNT

/* The profile's kind, with its figures in `values`; or -1. */
static int kind_of(void *handle, unsigned profile, number *values) {
    for (int kind = 0; kind < KINDS; kind++)
        if (numbers_of(CARD(handle), NAMED("profile%d", kind), values) > 0 && values[0] == profile) return kind;
    return -1;
}

/* A bit for each position that an instance covers. */
static number taken_positions(void *handle) {
    number profile[MAX_NUMBERS], ids[MAX_NUMBERS], place[MAX_NUMBERS], taken = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        if (numbers_of(CARD(handle), NAMED("profile%d", kind), profile) < 1) continue;
        for (int i = numbers_of(CARD(handle), NAMED("instances%llu", profile[0]), ids); i-- > 0;)
            if (numbers_of(CARD(handle), NAMED("instance%llu", ids[i]), place) > 0)
                taken |= ((1ULL << place[2]) - 1) << place[1];
    }
    return taken;
}

/* The first MIG device from `from` on that is in that GPU instance, or free if that is -1; or -1. */
static int device_in(void *handle, int instance, int from) {
    for (int index = from; index < MIG_DEVICES; index++)
        if ((int)number_or(NAMED("gpu%d.mig%d", SLOT(handle), index), "instance", -1) == instance) return index;
    return -1;
}

static int is_busy(void *handle, number instance) {
    number values[MAX_NUMBERS];
    for (int i = numbers_of(CARD(handle), "processes", values) - 2; i >= 0; i -= 2)
        if (number_or(CARD(handle), NAMED("in%llu", values[i]), -1) == instance) return 1;
    return 0;
}

static void set_listed(void *handle, number profile, number id, int listed) {
    number ids[MAX_NUMBERS];
    char text[MAX_TEXT] = "", *end = text;
    int count = numbers_of(CARD(handle), NAMED("instances%llu", profile), ids);
    for (int i = 0; i < count; i++)
        if (ids[i] != id) end += sprintf(end, "%llu ", ids[i]);
    if (listed) sprintf(end, "%llu", id);
    record_text(CARD(handle), NAMED("instances%llu", profile), text);
}

nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned mode, nvmlReturn_t *activation) {
    ENTER(CARD(device));
    READ(CARD(device), "mig_enabled");
    *activation = NVML_SUCCESS;
    if (mode != values[0]) {
        if (taken_positions(device)) return NVML_ERROR_IN_USE;
        int busy = numbers_of(CARD(device), "processes", values) > 0 || event_sets[SLOT(device)];
        *activation = busy ? NVML_ERROR_IN_USE : number_or(CARD(device), "mig_activation", NVML_SUCCESS);
    }
    record(CARD(device), "mig_pending", mode);
    if (*activation == NVML_SUCCESS) record(CARD(device), "mig_enabled", mode);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned profile,
                                                      const nvmlGpuInstancePlacement_t *placement,
                                                      nvmlGpuInstance_t *instance) {
    ENTER(CARD(device));
    if (!number_or(CARD(device), "mig_enabled", 0)) return NVML_ERROR_NOT_SUPPORTED;
    int legal = 0;
    for (int i = numbers_of(CARD(device), NAMED("placements%u", profile), values); i-- > 1;)
        legal |= values[i] == placement->start && values[0] == placement->size;
    if (!legal) return NVML_ERROR_INVALID_ARGUMENT;
    number id = number_or(CARD(device), "next_instance", FIRST_NEW_ID);
    if (id > LAST_ID || taken_positions(device) & ((1ULL << placement->size) - 1) << placement->start)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    record(CARD(device), "next_instance", id + 1);
    record_text(CARD(device), NAMED("instance%llu", id), NAMED("%u %u %u", profile, placement->start, placement->size));
    set_listed(device, profile, id, 1);
    *instance = HANDLE(SLOT(device), id);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *instance) {
    ENTER(CARD(device));
    *instance = HANDLE(SLOT(device), id);
    return numbers_of(CARD(device), NAMED("instance%u", id), values) > 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t instance) {
    ENTER(CARD(instance));
    READ(CARD(instance), NAMED("instance%d", PART(instance)));
    if (device_in(instance, PART(instance), 0) >= 0) return NVML_ERROR_IN_USE;
    set_listed(instance, values[0], PART(instance), 0);
    record_text(CARD(instance), NAMED("instance%d", PART(instance)), "");
    return NVML_SUCCESS;
}

/* A compute profile's id is its kind. Each GPU instance offers one of a single slice, and one that fills it. */

#define READ_PROFILE(instance)                                 \
    ENTER(CARD(instance));                                     \
    READ(CARD(instance), NAMED("instance%d", PART(instance))); \
    int kind = kind_of(instance, values[0], values);           \
    unsigned slices = values[1], filling = slices == 7 ? NVML_COMPUTE_INSTANCE_PROFILE_7_SLICE : slices - 1; \
    if (kind < 0 || (profile != filling && profile != NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE)) \
    return NVML_ERROR_NOT_SUPPORTED

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfoV(nvmlGpuInstance_t instance, unsigned profile,
                                                           unsigned engines,
                                                           nvmlComputeInstanceProfileInfo_v2_t *info) {
    READ_PROFILE(instance);
    if (info->version != nvmlComputeInstanceProfileInfo_v2) return NVML_ERROR_INVALID_ARGUMENT;
    info->id = profile;
    info->sliceCount = profile == filling ? slices : 1;
    info->instanceCount = slices / info->sliceCount;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t instance, unsigned profile,
                                                  nvmlComputeInstance_t *made) {
    READ_PROFILE(instance);
    int index = device_in(instance, -1, 0);
    if (index < 0 || device_in(instance, PART(instance), 0) >= 0) return NVML_ERROR_INSUFFICIENT_RESOURCES;
    char name[MAX_TEXT];
    text_of(CARD(instance), NAMED("profile%d.name", kind), name);
    *made = HANDLE(SLOT(instance), index);
    record_text(SCOPE(*made), "name", NAMED("MIG %s%s", profile == filling ? "" : "1c.", name + strlen("MIG ")));
    record_text(SCOPE(*made), "uuid", NAMED("MIG-d0000000-0000-5001-%04x-%012x", SLOT(instance), PART(instance)));
    record(SCOPE(*made), "instance", PART(instance));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t instance, unsigned profile,
                                                nvmlComputeInstance_t *parts, unsigned *count) {
    READ_PROFILE(instance);
    char name[MAX_TEXT];
    *count = 0;
    for (int index = -1; (index = device_in(instance, PART(instance), index + 1)) >= 0;) {
        nvmlComputeInstance_t part = HANDLE(SLOT(instance), index);
        text_of(SCOPE(part), "name", name);
        if (!strstr(name, "1c.") == (profile == filling)) parts[(*count)++] = part;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t part) {
    ENTER(CARD(part));
    READ(SCOPE(part), "instance");
    if (is_busy(part, values[0])) return NVML_ERROR_IN_USE;
    record_text(SCOPE(part), "instance", "");
    return NVML_SUCCESS;
}
