// Guards compute in 128 bits, so that a product of sizes cannot wrap and pass.
__extension__ typedef __int128 Int;

inline Int floor_div(Int a, Int b) {
    if (b == 0) return 0;
    if (a >= 0 && b > 0 && (a | b) >> 64 == 0) return uint64_t(a) / uint64_t(b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

inline Int floor_mod(Int a, Int b) { return a - floor_div(a, b) * b; }

// How far one dim takes an offset from a tensor's first element, in either direction.
// A dim counts at least once, since its stride is passed even if it is not stepped along.
inline Int reach(Int size, Int stride) {
    return (size > 2 ? size - 1 : 1) * (stride < 0 ? -stride : stride);
}

// The constants with which a multiply and a shift divide by `divisor`, as in `Reciprocal`.
inline Int shift_for(Int divisor) {
    return divisor > 1 ? 64 - __builtin_clzll(uint64_t(divisor - 1)) : 0;
}

inline Int multiplier_for(Int divisor) {
    return floor_div((Int(1) << (31 + shift_for(divisor))) + divisor - 1, divisor) - (Int(1) << 32);
}

struct Dim {
    Int step, count;
};

// Whether each dim steps past all that the dims with steps no longer than its own reach.
inline bool distinct(std::initializer_list<Dim> dims) {
    const auto length = [](const Dim &dim) { return dim.step < 0 ? -dim.step : dim.step; };

    for (const Dim &dim : dims) {
        Int reached = 0;
        for (const Dim &other : dims) {
            if (&other != &dim && length(other) <= length(dim)) {
                reached += length(other) * (other.count - 1);
            }
        }
        if (dim.count > 1 && length(dim) <= reached) return false;
    }

    return true;
}

// The values that an index takes over all programs, loop steps and lanes of a launch.
struct Range {
    Int low, high;
};

inline Range exactly(Int value) { return {value, value}; }

inline Range below(Int count) { return {0, count - 1}; }

inline Range spanning(Int a, Int b, Int c, Int d) {
    return {std::min(std::min(a, b), std::min(c, d)), std::max(std::max(a, b), std::max(c, d))};
}

inline Range hull(Range a, Range b) { return spanning(a.low, a.high, b.low, b.high); }

inline Range mirrored(Range a) {
    const Int most = std::max(-a.low, a.high);
    return {-most, most};
}

inline Range plus(Range a, Range b) { return {a.low + b.low, a.high + b.high}; }

inline Range minus(Range a, Range b) { return {a.low - b.high, a.high - b.low}; }

inline Range times(Range a, Range b) {
    return spanning(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high);
}

// These two cover floor and truncating division alike.
inline Range quotient(Range a, Range b) {
    if (b.low < 1 || b.high < 1) return mirrored(a);
    if (a.low >= 0 && a.high >= a.low && b.high >= b.low) {
        return {floor_div(a.low, b.high), floor_div(a.high, b.low)};
    }
    return hull(spanning(floor_div(a.low, b.low), floor_div(a.low, b.high),
                         floor_div(a.high, b.low), floor_div(a.high, b.high)),
                spanning(a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high));
}

inline Range remainder(Range a, Range b) {
    if (a.low < 0 || b.low < 1) return mirrored(b);
    if (a.low == a.high && b.low == b.high) return exactly(floor_mod(a.low, b.low));
    return {0, std::min(a.high, b.high - 1)};
}

inline Range counter(Range start, Range stop, Range step) {
    const bool counts_up = start.high < stop.high && step.low == 1 && step.high == 1;
    return counts_up ? Range{start.low, stop.high - 1} : hull(start, stop);
}

inline bool fits(Range a, Int width) {
    const Int limit = Int(1) << int(width - 1);
    return -limit <= a.low && a.high < limit;
}

// A compiled kernel, which each CUDA context loads when it first launches it.
class Module {
public:
    Module(const char *image, const char *entry, unsigned threads, unsigned shared_bytes)
        : image_(image), entry_(entry), threads_(threads), shared_bytes_(shared_bytes) {}

    // Gives CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES if the device has too little shared memory.
    CUresult launch(NineToothedStream stream, Int programs, void **parameters) {
        if (programs <= 0) return CUDA_SUCCESS;
        if (programs > INT32_MAX) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;

        CUfunction function = nullptr;
        if (const CUresult result = find(&function)) return result;
        if (function == nullptr) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
        return cuLaunchKernel(function, unsigned(programs), 1, 1, threads_, 1, 1, shared_bytes_,
                              static_cast<CUstream>(stream), parameters, nullptr);
    }

private:
    CUresult find(CUfunction *function) {
        unsigned long long context = 0;
        if (const CUresult result = cuCtxGetId(nullptr, &context)) return result;

        const std::lock_guard<std::mutex> lock(mutex_);
        const auto found = functions_.find(context);

        if (found != functions_.end()) {
            *function = found->second;
            return CUDA_SUCCESS;
        }

        CUmodule module = nullptr;
        if (const CUresult result = cuModuleLoadData(&module, image_)) return result;
        if (const CUresult result = cuModuleGetFunction(function, module, entry_)) return result;

        // More than 48 KiB has to be asked for.
        const auto attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if (shared_bytes_ > 49152 && cuFuncSetAttribute(*function, attribute, shared_bytes_)) {
            *function = nullptr;
        }

        functions_[context] = *function;
        return CUDA_SUCCESS;
    }

    const char *image_, *entry_;
    unsigned threads_, shared_bytes_;
    std::mutex mutex_;
    std::unordered_map<unsigned long long, CUfunction> functions_;
};

// Memory that a stream's next launches may use. It is freed in the stream's order too.
class Buffer {
public:
    Buffer(Int bytes, NineToothedStream stream) : stream_(static_cast<CUstream>(stream)) {
        CUmemoryPool pool = nullptr;
        if (!find_pool(&pool) || cuMemAllocFromPoolAsync(&address_, size_t(bytes), pool, stream_)) {
            address_ = 0;
        }
    }

    Buffer(const Buffer &) = delete;

    ~Buffer() {
        if (address_ != 0) cuMemFreeAsync(address_, stream_);
    }

    // Null if there is no memory, or the device has no stream-ordered allocator.
    void *data() const { return reinterpret_cast<void *>(address_); }

private:
    // The device's default pool gives its memory back whenever the host waits.
    static bool find_pool(CUmemoryPool *pool) {
        static std::mutex mutex;
        static std::unordered_map<CUdevice, CUmemoryPool> pools;
        CUdevice device = 0;
        if (cuCtxGetDevice(&device)) return false;

        const std::lock_guard<std::mutex> lock(mutex);

        if (pools.count(device) == 0) {
            CUmemPoolProps properties = {};
            properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            cuuint64_t kept_bytes = 256 << 20;

            // Making a pool is no part of a graph that is being captured.
            CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
            cuThreadExchangeStreamCaptureMode(&mode);
            const bool is_made = cuMemPoolCreate(pool, &properties) == CUDA_SUCCESS;
            if (is_made) cuMemPoolSetAttribute(*pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
            cuThreadExchangeStreamCaptureMode(&mode);

            if (!is_made) return false;
            pools[device] = *pool;
        }

        *pool = pools[device];
        return true;
    }

    CUstream stream_;
    CUdeviceptr address_ = 0;
};

// The fastest dim is first. `strides` is in bytes, and leaves that dim out.
inline CUresult encode(CUtensorMap *map, int data_type, int swizzle, void *address,
                       std::initializer_list<cuuint64_t> sizes,
                       std::initializer_list<cuuint64_t> strides,
                       std::initializer_list<cuuint32_t> box) {
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    return cuTensorMapEncodeTiled(map, CUtensorMapDataType(data_type), cuuint32_t(sizes.size()),
                                  address, sizes.begin(), strides.begin(), box.begin(), steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(swizzle),
                                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// `run` is called only for a call that `accepts` lets through.
template <typename Call>
struct Variant {
    const char *name;
    bool (*accepts)(const Call &, Int programs);
    CUresult (*run)(const Call &, NineToothedStream, Int programs);
};

template <typename Call, size_t count>
const char *choose(const Variant<Call> (&variants)[count], const Call &call, Int programs) {
    if (programs <= 0) return "empty";
    if (programs > INT32_MAX) return nullptr;

    for (const auto &variant : variants) {
        if (variant.accepts(call, programs)) return variant.name;
    }

    return nullptr;
}

template <typename Call, size_t count>
NineToothedResult dispatch(const Variant<Call> (&variants)[count], const Call &call, Int programs,
                           NineToothedStream stream) {
    if (programs <= 0) return CUDA_SUCCESS;
    if (programs > INT32_MAX) return CUDA_ERROR_INVALID_VALUE;

    CUresult result = CUDA_ERROR_INVALID_VALUE;

    for (const auto &variant : variants) {
        if (!variant.accepts(call, programs)) continue;
        result = variant.run(call, stream, programs);
        // A plainer variant may need less shared memory, or no buffer.
        if (result != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) break;
    }

    return result;
}
