// Scales the first 64 columns of a 64x67 matrix. From this folder:
//
//     python build.py
//     nvcc -std=c++17 -I generated main.cpp generated/scale*.cpp -lcuda -o scale && ./scale

#include <cuda_runtime.h>

#include <cstdio>
#include <numeric>
#include <vector>

#include "scale.h"

int main() {
    uint64_t shape[] = {64, 64};
    int64_t padded[] = {67, 1}, dense[] = {64, 1};
    // A float32 scalar is passed as a double.
    double factor = 0.5;

    std::vector<float> values(64 * 67), results(64 * 64);
    std::iota(values.begin(), values.end(), 0.0f);

    NineToothedTensor input = {nullptr, shape, padded}, output = {nullptr, shape, dense};
    const NineToothedTensor scalar = {&factor, nullptr, nullptr};

    if (cudaMalloc(&input.data, values.size() * sizeof(float)) ||
        cudaMalloc(&output.data, results.size() * sizeof(float)) ||
        cudaMemcpy(input.data, values.data(), values.size() * sizeof(float), cudaMemcpyDefault) ||
        launch_scale(nullptr, input, scalar, output) ||
        cudaMemcpy(results.data(), output.data, results.size() * sizeof(float), cudaMemcpyDefault)) {
        std::fprintf(stderr, "A CUDA call failed.\n");
        return 1;
    }

    std::printf("%s: output[1][2] = %g\n", variant_of_scale(input, scalar, output), results[64 + 2]);
}
