#include "gpu.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Declares `text`, which the caller frees, from a function's format and arguments.
#define FORMAT_INTO(text, format) \
    char *text; \
    va_list arguments; \
    va_start(arguments, format); \
    if (vasprintf(&text, format, arguments) < 0) abort(); \
    va_end(arguments)

__thread int current_context = NO_CONTEXT, current_device;
bool has_context[MAX_GPUS];
struct Capture capture;

int setting(const char *variable, int otherwise) {
    const char *value = getenv(variable);
    return value ? atoi(value) : otherwise;
}

int gpu_count(void) {
    int wanted = setting("STAND_IN_GPUS", MAX_GPUS);
    return wanted < MAX_GPUS ? wanted : MAX_GPUS;
}

int gpu_attribute(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return setting("STAND_IN_MULTIPROCESSORS", 132);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1980000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2619000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: return 1;
    default: return 0;
    }
}

void *new_handle(void) {
    static atomic_uintptr_t last = 0x1000;
    return (void *)(last += 16);
}

int initialize(void) {
    static pid_t owner;
    if (!owner) owner = getpid();
    return owner == getpid() ? 0 : refuse(CUDA_ERROR_NOT_INITIALIZED, "use after a fork");
}

int enter_context(void) {
    int error = initialize();
    if (!error) has_context[current_context = current_device] = true;
    return error;
}

int refuse(int code, const char *format, ...) {
    FORMAT_INTO(what, format);
    trace("refused %s", what);
    free(what);
    return code;
}

// Opened anew for each line, so that a child of a fork has its own file.
void trace(const char *format, ...) {
    const char *folder = getenv("STAND_IN_TRACES");
    if (!folder) return;
    FORMAT_INTO(line, format);
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (file < 0 || dprintf(file, "%s\n", line) < 0) abort();
    close(file);
    free(line);
}

bool is_captured(CUstream stream) { return capture.graph && stream == capture.stream; }

void launch(CUstream stream, const char *format, ...) {
    FORMAT_INTO(line, format);
    if (is_captured(stream)) {
        struct Graph *graph = capture.graph;
        char *earlier = graph->launches;
        if (asprintf(&graph->launches, "%s\n%s", earlier ?: "", line) < 0) abort();
        graph->node_count++;
        free(earlier);
    } else {
        trace("%s", line);
    }
    free(line);
}

void replay(const struct Graph *graph) { trace("replay%s", graph->launches ?: ""); }
