// The reference for the stages that change a pixel format or a layout.
#include "samples.h"

namespace neat::scalar {
namespace {

int scale_chroma(int chroma, int factor) { return (chroma * factor + (1 << 14)) >> 15; }

template <int Item>
void move(const uint8_t* row, ptrdiff_t step, int count, uint8_t* out, ptrdiff_t out_step) {
    for (int x = 0; x < count; ++x) std::memcpy(out + x * out_step, row + x * step, Item);
}

}  // namespace

void move(const uint8_t* row, ptrdiff_t step, int item, int count, uint8_t* out,
          ptrdiff_t out_step) {
    (item == 1 ? move<1> : item == 2 ? move<2> : move<4>)(row, step, count, out, out_step);
}

void decode(const uint8_t* luma, const uint8_t* a, const uint8_t* b, const Decoder& decoder,
            int count, uint8_t* out) {
    const Decoder d = decoder;
    const int size = d.depth.bits > 8 ? 2 : 1, up = 16 - d.depth.bits;
    for (int x = 0; x < count; ++x, out += d.step) {
        const int at = (x >> int(d.halved)) * size;
        const unsigned code = std::max<unsigned>(read(luma + x * size, d.depth) << up, d.floor);
        const int y = int(code * d.luma >> 16) + d.offset;
        const int ca = (read(a + at, d.depth) << up) - 32768;
        const int cb = (read(b + at, d.depth) << up) - 32768;
        out[0] = to_byte((y + scale_chroma(ca, d.first_a)) >> 5);
        out[1] = to_byte((y + scale_chroma(ca, d.middle_a) + scale_chroma(cb, d.middle_b)) >> 5);
        out[2] = to_byte((y + scale_chroma(cb, d.third_b)) >> 5);
        if (d.step == 4) out[3] = 255;
    }
}

void weigh(const uint8_t* row, const Weigher& weigher, int count, uint8_t* out) {
    const int16_t* w = weigher.weights;
    for (int x = 0; x < count; ++x, row += weigher.step)
        out[x] = to_byte((row[0] * w[0] + row[1] * w[1] + row[2] * w[2] + weigher.offset) >> 15);
}

void swizzle(const uint8_t* row, const Swizzle& swizzle, int count, uint8_t* out) {
    const uint8_t opaque = 255;
    for (int c = 0; c < swizzle.target_step; ++c) {
        if (swizzle.order[c] < 0) move<1>(&opaque, 0, count, out + c, swizzle.target_step);
        else
            move<1>(row + swizzle.order[c], swizzle.source_step, count, out + c,
                    swizzle.target_step);
    }
}

void pick(const uint8_t* row, ptrdiff_t step, int item, int count, uint8_t* out) {
    if (step == item) std::memmove(out, row, size_t(count) * item);
    else move(row, step, item, count, out, item);
}

void merge(const uint8_t* const* rows, int channels, int item, int count, uint8_t* out) {
    for (int c = 0; c < channels; ++c)
        move(rows[c], item, item, count, out + c * item, channels * item);
}

}  // namespace neat::scalar
