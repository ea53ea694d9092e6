// The runtime's API, through which ATen uses the GPU. It is preloaded, so it hides the real one.
#include "gpu.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MEMORY_BYTES ((size_t)79 << 30)
#define PAGE_BYTES 4096

// Devices.

cudaError_t cudaDriverGetVersion(int *version) { return (int)cuDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = gpu_count();
    return initialize();
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return initialize();
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= gpu_count()) return cudaErrorInvalidDevice;
    current_device = device;
    return enter_context();
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    *value = gpu_attribute((CUdevice_attribute)attribute);
    return initialize();
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define GET(name) gpu_attribute(CU_DEVICE_ATTRIBUTE_##name)
    int host = setting("STAND_IN_HOST", 0);
    *properties = (struct cudaDeviceProp){
        .name = "NVIDIA H100 80GB HBM3",
        // These differ between cards of one model.
        .uuid = {{device, host}},
        .pciBusID = 16 * device + host,
        .totalGlobalMem = MEMORY_BYTES + ((size_t)host << 21),

        .major = GET(COMPUTE_CAPABILITY_MAJOR),
        .multiProcessorCount = GET(MULTIPROCESSOR_COUNT),
        .warpSize = GET(WARP_SIZE),
        .maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK),
        .maxThreadsDim = {GET(MAX_BLOCK_DIM_X), GET(MAX_BLOCK_DIM_Y), GET(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {GET(MAX_GRID_DIM_X), GET(MAX_GRID_DIM_Y), GET(MAX_GRID_DIM_Z)},
        .maxThreadsPerMultiProcessor = GET(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = GET(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .regsPerBlock = GET(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .l2CacheSize = GET(L2_CACHE_SIZE),
        .memoryBusWidth = GET(GLOBAL_MEMORY_BUS_WIDTH),
        .unifiedAddressing = GET(UNIFIED_ADDRESSING),
    };
#undef GET
    return initialize();
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = false;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    if (capture.graph) return refuse(cudaErrorStreamCaptureUnsupported, "a sync in a capture");
    return enter_context();
}

// Memory. A page before each block describes it, and links it to the others.

static struct Block {
    size_t size;
    struct cudaPointerAttributes attributes;
    struct Block *next;
} *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static cudaError_t allocate(void **start, size_t size, enum cudaMemoryType type) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    struct Block *block = mmap(NULL, PAGE_BYTES + size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (block == MAP_FAILED) return cudaErrorMemoryAllocation;
    *start = (char *)block + PAGE_BYTES;
    cudaError_t status = enter_context();
    pthread_mutex_lock(&blocks_lock);
    *block = (struct Block){size, {.type = type, .device = current_context}, blocks};
    blocks = block;
    pthread_mutex_unlock(&blocks_lock);
    return status;
}

cudaError_t cudaMalloc(void **start, size_t size) {
    return allocate(start, size, cudaMemoryTypeDevice);
}

cudaError_t cudaFree(void *start) {
    pthread_mutex_lock(&blocks_lock);
    for (struct Block **link = &blocks, *block; (block = *link); link = &block->next) {
        if ((char *)block + PAGE_BYTES == start) {
            *link = block->next;
            munmap(block, PAGE_BYTES + block->size);
            break;
        }
    }
    pthread_mutex_unlock(&blocks_lock);
    return enter_context();
}

cudaError_t cudaMallocHost(void **start, size_t size) {
    return allocate(start, size, cudaMemoryTypeHost);
}

cudaError_t cudaHostAlloc(void **start, size_t size, unsigned flags) {
    return cudaMallocHost(start, size);
}

cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    *device = host;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = MEMORY_BYTES;
    return enter_context();
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    memmove(to, from, size);
    return enter_context();
}

cudaError_t cudaMemcpyAsync(
    void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream
) {
    return cudaMemcpy(to, from, size, kind);
}

// Benchmarks clear the L2 cache with a large buffer, whose contents nobody reads.
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    if (size < (size_t)gpu_attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)) memset(to, value, size);
    return enter_context();
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *pointer) {
    *found = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    pthread_mutex_lock(&blocks_lock);
    for (struct Block *block = blocks; block; block = block->next) {
        size_t offset = (char *)pointer - ((char *)block + PAGE_BYTES);
        if (offset < block->size) *found = block->attributes;
    }
    pthread_mutex_unlock(&blocks_lock);
    return cudaSuccess;
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return enter_context();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    *stream = new_handle();
    return enter_context();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    *priority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return is_captured(stream) ? cudaDeviceSynchronize() : (cudaError_t)enter_context();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = new_handle();
    return enter_context();
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

// Random, so that two processes that both benchmark pick different winners. Long, so that a
// benchmark is content with few launches.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    static unsigned seed;
    if (!seed) seed = getpid();
    *milliseconds = 20 + rand_r(&seed) % 1000 / 100.0;
    trace("timing");
    return cudaSuccess;
}

// CUDA graphs. A graph is its own executable, and is never freed.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    static unsigned long long last_id;
    if (capture.graph) return refuse(cudaErrorIllegalState, "a capture in a capture");
    capture = (struct Capture){stream, calloc(1, sizeof(struct Graph))};
    capture.graph->id = ++last_id;
    return enter_context();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    if (!is_captured(stream)) return refuse(cudaErrorIllegalState, "the end of no capture");
    *graph = (cudaGraph_t)capture.graph;
    capture.graph = NULL;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return (int)cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status);
}

cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
    cudaGraph_t *graph, const cudaGraphNode_t **dependencies, const cudaGraphEdgeData **edges,
    size_t *dependency_count
) {
    if (is_captured(stream)) {
        if (id) *id = capture.graph->id;
        if (graph) *graph = (cudaGraph_t)capture.graph;
        if (dependency_count) *dependency_count = 0;
    }
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    *count = ((struct Graph *)graph)->node_count;
    return nodes ? refuse(cudaErrorNotSupported, "a list of a graph's nodes") : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long _) {
    *ready = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(
    cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags
) {
    return cudaGraphInstantiate(ready, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    replay((struct Graph *)ready);
    return enter_context();
}

cudaError_t cudaUserObjectCreate(
    cudaUserObject_t *object, void *pointer, cudaHostFn_t destroy, unsigned count, unsigned flags
) {
    *object = new_handle();
    return cudaSuccess;
}

// ATen's own kernels. nvcc's generated code calls the functions that begin with underscores.

static __thread cudaStream_t pushed_stream;

cudaError_t cudaLaunchKernel(
    const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
    cudaStream_t stream
) {
    launch(stream, "library ATen");
    return enter_context();
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *how, const void *function, void **args) {
    return cudaLaunchKernel(function, how->gridDim, how->blockDim, args, 0, how->stream);
}

cudaError_t __cudaLaunchKernel(
    void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream
) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pushed_stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *to) {
    *to = pushed_stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return cudaSuccess;
}

void **__cudaRegisterFatBinary(void *binary) { return new_handle(); }

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *found, const void *function) {
    *found = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90
    };
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *count, const void *function, int block, size_t shared, unsigned flags
) {
    *count = 2;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    int *count, const void *function, int block, size_t shared
) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(count, function, block, shared, 0);
}

// The driver, as the runtime hands it out.

static int unknown_function(void) {
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "a function of the driver that the stand-in lacks");
}

cudaError_t cudaGetDriverEntryPointByVersion(
    const char *name, void **function, unsigned version, unsigned long long flags,
    enum cudaDriverEntryPointQueryResult *status
) {
    char versioned[256];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    *function = dlsym(RTLD_DEFAULT, versioned) ?: dlsym(RTLD_DEFAULT, name) ?: unknown_function;
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
