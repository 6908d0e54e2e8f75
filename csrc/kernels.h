// The three operations. They trust their arguments, which binding.cpp has checked, and throw only
// std::bad_alloc.
#pragma once

#include "stages.h"

namespace neat {

// With `streams`, planar output is written past the caches. The values are the same.
void resample(const Stages& stages, const Job* jobs, size_t count, const Levels& levels,
              int threads, bool streams);
bool worth_streaming(const Job* jobs, size_t count, const Levels& levels);

// The target has the source's size, and is 8-bit colour, grey or 4:2:0 YUV.
void convert(const Stages& stages, const Image& source, const Image& target);

// One axis of a copy, with its strides in bytes.
struct CopyAxis {
    ptrdiff_t length, target, source;
};
constexpr int kMaxRank = 8;

// Copies if the axes are a change between planes and pixels, or of channel order. Otherwise, and
// if the two overlap, it returns false and touches nothing.
bool copy(const Stages& stages, uint8_t* target, const uint8_t* source, int item,
          const CopyAxis* axes, int rank);

}  // namespace neat
