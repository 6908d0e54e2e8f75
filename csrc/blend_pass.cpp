// Passes of at most two taps on each axis, which go from source rows to floats in one stage.
#include <algorithm>
#include <cstring>

#include "passes.h"
#include "taps.h"

namespace neat {
namespace {

// The column taps in output order, and the pixels of the cut that they read.
struct Columns {
    Columns(const Geometry& geometry, Filter filter)
        : taps(two_taps(filter, geometry.columns)),
          count(geometry.columns.count),
          begin(taps.front().left),
          end(std::min(taps.back().left + 2, geometry.columns.length)) {
        if (geometry.flip) std::reverse(taps.begin(), taps.end());
        taps.resize(round_up(count, kBlock), TwoTaps(taps.back()));
    }

    std::vector<TwoTaps> taps;
    int count, begin, end;
};

// Owns a BlendColumns, for rows that begin at the sample under pixel `columns.begin` of a cut that
// starts at `start`. A sample covers 1 << shift pixels.
class Table {
public:
    Table(const Columns& columns, int start, int shift, int step, Depth depth)
        : padded_(int(columns.taps.size())),
          left_(padded_),
          right_(padded_),
          weights_(2 * padded_) {
        const int origin = (start + columns.begin) >> shift;
        for (int x = 0; x < padded_; ++x) {
            const auto [left, weight] = columns.taps[x];
            left_[x] = (((start + left) >> shift) - origin) * step;
            right_[x] = (((start + left + (weight > 0)) >> shift) - origin) * step;
            weights_[2 * x] = int16_t((1 << kBlendBits) - weight);
            weights_[2 * x + 1] = int16_t(weight);
        }
        view = {columns.count,   step, depth,   left_.data(), right_.data(),
                weights_.data(), 0,    nullptr, nullptr};
    }

    void add_plane_shuffles() {
        const int size = view.depth.bits > 8 ? 2 : 1;
        const int shared = fits(4, size) ? 4 : fits(2, size) ? 2 : 1;
        add_shuffles(shared, [&](uint8_t* window, int x, uint8_t left, uint8_t right) {
            uint8_t* lane = window + 4 * (x % 4);
            lane[0] = left, lane[2] = right;
            if (size == 2) lane[1] = left + 1, lane[3] = right + 1;
        });
    }

    void add_pixel_shuffles() {
        if (!fits(2, 3)) return;
        add_shuffles(2, [&](uint8_t* window, int x, uint8_t left, uint8_t right) {
            uint8_t* lane = window + 8 * (x % 2);
            lane[0] = left, lane[1] = left + 1, lane[4] = left + 2;
            lane[2] = right, lane[3] = right + 1, lane[6] = right + 2;
        });
    }

    BlendColumns view;

private:
    static constexpr int kZero = 0x80;  // as a shuffle index, in every instruction set

    // Gives each `shared` columns a window, in which place(window, x, left, right) puts column x.
    template <class Place>
    void add_shuffles(int shared, Place place) {
        const size_t windows = 4 / shared, entries = size_t(padded_) / 4 * windows;
        starts_ = Buffer<int32_t>(entries);
        shuffles_ = Buffer<uint8_t>(16 * entries);
        std::memset(shuffles_.data(), kZero, 16 * entries);
        for (size_t x = 0; x < size_t(padded_); x += shared) {
            const size_t entry = (x / 8 * windows + x % 4 * windows / 4) * 2 + x / 4 % 2;
            const int start = starts_[entry] = std::min(left_[x], left_[x + shared - 1]);
            for (size_t k = x; k < x + shared; ++k)
                place(&shuffles_[16 * entry], int(k), uint8_t(left_[k] - start),
                      uint8_t(right_[k] - start));
        }
        view.windows = int(windows);
        view.starts = starts_.data();
        view.shuffles = shuffles_.data();
    }

    bool fits(int shared, int size) const {
        for (int x = 0, last = shared - 1; x < padded_; x += shared, last += shared)
            if (std::max(right_[x], right_[last]) + size - std::min(left_[x], left_[last]) > 16)
                return false;
        return true;
    }

    int padded_;
    Buffer<int32_t> left_, right_;
    Buffer<int16_t> weights_;
    Buffer<int32_t> starts_;
    Buffer<uint8_t> shuffles_;
};

template <class Rows>
RowPair row_pair(Rows& source, const std::vector<TwoTaps>& taps, size_t y, int start, int shift) {
    const auto top = [&](TwoTaps tap) { return (start + tap.left) >> shift; };
    const auto bottom = [&](TwoTaps tap) { return (start + tap.left + (tap.weight > 0)) >> shift; };
    const auto later = [&](size_t k) { return taps[std::min(y + k, taps.size() - 1)]; };
    const TwoTaps now = taps[y], a = later(1), b = later(2);
    return {source.row(top(now)),
            source.row(bottom(now)),
            top(now) == bottom(now) ? 0 : now.weight,
            {{source.origin(top(a)), source.origin(bottom(a))},
             {source.origin(top(b)), source.origin(bottom(b))}}};
}

void blend_pixels(const Pass& pass, const Columns& columns, const std::vector<TwoTaps>& rows) {
    PixelRows source = pass.open(columns.begin, columns.end, 2);
    Table table(columns, 0, 0, source.step(), {8, 0});
    if (source.step() == 1) table.add_plane_shuffles();
    else table.add_pixel_shuffles();
    for (int y = 0; y < int(rows.size()); ++y) {
        const RowPair pair = row_pair(source, rows, y, pass.job.geometry.rows.start, 0);
        const FloatRow* out = pass.writer.begin_row(y);
        if (source.step() == 1) pass.stages.blend_plane(pair, table.view, *out);
        else pass.stages.blend_packed(pair, table.view, out);
        pass.writer.end_row();
    }
}

// Chroma takes luma's taps, so the result is that of converting first, wherever nothing clips.
void blend_planes(const Pass& pass, const Columns& columns, const std::vector<TwoTaps>& rows) {
    const Image& image = pass.job.source;
    const int start = pass.job.geometry.columns.start;
    const int max_step = image.planes[1].step == image.planes[2].step ? 4 : 0;
    PlaneRows sources[3];
    for (int p = 0; p < 3; ++p) {
        const int shift = image.column_shift(p);
        sources[p] = PlaneRows(pass.stages, image, p, (start + columns.begin) >> shift,
                               ((start + columns.end - 1) >> shift) + 1, max_step, 2);
    }
    const Depth depth{image.encoding.bits, image.encoding.shift};
    Table tables[2] = {{columns, start, 0, sources[0].step(), depth},
                       {columns, start, image.column_shift(1), sources[1].step(), depth}};
    for (Table& table : tables) table.add_plane_shuffles();
    const BlendColumns views[2] = {tables[0].view, tables[1].view};
    pass.writer.expect(Writer::Lanes::Rgb);
    for (int y = 0; y < int(rows.size()); ++y) {
        const auto pair = [&](int p) {
            return row_pair(sources[p], rows, y, pass.job.geometry.rows.start, image.row_shift(p));
        };
        const RowPair pairs[3] = {pair(0), pair(1), pair(2)};
        const FloatRow* out = pass.writer.begin_row(y);
        if (image.encoding.yuv) {
            pass.stages.blend_yuv(pairs, views, image.encoding, out);
        } else {
            for (int p = 0; p < 3; ++p) pass.stages.blend_plane(pairs[p], views[p > 0], out[p]);
        }
        pass.writer.end_row();
    }
}

}  // namespace

void same_size_pass(const Pass& pass) {
    const Axis &rows = pass.job.geometry.rows, &columns = pass.job.geometry.columns;
    PixelRows source = pass.open(columns.first, columns.first + columns.count, 1);
    for (int y = 0; y < rows.count; ++y) {
        const uint8_t* row = source.row(rows.start + rows.first + y);
        pass.stages.widen(row, source.step(), columns.count, pass.writer.begin_row(y));
        pass.writer.end_row();
    }
}

void blend_pass(const Pass& pass, Filter filter, bool blend_yuv) {
    const Image& image = pass.job.source;
    const Columns columns(pass.job.geometry, filter);
    const std::vector<TwoTaps> rows = two_taps(filter, pass.job.geometry.rows);
    const bool by_plane = image.encoding.yuv
                              ? blend_yuv && pass.levels.channels == 3
                              : image.encoding.channels > 1 && image.planes[0].step == 1;
    (by_plane ? blend_planes : blend_pixels)(pass, columns, rows);
}

}  // namespace neat
