// Two taps on each axis, four columns at a time.
#include "simd.h"

namespace neat::neon {
namespace {

constexpr float kUnit = 1.0f / (1 << kBlendBits);

// Blends 4 columns. fetch(row, x, taps) gives their (left, right) samples, for each channel.
template <int Channels, class Fetch>
void blend(const RowPair& rows, const BlendColumns& columns, Fetch fetch, ptrdiff_t x,
           float32x4_t (&levels)[Channels][1]) {
    const auto lower = int16_t(rows.weight << (15 - kBlendBits));
    const int16x8_t across = vld1q_s16(columns.weights + 2 * x),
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
    for (int c = 0; c < Channels; ++c) levels[c][0] = vcvtq_f32_s32(vpaddq_s32(low[c], high[c]));
}

float32x4_t blend_samples(const RowPair& rows, const BlendColumns& columns, ptrdiff_t x) {
    const auto fetch = [&](const uint8_t* row, size_t at, int16x8_t* taps) {
        uint8x16_t pairs = vdupq_n_u8(0);
        size_t entry = at / 8 * 2 * columns.windows + at / 4 % 2;
        for (int w = 0; w < columns.windows; ++w, entry += 2)
            pairs = vqtbx1q_u8(pairs, vld1q_u8(row + columns.starts[entry]),
                               vld1q_u8(columns.shuffles + 16 * entry));
        *taps = columns.depth.bits > 8 ? vreinterpretq_s16_u16(read_words(pairs, columns.depth))
                                       : vreinterpretq_s16_u8(pairs);
    };
    float32x4_t levels[1][1];
    blend(rows, columns, fetch, x, levels);
    return levels[0][0];
}

}  // namespace

void blend_packed(const RowPair& rows, const BlendColumns& columns, const FloatRow* out) {
    uint8x16_t orders[3];
    for (int c = 0; c < 3; ++c)
        orders[c] = make_shuffle(
            [&](int i) { return i % 2 ? kZero : i / 4 * 8 + i / 2 % 2 * columns.step + c; });
    const int32_t* left = columns.left;
    const auto fetch = [&](const uint8_t* row, ptrdiff_t x, int16x8_t* taps) {
        const auto two = [&](ptrdiff_t k) {
            return vcombine_u8(vld1_u8(row + left[k]), vld1_u8(row + left[k + 1]));
        };
        const uint8x16x2_t pixels{{two(x), two(x + 2)}};
        for (int c = 0; c < 3; ++c) taps[c] = vreinterpretq_s16_u8(vqtbl2q_u8(pixels, orders[c]));
    };
    write_floats<3, 1>(out, columns.count, kUnit,
                       [&](ptrdiff_t x, auto& levels) { blend(rows, columns, fetch, x, levels); });
}

void blend_plane(const RowPair& rows, const BlendColumns& columns, const FloatRow& out) {
    write_floats<1, 1>(&out, columns.count, kUnit, [&](ptrdiff_t x, auto& levels) {
        levels[0][0] = blend_samples(rows, columns, x);
    });
}

void blend_yuv(const RowPair* rows, const BlendColumns* columns, const Encoding& encoding,
               const FloatRow* out) {
    write_floats<3, 1>(out, columns->count, 1, [&](ptrdiff_t x, auto& levels) {
        float32x4_t codes[3];
        for (int p = 0; p < 3; ++p)
            codes[p] = vmulq_n_f32(blend_samples(rows[p], columns[p > 0], x), kUnit);
        codes[0] = vmaxq_f32(codes[0], vdupq_n_f32(float(encoding.floor)));
        for (int c = 0; c < 3; ++c) {
            float32x4_t sum = vdupq_n_f32(encoding.to_rgb[c][3]);
            for (int p = 0; p < 3; ++p) sum = vfmaq_n_f32(sum, codes[p], encoding.to_rgb[c][p]);
            levels[c][0] = clamp_levels(sum);
        }
    });
}

}  // namespace neat::neon
