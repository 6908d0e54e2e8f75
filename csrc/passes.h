// The ways to compute the rows of a job. Each streams source rows through the stages to a Writer.
#pragma once

#include "rows.h"
#include "writer.h"

namespace neat {

struct Pass {
    const Stages& stages;
    const Job& job;
    const Levels& levels;
    Writer& writer;

    // Opens columns [begin, end) of the cut, and tells the writer what they hold.
    PixelRows open(int begin, int end, int slots) const {
        const int start = job.geometry.columns.start;
        const auto want = levels.channels == 1 ? PixelRows::Want::Grey : PixelRows::Want::Color;
        PixelRows source(stages, job.source, start + begin, start + end, want, slots);
        writer.expect(source.step() == 1    ? Writer::Lanes::Grey
                      : source.blue_first() ? Writer::Lanes::Bgr
                                            : Writer::Lanes::Rgb);
        return source;
    }
};

// Neither axis changes size, and nothing is flipped.
void same_size_pass(const Pass& pass);
// Two taps on each axis, by `filter`; `blend_yuv` lets Y, U and V be resized before conversion.
void blend_pass(const Pass& pass, Filter filter, bool blend_yuv);
// OpenCV's cubic and area filters.
void float_pass(const Pass& pass);
// Pillow's antialiased filters.
void pillow_pass(const Pass& pass);

}  // namespace neat
