// The part of libcuda that a dispatcher and the C launcher call. It records instead of launching.

#include <cuda.h>

#include <atomic>
#include <cstring>
#include <map>

extern "C" {

unsigned long long context = 1;
std::atomic<int> loads, launches;
int shared_limit = 1 << 30, launch_error;
long long bytes_free = 1LL << 62;
void *freeing_stream;
static std::map<CUdeviceptr, size_t> allocations;

// The test gives the size of each parameter, and reads their values back.
int parameter_count, parameter_bytes[64];
long long parameters[64];
unsigned char tensor_map[128];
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

CUresult cuCtxGetDevice(CUdevice *device) { return CUresult(*device = 0); }

CUresult cuDeviceGet(CUdevice *device, int) { return CUresult(*device = 0); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxSetCurrent(CUcontext) {
    context = 1;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char **text) {
    *text = "planted";
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }

CUresult cuMemPoolCreate(CUmemoryPool *, const CUmemPoolProps *) { return CUDA_SUCCESS; }

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return CUDA_SUCCESS; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool, CUstream) {
    if (static_cast<long long>(bytes) > bytes_free) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (allocations.size() + 1) << 52;
    bytes_free -= allocations[*address] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    bytes_free += allocations.extract(address).mapped();
    freeing_stream = stream;
    return CUDA_SUCCESS;
}

// The "map" is the address, the first two sizes, the first stride and the box, for a test to read.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType, cuuint32_t, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
    const cuuint64_t words[] = {cuuint64_t(address), sizes[0], sizes[1], strides[0], box[0], box[1]};
    std::memcpy(map, words, sizeof words);
    std::memcpy(tensor_map, words, sizeof words);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void **given, void **) {
    if (context == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (launch_error != 0) return CUresult(launch_error);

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
