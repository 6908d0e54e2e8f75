#include "isa.h"

#if defined(NEAT_AVX2) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(NEAT_AVX2)
#include <cpuid.h>
#endif

#define NEAT_STAGES(isa)                                                                           \
    Stages {                                                                                       \
        #isa, isa::blend_packed, isa::blend_plane, isa::blend_yuv, isa::fixed_rows,                \
            isa::fixed_columns, isa::float_rows, isa::float_columns, isa::widen, isa::widen_words, \
            isa::mix, isa::narrow, isa::fill, isa::stream, isa::fence, isa::decode, isa::weigh,    \
            isa::swizzle, isa::pick, isa::merge,                                                   \
    }

namespace neat {
namespace {

constexpr Stages kScalar = NEAT_STAGES(scalar);

#if defined(NEAT_AVX2)

bool runs_avx2() {
    constexpr unsigned kFma = 1u << 12, kXsave = 1u << 27, kF16c = 1u << 29, kAvx2 = 1u << 5;
    constexpr unsigned kBasic = kFma | kXsave | kF16c, kSavesYmm = 6;
#if defined(_MSC_VER)
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return (basic[2] & kBasic) == kBasic && (extended[1] & kAvx2) &&
           (_xgetbv(0) & kSavesYmm) == kSavesYmm;
#else
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & kBasic) != kBasic) return false;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & kAvx2)) return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & kSavesYmm) == kSavesYmm;
#endif
}

constexpr Stages kAvx2 = NEAT_STAGES(avx2);
const Stages* const kVector = runs_avx2() ? &kAvx2 : nullptr;

#elif defined(NEAT_NEON)

constexpr Stages kNeon = NEAT_STAGES(neon);
const Stages* const kVector = &kNeon;

#else

const Stages* const kVector = nullptr;

#endif

}  // namespace

const Stages* instruction_set(int index) {
    return index == 0 ? &kScalar : index == 1 ? kVector : nullptr;
}

}  // namespace neat
