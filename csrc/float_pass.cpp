// OpenCV's cubic and area filters: rows are summed into floats, and then columns.
#include <algorithm>

#include "isa.h"
#include "passes.h"
#include "taps.h"

namespace neat {

// Past this many taps a float sum drifts, and the scalar stage's doubles take over.
constexpr int kMaxVectorTaps = 4096;

void float_pass(const Pass& pass) {
    const Geometry& geometry = pass.job.geometry;
    const Taps<float> rows = opencv_taps(geometry.filter, geometry.rows);
    const Taps<float> columns = opencv_taps(geometry.filter, geometry.columns);
    PixelRows source = pass.open(columns.begin, columns.end, std::min(rows.widest, kMaxRows));

    const int count = geometry.columns.count, width = round_up(columns.widest, 4);
    const int padded = width > kMaxVectorTaps ? count : round_up(count, kBlock);
    Buffer<int32_t> first(padded);
    Buffer<float> weights(size_t(padded) * width);
    for (int x = 0; x < count; ++x) {
        const auto& run = columns.runs[geometry.flip ? count - 1 - x : x];
        first[x] = run.first - columns.begin;
        std::copy_n(&columns.weights[run.at], run.count, &weights[size_t(x) * width]);
    }
    const FloatColumns table{count, source.step(), width, first.data(), weights.data()};
    const auto sum_columns =
        width > kMaxVectorTaps ? scalar::float_columns : pass.stages.float_columns;

    const int bytes = (columns.end - columns.begin) * source.step();
    Buffer<float> sums(size_t(bytes) + size_t(width) * source.step() + kSlack);
    for (int y = 0; y < geometry.rows.count; ++y) {
        const auto& run = rows.runs[y];
        for (int done = 0; done < run.count; done += kMaxRows) {
            const int taps = std::min(run.count - done, kMaxRows);
            const uint8_t* inputs[kMaxRows];
            for (int k = 0; k < taps; ++k)
                inputs[k] = source.row(geometry.rows.start + run.first + done + k);
            pass.stages.float_rows(inputs, &rows.weights[run.at + done], taps, bytes, done > 0,
                                   sums.data());
        }
        sum_columns(sums.data(), table, pass.writer.begin_row(y));
        pass.writer.end_row();
    }
}

}  // namespace neat
