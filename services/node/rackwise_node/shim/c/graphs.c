/* Graphs' allocation nodes. They take their memory at a launch, which must cost nothing, so they are charged first. */
#include <stdlib.h>

#include "charges.h"

#define MAX_DEPTH 32

struct allocation {
    CUdeviceptr address;
    int card;
    uint64_t bytes;
    struct allocation *next;
};

/* What a graph holds on each card as its nodes run in the order in which they were made. */
struct survey {
    uint64_t bytes[MAX_CARDS], peak_bytes[MAX_CARDS];
    struct allocation *live;
};

static bool note_allocation(struct survey *survey, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS wanted;
    if (REAL(cuGraphMemAllocNodeGetParams, node, &wanted)) return false;
    int card = card_of(device_at(&wanted.poolProps.location));
    if (card == NO_CARD) return true;
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation) return false;
    *allocation = (struct allocation){wanted.dptr, card, in_pages(wanted.bytesize), survey->live};
    survey->live = allocation;
    if (__builtin_add_overflow(survey->bytes[card], allocation->bytes, &survey->bytes[card])) return false;
    if (survey->bytes[card] > survey->peak_bytes[card]) survey->peak_bytes[card] = survey->bytes[card];
    return true;
}

static void note_free(struct survey *survey, CUgraphNode node) {
    CUdeviceptr address;
    struct allocation **link = &survey->live;
    if (REAL(cuGraphMemFreeNodeGetParams, node, &address)) return;
    while (*link && (*link)->address != address) link = &(*link)->next;
    struct allocation *freed = *link;
    if (!freed) return;
    survey->bytes[freed->card] -= freed->bytes;
    *link = freed->next;
    free(freed);
}

/* Says whether it could tell. A graph that the driver does not know is left to the driver's own error. */
static bool walk(struct survey *survey, CUgraph graph, int depth) {
    size_t count = 0;
    if (REAL(cuGraphGetNodes, graph, NULL, &count) || !count) return true;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    bool is_known = nodes && depth < MAX_DEPTH && !REAL(cuGraphGetNodes, graph, nodes, &count);
    for (size_t at = 0; is_known && at < count; at++) {
        CUgraphNodeType type;
        CUgraph child;
        if (REAL(cuGraphNodeGetType, nodes[at], &type)) continue;
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) is_known = note_allocation(survey, nodes[at]);
        if (type == CU_GRAPH_NODE_TYPE_MEM_FREE) note_free(survey, nodes[at]);
        if (type == CU_GRAPH_NODE_TYPE_GRAPH && !REAL(cuGraphChildGraphNodeGetGraph, nodes[at], &child))
            is_known = walk(survey, child, depth + 1);
    }
    free(nodes);
    return is_known;
}

/* Gives a block for each card on which the graph allocates. */
static bool charge_graph(CUgraph graph, struct block **blocks) {
    struct survey survey = {0};
    bool fits = walk(&survey, graph, 0);
    for (struct allocation *next; survey.live; survey.live = next) {
        next = survey.live->next;
        free(survey.live);
    }
    for (int card = 0; fits && card < MAX_CARDS; card++) {
        struct block *block = survey.peak_bytes[card] ? charge(card, ON_CARD, survey.peak_bytes[card]) : NULL;
        if (block) block->next = *blocks, *blocks = block;
        fits = block || !survey.peak_bytes[card];
    }
    return fits;
}

static CUresult keep_all(struct block *blocks, CUresult result, const CUgraphExec *executable) {
    for (struct block *next; blocks; blocks = next) {
        next = blocks->next;
        blocks->next = NULL;
        keep(blocks, result, GRAPH, executable);
    }
    return result;
}

#define INSTANTIATE(name, ...)                                                                                 \
    struct block *blocks = NULL;                                                                               \
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;                                                                \
    if (charge_graph(graph, &blocks)) result = REAL(name, executable, graph, __VA_ARGS__);                     \
    return keep_all(blocks, result, executable)

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *at_fault, char *log, size_t size) {
    INSTANTIATE(cuGraphInstantiate, at_fault, log, size);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *at_fault, char *log, size_t size) {
    INSTANTIATE(cuGraphInstantiate_v2, at_fault, log, size);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    INSTANTIATE(cuGraphInstantiateWithFlags, flags);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how) {
    INSTANTIATE(cuGraphInstantiateWithParams, how);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how) {
    INSTANTIATE(cuGraphInstantiateWithParams_ptsz, how);
}

/* The driver would keep the memory for later graphs, where nothing counts it. */
CUresult cuGraphExecDestroy(CUgraphExec executable) {
    struct block *blocks = NULL;
    for (struct block *block; (block = blocks_take(GRAPH, (uintptr_t)executable)); blocks = block) block->next = blocks;
    CUresult result = REAL(cuGraphExecDestroy, executable);
    int devices = 0;
    if (blocks && !result && !REAL(cuDeviceGetCount, &devices)) {
        CUstreamCaptureMode mode = begin_own_calls();
        for (CUdevice device = 0; device < devices; device++)
            for (struct block *block = blocks; block; block = block->next)
                if (block->card == card_of(device)) REAL(cuDeviceGraphMemTrim, device);
        end_own_calls(mode);
    }
    return refund_if_freed(blocks, result);
}
