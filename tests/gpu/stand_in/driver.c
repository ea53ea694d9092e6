// The driver's API, through which Triton and Inductor load and launch cubins.
#include "gpu.h"

#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct CUmod_st {
    int device;
    bool is_unloaded;
    uint64_t digest;
};

struct CUfunc_st {
    CUmodule module;
    char *name;
};

// Devices and contexts. A context's handle is its GPU's index plus one.

CUresult cuInit(unsigned flags) { return initialize(); }

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_13_2;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = gpu_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    *device = index;
    return index < gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = gpu_attribute(attribute);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    has_context[device] = true;
    *context = (CUcontext)(intptr_t)(device + 1);
    return initialize();
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = has_context[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = (CUcontext)(intptr_t)(current_context + 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current_context = (intptr_t)context - 1;
    if (context) current_device = current_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    *device = current_context;
    return current_context == NO_CONTEXT ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    *value = 1 << 20;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = "the stand-in driver refused the call; see its trace";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return cuGetErrorString(error, name); }

// Modules.

// FNV-1a of the machine code alone: the other sections name the paths of the source.
static uint64_t digest_of_code(const unsigned char *cubin) {
    const Elf64_Ehdr *header = (const void *)cubin;
    const Elf64_Shdr *sections = (const void *)(cubin + header->e_shoff);
    const char *names = (const char *)cubin + sections[header->e_shstrndx].sh_offset;
    uint64_t digest = 0xcbf29ce484222325;
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (strncmp(names + section->sh_name, ".text", strlen(".text"))) continue;
        for (size_t at = 0; at < section->sh_size; at++)
            digest = (digest ^ cubin[section->sh_offset + at]) * 0x100000001b3;
    }
    return digest;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (current_context == NO_CONTEXT)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "a module in no context");
    if (memcmp(image, ELFMAG, SELFMAG))
        return refuse(CUDA_ERROR_INVALID_IMAGE, "a module that is no cubin");
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){.device = current_context, .digest = digest_of_code(image)};
    return initialize();
}

CUresult cuModuleLoadDataEx(
    CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values
) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    int file = open(path, O_RDONLY);
    if (file < 0) return refuse(CUDA_ERROR_FILE_NOT_FOUND, "the missing file %s", path);
    size_t size = lseek(file, 0, SEEK_END);
    void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED) return refuse(CUDA_ERROR_INVALID_IMAGE, "the empty file %s", path);
    CUresult result = cuModuleLoadData(module, image);
    munmap(image, size);
    return result;
}

// It is never freed, so that a later launch can be refused.
CUresult cuModuleUnload(CUmodule module) {
    module->is_unloaded = true;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){.module = module, .name = strdup(name)};
    return CUDA_SUCCESS;
}

// Functions.

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 32; break;
    default: *value = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) { return CUDA_SUCCESS; }

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *how) {
    *count = 2;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(
    const CUlaunchConfig *how, CUfunction function, void **arguments, void **extra
) {
    if (!function) return refuse(CUDA_ERROR_INVALID_HANDLE, "a launch of no function");
    CUmodule module = function->module;
    if (module->is_unloaded)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s, which is unloaded", function->name);
    if (module->device != current_context)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "%s of another context", function->name);
    launch(
        how->hStream, "cubin %s %016lx grid %u,%u,%u block %u shared %u", function->name,
        module->digest, how->gridDimX, how->gridDimY, how->gridDimZ, how->blockDimX,
        how->sharedMemBytes
    );
    return initialize();
}

CUresult cuLaunchKernel(
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
    unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
    void **extra
) {
    CUlaunchConfig how = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream};
    return cuLaunchKernelEx(&how, function, arguments, extra);
}

// Pointers and streams. Every pointer is taken for the current GPU's.

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)value = pointer; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(int *)value = CU_MEMORYTYPE_DEVICE; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = current_device; break;
    default: return refuse(CUDA_ERROR_NOT_SUPPORTED, "pointer attribute %d", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(
    unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr pointer
) {
    CUresult result = CUDA_SUCCESS;
    for (unsigned at = 0; at < count && !result; at++)
        result = cuPointerGetAttribute(values[at], attributes[at], pointer);
    return result;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = is_captured(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}
