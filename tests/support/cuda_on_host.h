// The names that neat_bridge/pixels/cuda/kernel.cu defines for a GPU, for a host compiler.
#include <assert.h>
#include <math.h>
#include <string.h>

#define NEAT_SHARED static thread_local
#define NEAT_OUTLINED
#define NEAT_UNROLL
#define NEAT_UNROLL_SOME
#define NEAT_NO_UNROLL

#include "arguments.h"

inline thread_local bool needs_barrier, backwards;

// Each step runs to its end before the next begins, as only a barrier would ensure on a GPU. The
// order of the threads alternates, so that one that reads another's work in the same step goes
// wrong.
template <class Step>
void each_thread(Step step) {
    constexpr int last = neat::cuda::kThreads - 1;
    assert(!needs_barrier);
    needs_barrier = true;
    for (int thread = 0; thread <= last; ++thread) step(backwards ? last - thread : thread);
}

inline void barrier() { needs_barrier = false; }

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
        for (unsigned tile = 0; tile < tiles; ++tile) {
            needs_barrier = false, backwards = !backwards;
            resample_tile(launch, job, tile);
        }
}

}  // namespace neat::cuda
