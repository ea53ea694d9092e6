// What the stand-ins for CUDA's driver, runtime and libraries share: H100s that run no kernel.
//
// Their memory is the host's. They refuse what real ones would of contexts, modules, forks and
// captures, and trace each launch, timing and refusal. __init__.py lists the variables.
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <stdbool.h>

#define MAX_GPUS 8
#define CUDA_13_2 13020
#define NO_CONTEXT -1

// The GPU whose primary context this thread has, and the one that the runtime will use.
extern __thread int current_context, current_device;
extern bool has_context[MAX_GPUS];

int setting(const char *variable, int otherwise);
int gpu_count(void);
int gpu_attribute(CUdevice_attribute attribute);
// A value for a handle that is never looked into.
void *new_handle(void);

// The driver's and the runtime's error codes have the same values, so these serve both.
int initialize(void);
int enter_context(void);
int refuse(int code, const char *format, ...);

void trace(const char *format, ...);
// Traces a launch, or if the stream is being captured, keeps it for each replay.
void launch(CUstream stream, const char *format, ...);

struct Graph {
    unsigned long long id;
    size_t node_count;
    char *launches;
};

// One capture at a time, which is all that PyTorch does. A stream that joins it is not followed.
struct Capture {
    CUstream stream;
    struct Graph *graph;
};
extern struct Capture capture;

bool is_captured(CUstream stream);
void replay(const struct Graph *graph);
