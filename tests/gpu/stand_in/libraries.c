// What cuBLAS and cuDNN have to answer. The rest of them is in idle.c.
#include "gpu.h"

#include <cudnn_graph.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MAKES_HANDLE(name) \
    int name(void **handle) { \
        *handle = new_handle(); \
        return 0; \
    }

#define GETS_DEFAULT_MODE(name) \
    int name(void *handle, int *mode) { \
        *mode = 0; \
        return 0; \
    }

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
GETS_DEFAULT_MODE(cublasGetMathMode)
GETS_DEFAULT_MODE(cublasGetPointerMode_v2)

// cublasLtMatmulHeuristicResult_t, whose header needs a C++ compiler.
struct Heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
};

int cublasLtMatmulAlgoGetHeuristic(
    void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
    int wanted, struct Heuristic *results, int *count
) {
    *results = (struct Heuristic){0};
    *count = 1;
    return 0;
}

// cuDNN has one engine for every graph, which needs no workspace.

static __thread cudaStream_t cudnn_stream;

size_t cudnnGetVersion(void) { return CUDNN_VERSION + setting("STAND_IN_CUDNN_PATCHES", 0); }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = new_handle();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    cudnn_stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
    *stream = cudnn_stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(
    cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor
) {
    *descriptor = new_handle();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(
    cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
    cudnnBackendAttributeType_t type, int64_t wanted, int64_t *count, void *values
) {
    bool is_number = type == CUDNN_TYPE_INT64;
    if (count) *count = is_number || name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
    if (is_number && values && wanted) *(int64_t *)values = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(
    cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t tensors
) {
    launch(cudnn_stream, "library cuDNN");
    return CUDNN_STATUS_SUCCESS;
}
