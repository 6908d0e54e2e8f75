// Which source samples each output sample reads, and with what weights, by each library's rule.
// Positions count from the start of the axis's cut.
#pragma once

#include <vector>

#include "image.h"

namespace neat {

// For nearest filters, OpenCV's linear filter, and its area filter when either axis grows.
std::vector<TwoTaps> two_taps(Filter filter, const Axis& axis);

// A run of weights for each output sample.
template <class Weight>
struct Taps {
    struct Run {
        int first, count;
        size_t at;  // into `weights`
    };
    std::vector<Run> runs;
    std::vector<Weight> weights;
    int begin = kMaxSide, end = 0;  // the samples that any run reads
    int widest = 0;
};

// For OpenCV's cubic filter, and its area filter when neither axis grows.
Taps<float> opencv_taps(Filter filter, const Axis& axis);

// For Pillow's antialiased filters: its own integers, of kFixedBits.
Taps<int32_t> pillow_taps(Filter filter, const Axis& axis);

}  // namespace neat
