// Two taps on each axis, four columns at a time.
#include "simd.h"

namespace neat::neon {
namespace {

// Calls fetch(row, x, taps) to get (left, right) pairs of 16 bits for 4 columns of each channel.
template <int Channels, class Fetch>
void blend(const RowPair rows, const BlendColumns& columns, const FloatRow* out, Fetch fetch) {
    const int16_t* weights = columns.weights;
    const auto lower = int16_t(rows.weight << (15 - kBlendBits));
    write_floats<Channels, 1>(
        out, columns.count, 1.0f / (1 << kBlendBits), [&](ptrdiff_t x, auto& levels) {
            const int16x8_t across = vld1q_s16(weights + 2 * x),
                            below = vqrdmulhq_n_s16(across, lower);
            const int16x8_t above = vsubq_s16(across, below);
            int16x8_t taps[Channels];
            int32x4_t low[Channels], high[Channels];
            fetch(rows.top, x, taps);
            for (int c = 0; c < Channels; ++c) {
                low[c] = vmull_s16(vget_low_s16(taps[c]), vget_low_s16(above));
                high[c] = vmull_high_s16(taps[c], above);
            }
            if (lower) {
                fetch(rows.bottom, x, taps);
                for (int c = 0; c < Channels; ++c) {
                    low[c] = vmlal_s16(low[c], vget_low_s16(taps[c]), vget_low_s16(below));
                    high[c] = vmlal_high_s16(high[c], taps[c], below);
                }
            }
            for (int c = 0; c < Channels; ++c)
                levels[c][0] = vcvtq_f32_s32(vpaddq_s32(low[c], high[c]));
        });
}

}  // namespace

void blend_packed(const RowPair& rows, const BlendColumns& columns, const FloatRow* out) {
    uint8x16_t orders[3];
    for (int c = 0; c < 3; ++c)
        orders[c] = make_shuffle(
            [&](int i) { return i % 2 ? kZero : i / 4 * 8 + i / 2 % 2 * columns.step + c; });
    const int32_t* left = columns.left;
    blend<3>(rows, columns, out, [&](const uint8_t* row, ptrdiff_t x, int16x8_t* taps) {
        const auto two = [&](ptrdiff_t k) {
            return vcombine_u8(vld1_u8(row + left[k]), vld1_u8(row + left[k + 1]));
        };
        const uint8x16x2_t pixels{{two(x), two(x + 2)}};
        for (int c = 0; c < 3; ++c) taps[c] = vreinterpretq_s16_u8(vqtbl2q_u8(pixels, orders[c]));
    });
}

void blend_plane(const RowPair& rows, const BlendColumns& given, const FloatRow& out) {
    const BlendColumns columns = given;
    blend<1>(rows, columns, &out, [&](const uint8_t* row, ptrdiff_t x, int16x8_t* taps) {
        uint8x16_t pairs = vdupq_n_u8(0);
        size_t entry = size_t(x) / 8 * 2 * columns.windows + size_t(x) / 4 % 2;
        for (int w = 0; w < columns.windows; ++w, entry += 2)
            pairs = vqtbx1q_u8(pairs, vld1q_u8(row + columns.starts[entry]),
                               vld1q_u8(columns.shuffles + 16 * entry));
        *taps = columns.depth.bits > 8 ? vreinterpretq_s16_u16(read_words(pairs, columns.depth))
                                       : vreinterpretq_s16_u8(pairs);
    });
}

}  // namespace neat::neon
