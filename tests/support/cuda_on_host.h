// The names that neat_bridge/pixels/cuda/kernel.cu defines for a GPU, for a host compiler.
#include <math.h>
#include <string.h>

#define NEAT_SHARED static thread_local
#define NEAT_OUTLINED
#define NEAT_UNROLL
#define NEAT_UNROLL_SOME
#define NEAT_NO_UNROLL

#include "arguments.h"

// Each step runs to its end before the next begins, so a barrier has nothing left to do.
template <class Step>
void each_thread(Step step) {
    for (int thread = neat::cuda::kThreads - 1; thread >= 0; --thread) step(thread);
}

inline void barrier() {}

template <class T>
T read_only(const T* at) {
    return *at;
}

template <class To, class From>
To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

inline unsigned to_bits(float value) { return same_bits<unsigned>(value); }
inline float from_bits(unsigned bits) { return same_bits<float>(bits); }
inline unsigned short to_half(float value) { return same_bits<unsigned short>(_Float16(value)); }
inline float from_half(unsigned short bits) { return same_bits<_Float16>(bits); }

#include "resample.h"

namespace neat::cuda {

template <class V>
void run_grid(unsigned tiles, unsigned jobs, const char* argument, size_t size) {
    Launch<V> launch = {};
    memcpy(&launch, argument, size);
    for (unsigned job = 0; job < jobs; ++job)
        for (unsigned tile = 0; tile < tiles; ++tile) resample_tile(launch, job, tile);
}

}  // namespace neat::cuda
