/* The real CUDA driver. This library depends on it, so the loader finds there every call that is not replaced here. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL /* It declares each version of a call under its exported name. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#define REPLACED_CALLS(X)                                                                                         \
    X(cuInit) X(cuGetProcAddress) X(cuGetProcAddress_v2) X(cuMemGetInfo_v2) X(cuDeviceTotalMem_v2)                \
    X(cuMemAlloc_v2) X(cuMemAllocPitch_v2) X(cuMemAllocManaged) X(cuMemFree_v2)                                   \
    X(cuMemAllocAsync) X(cuMemAllocAsync_ptsz) X(cuMemAllocFromPoolAsync) X(cuMemAllocFromPoolAsync_ptsz)         \
    X(cuMemFreeAsync) X(cuMemFreeAsync_ptsz) X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolTrimTo)            \
    X(cuMemCreate) X(cuMemRelease) X(cuMemRetainAllocationHandle) X(cuMemMap) X(cuMemUnmap)                       \
    X(cuArrayCreate_v2) X(cuArray3DCreate_v2) X(cuArrayDestroy) X(cuMipmappedArrayCreate)                         \
    X(cuMipmappedArrayDestroy) X(cuGraphInstantiate) X(cuGraphInstantiate_v2) X(cuGraphInstantiateWithFlags)      \
    X(cuGraphInstantiateWithParams) X(cuGraphInstantiateWithParams_ptsz) X(cuGraphExecDestroy)                    \
    X(cuCtxCreate_v2) X(cuCtxCreate_v3) X(cuCtxCreate_v4) X(cuDevicePrimaryCtxRetain)                             \
    X(cuCtxDestroy) X(cuCtxDestroy_v2) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRelease_v2)               \
    X(cuDevicePrimaryCtxReset) X(cuDevicePrimaryCtxReset_v2)

#define OTHER_CALLS(X)                                                                                            \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuDeviceGetCount) X(cuDeviceGetUuid_v2) X(cuDeviceGetAttribute)        \
    X(cuDevicePrimaryCtxGetState) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemAdvise)                               \
    X(cuStreamIsCapturing) X(cuStreamGetDevice) X(cuStreamSynchronize) X(cuThreadExchangeStreamCaptureMode)       \
    X(cuDeviceGetMemPool) X(cuDeviceSetMemPool) X(cuDeviceGetDefaultMemPool) X(cuMemPoolGetAttribute)             \
    X(cuGraphGetNodes) X(cuGraphNodeGetType) X(cuGraphMemAllocNodeGetParams) X(cuGraphMemFreeNodeGetParams)       \
    X(cuGraphChildGraphNodeGetGraph) X(cuDeviceGraphMemTrim)

#define FIELD(name) __typeof__(name) *name;
extern struct driver {
    REPLACED_CALLS(FIELD)
    OTHER_CALLS(FIELD)
} driver;

/* An older driver lacks some of the calls. */
#define REAL(name, ...) (driver.name ? driver.name(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

/* While any thread captures a graph, some calls would break the capture. Between these two, this thread's do not. */
CUstreamCaptureMode begin_own_calls(void);
void end_own_calls(CUstreamCaptureMode before);
