// The part of libcuda that a dispatcher calls. It records instead of launching.

#include <cuda.h>

#include <atomic>
#include <cstring>

extern "C" {

unsigned long long context = 1;
std::atomic<int> loads, launches;
int shared_limit = 1 << 30;

// The test gives the size of each parameter, and reads their values back.
int parameter_count, parameter_bytes[64];
long long parameters[64];
unsigned programs;
void *last_stream;
const void *last_image;

CUresult cuCtxGetId(CUcontext, unsigned long long *id) {
    *id = context;
    return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ++loads;
    *module = static_cast<CUmodule>(const_cast<void *>(image));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *) {
    *function = reinterpret_cast<CUfunction>(module);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int bytes) {
    return bytes <= shared_limit ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void **given, void **) {
    ++launches;
    programs = x;
    last_stream = stream;
    last_image = function;

    for (int i = 0; i < parameter_count; ++i) {
        parameters[i] = 0;
        std::memcpy(&parameters[i], given[i], parameter_bytes[i]);
    }

    return CUDA_SUCCESS;
}
}
