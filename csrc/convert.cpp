// Changes of pixel format, a row at a time.
#include <algorithm>
#include <cmath>

#include "isa.h"
#include "kernels.h"
#include "rows.h"

namespace neat {
namespace {

// Calls make(memory) to fill row y of an 8-bit plane: in place if it is tight, else in `spare`.
template <class Make>
void write_plane(const Plane& plane, int y, int count, uint8_t* spare, Make make) {
    make(plane.step == 1 ? plane.at(y, 0) : spare);
    if (plane.step != 1) scalar::move(spare, 1, 1, count, plane.at(y, 0), plane.step);
}

// Reads any RGB or grey image, and gives weighted sums of its channels.
class Weighed {
public:
    Weighed(const Stages& stages, const Image& source, const Encoding& target)
        : stages_(stages),
          rows_(stages, source, 0, source.width, PixelRows::Want::Color, 1),
          width_(source.width),
          coloured_(rows_.step() == 1 ? size_t(width_) * 3 + kSlack : 0) {
        for (int p = 0; p < 3; ++p) {
            const float* row = target.from_rgb[p];
            const auto fixed = [](float value) { return int32_t(std::lround(value * (1 << 15))); };
            // Blue takes the rounding error, so that greys stay grey.
            const int red = fixed(row[0]), green = fixed(row[1]);
            const int blue = fixed(row[0] + row[1] + row[2]) - red - green;
            const bool swap = rows_.blue_first();
            weighers_[p] = {
                std::max(rows_.step(), 3),
                {int16_t(swap ? blue : red), int16_t(green), int16_t(swap ? red : blue)},
                fixed(row[3] + 0.5f)};
        }
    }

    void write(int plane, int y, uint8_t* out) {
        const uint8_t* row = rows_.row(y);
        if (rows_.step() == 1) {
            stages_.swizzle(row, {1, 3, {0, 0, 0}}, width_, coloured_.data());
            row = coloured_.data();
        }
        stages_.weigh(row, weighers_[plane], width_, out);
    }

private:
    const Stages& stages_;
    PixelRows rows_;
    int width_;
    Buffer<uint8_t> coloured_;
    Weigher weighers_[3];
};

// Whether three-byte pixels follow one another with no gap, so that the image can go as one row.
bool is_one_run(const Image& image) {
    return image.encoding.channels == 3 && is_packed(image) && image.planes[0].step == 3 &&
           image.planes[0].row_stride == ptrdiff_t(3) * image.width &&
           int64_t(image.width) * image.height <= kMaxSide;
}

void to_color(const Stages& stages, const Image& source, const Image& target) {
    const int channels = target.encoding.channels, width = target.width;
    const Plane* planes = target.planes;
    const bool blue_first = planes[2].data < planes[0].data;
    const Plane& lowest = planes[blue_first ? 2 : 0];
    const bool tight = is_packed(target) && lowest.step == channels &&
                       (channels == 3 || planes[3].data - lowest.data == 3);
    Buffer<uint8_t> spare(tight ? 0 : size_t(width) * channels);
    const auto each_row = [&](auto make) {
        for (int y = 0; y < target.height; ++y) {
            make(y, tight ? lowest.at(y, 0) : spare.data());
            for (int c = 0; c < channels && !tight; ++c)
                scalar::move(&spare[blue_first && c < 3 ? 2 - c : c], channels, 1, width,
                             planes[c].at(y, 0), planes[c].step);
        }
    };

    if (source.encoding.yuv) {
        YuvRows rows(stages, source, 0, width);
        return each_row([&](int y, uint8_t* out) { rows.decode(y, blue_first, channels, out); });
    }
    if (is_one_run(source) && is_one_run(target)) {
        const bool reversed = source.planes[2].data < source.planes[0].data;
        const int first = reversed == blue_first ? 0 : 2;
        const Swizzle swizzle{3, 3, {first, 1, 2 - first, -1}};
        return stages.swizzle(source.planes[reversed ? 2 : 0].data, swizzle, width * target.height,
                              lowest.data);
    }
    const bool alpha = channels == 4 && source.encoding.channels == 4;
    PixelRows rows(stages, source, 0, width,
                   alpha ? PixelRows::Want::ColorAndAlpha : PixelRows::Want::Color, 1);
    Swizzle swizzle{rows.step(), channels, {0, 0, 0, alpha ? 3 : -1}};
    for (int c = 0; c < 3 && rows.step() > 1; ++c)
        swizzle.order[c] = rows.blue_first() == blue_first ? c : 2 - c;
    each_row([&](int y, uint8_t* out) { stages.swizzle(rows.row(y), swizzle, width, out); });
}

void to_grey(const Stages& stages, const Image& source, const Image& target) {
    Buffer<uint8_t> spare(target.width);
    const auto each_row = [&](auto make) {
        for (int y = 0; y < target.height; ++y)
            write_plane(target.planes[0], y, target.width, spare.data(),
                        [&](uint8_t* out) { make(y, out); });
    };
    if (source.encoding.yuv) {
        YuvRows rows(stages, source, 0, source.width);
        each_row([&](int y, uint8_t* out) { rows.grey(y, out); });
    } else {
        Weighed rows(stages, source, target.encoding);
        each_row([&](int y, uint8_t* out) { rows.write(0, y, out); });
    }
}

// make(plane, y, out) writes the samples of luma row y; `dense` says that its chroma has one per
// pixel. Each 2x2 block takes the chroma of its top left pixel, as in OpenCV.
template <class Make>
void write_420(const Stages& stages, const Image& target, bool dense, Make make) {
    const int width = target.width, half = target.plane_width(1);
    const Plane &u = target.planes[1], &v = target.planes[2];
    const bool paired = u.step == 2 && v.step == 2 && u.row_stride == v.row_stride &&
                        uintptr_t(v.data) - uintptr_t(u.data) == 1;
    Buffer<uint8_t> spare(size_t(width) + 2 * size_t(half));
    uint8_t* chroma[2] = {&spare[width], &spare[size_t(width) + half]};
    for (int y = 0; y < target.height; ++y) {
        write_plane(target.planes[0], y, width, spare.data(),
                    [&](uint8_t* out) { make(0, y, out); });
        if (y % 2) continue;
        for (int p = 1; p < 3; ++p) {
            const auto sample = [&](uint8_t* out) {
                make(p, y, dense ? spare.data() : out);
                if (dense) stages.pick(spare.data(), 2, 1, half, out);
            };
            if (paired) sample(chroma[p - 1]);
            else write_plane(target.planes[p], y / 2, half, chroma[0], sample);
        }
        if (paired) stages.merge(chroma, 2, 1, half, u.at(y / 2, 0));
    }
}

void to_yuv(const Stages& stages, const Image& source, const Image& target) {
    if (source.encoding.yuv) {
        YuvRows rows(stages, source, 0, source.width);
        write_420(stages, target, source.encoding.column_shift == 0,
                  [&](int p, int y, uint8_t* out) {
                      const float* line = source.encoding.to_8_bits[p];
                      rows.rescale(p, y >> source.row_shift(p), line[0], line[1], out);
                  });
    } else {
        Weighed rows(stages, source, target.encoding);
        write_420(stages, target, true, [&](int p, int y, uint8_t* out) { rows.write(p, y, out); });
    }
}

}  // namespace

void convert(const Stages& stages, const Image& source, const Image& target) {
    if (target.height == 0 || target.width == 0) return;
    const Encoding& encoding = target.encoding;
    (encoding.yuv ? to_yuv : encoding.channels == 1 ? to_grey : to_color)(stages, source, target);
}

}  // namespace neat
