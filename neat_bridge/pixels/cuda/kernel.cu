// The CUDA kernel's entry, and all that it needs of the GPU. NVRTC compiles this once for each
// NEAT_VARIANT. tests/support/cuda_on_host.h defines the same names for a host compiler.

#define NEAT_SHARED __shared__
#define NEAT_OUTLINED __noinline__
#define NEAT_UNROLL _Pragma("unroll")
#define NEAT_UNROLL_SOME _Pragma("unroll 4")
#define NEAT_NO_UNROLL _Pragma("unroll 1")

#include "arguments.h"

// One step of a block. Steps share nothing but NEAT_SHARED memory, with a barrier between them.
template <class Step>
void each_thread(Step step) {
    step(int(threadIdx.x % neat::cuda::kThreads));
}

inline void barrier() { __syncthreads(); }

template <class T>
T read_only(const T* at) {
    return __ldg(at);
}

inline unsigned to_bits(float value) { return __float_as_uint(value); }
inline float from_bits(unsigned bits) { return __uint_as_float(bits); }

inline unsigned short to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

inline float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

#include "resample.h"

namespace neat::cuda {

extern "C" __global__ void __launch_bounds__(kThreads)
    resample(const __grid_constant__ Launch<NEAT_VARIANT> launch) {
    resample_tile(launch, blockIdx.z, blockIdx.x);
}

}  // namespace neat::cuda
