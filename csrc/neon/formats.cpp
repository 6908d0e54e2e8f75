// Changes of pixel format and of layout.
#include "simd.h"

namespace neat::neon {
namespace {

// Eight samples, scaled to 16 bits.
template <bool Words>
uint16x8_t load_scaled(const uint8_t* row, ptrdiff_t x, Depth depth) {
    if (!Words) return vshll_n_u8(vld1_u8(row + x), 8);
    return vshlq_u16(read_words(vld1q_u8(row + 2 * x), depth),
                     vdupq_n_s16(int16_t(16 - depth.bits)));
}

template <bool Words, int Step>
void decode_row(const uint8_t* luma, const uint8_t* a, const uint8_t* b, const Decoder d, int count,
                uint8_t* out) {
    const auto chroma_terms = [&](ptrdiff_t x, int16x8_t* terms) {
        const auto centred = [&](const uint8_t* row) {
            return vreinterpretq_s16_u16(
                veorq_u16(load_scaled<Words>(row, x, d.depth), vdupq_n_u16(0x8000)));
        };
        const int16x8_t ca = centred(a), cb = centred(b);
        terms[0] = vqrdmulhq_n_s16(ca, d.first_a);
        terms[1] = vaddq_s16(vqrdmulhq_n_s16(ca, d.middle_a), vqrdmulhq_n_s16(cb, d.middle_b));
        terms[2] = vqrdmulhq_n_s16(cb, d.third_b);
    };
    write_items<16, Step>(out, count, [&](ptrdiff_t x, uint8_t* to) {
        int16x8_t y[2], terms[2][3];
        if (d.halved) {
            chroma_terms(x / 2, terms[0]);
            for (int c = 0; c < 3; ++c) {
                terms[1][c] = vzip2q_s16(terms[0][c], terms[0][c]);
                terms[0][c] = vzip1q_s16(terms[0][c], terms[0][c]);
            }
        } else {
            for (int k = 0; k < 2; ++k) chroma_terms(x + 8 * k, terms[k]);
        }
        for (int k = 0; k < 2; ++k) {
            const uint16x8_t codes =
                vmaxq_u16(load_scaled<Words>(luma, x + 8 * k, d.depth), vdupq_n_u16(d.floor));
            y[k] = vreinterpretq_s16_u16(
                vuzp2q_u16(vreinterpretq_u16_u32(vmull_n_u16(vget_low_u16(codes), d.luma)),
                           vreinterpretq_u16_u32(vmull_high_n_u16(codes, d.luma))));
            y[k] = vaddq_s16(y[k], vdupq_n_s16(d.offset));
        }
        uint8x16_t planes[Step];
        planes[Step - 1] = vdupq_n_u8(255);
        for (int c = 0; c < 3; ++c)
            planes[c] = vcombine_u8(vqshrun_n_s16(vaddq_s16(y[0], terms[0][c]), 5),
                                    vqshrun_n_s16(vaddq_s16(y[1], terms[1][c]), 5));
        store_pixels<Step>(planes, to);
    });
}

template <int Step>
void weigh_row(const uint8_t* row, const Weigher weigher, int count, uint8_t* out) {
    write_items<16, 1>(out, count, [&](ptrdiff_t x, uint8_t* to) {
        uint8x16_t planes[Step];
        load_pixels<Step>(row + x * Step, planes);
        for (int k = 0; k < 2; ++k) {
            int32x4_t low = vdupq_n_s32(weigher.offset), high = low;
            for (int c = 0; c < 3; ++c) {
                const int16x8_t words = k ? high_words(planes[c]) : low_words(planes[c]);
                low = vmlal_n_s16(low, vget_low_s16(words), weigher.weights[c]);
                high = vmlal_high_n_s16(high, words, weigher.weights[c]);
            }
            vst1_u8(to + 8 * k,
                    vqmovun_s16(vcombine_s16(vshrn_n_s32(low, 15), vshrn_n_s32(high, 15))));
        }
    });
}

// Looks up 16 bytes in a table of up to 4 vectors.
template <int Count>
uint8x16_t look_up(const uint8x16_t (&v)[Count], uint8x16_t order) {
    if constexpr (Count == 1) return vqtbl1q_u8(v[0], order);
    else if constexpr (Count == 2) return vqtbl2q_u8((uint8x16x2_t{{v[0], v[1]}}), order);
    else if constexpr (Count == 3) return vqtbl3q_u8((uint8x16x3_t{{v[0], v[1], v[2]}}), order);
    else return vqtbl4q_u8((uint8x16x4_t{{v[0], v[1], v[2], v[3]}}), order);
}

// `every` is the step in items, and is negative for a mirrored row. The loads cover whole steps, so
// the last item is left to the caller.
template <int Parts>
int pick_items(const uint8_t* row, int every, int item, int count, uint8_t* out) {
    const int first = every < 0 ? 16 * Parts - item : 0, lanes = 16 / item;
    const uint8x16_t order =
        make_shuffle([=](int i) { return first + (i & -item) * every + (i & (item - 1)); });
    ptrdiff_t x = 0;
    for (; x + lanes < count; x += lanes) {
        uint8x16_t parts[Parts];
        for (int p = 0; p < Parts; ++p)
            parts[p] = vld1q_u8(row + (x * every * item - first + 16 * p));
        vst1q_u8(out + x * item, look_up(parts, order));
    }
    return int(x);
}

template <int Channels, int Item>
int merge_items(const uint8_t* const* rows, int count, uint8_t* out) {
    uint8x16_t orders[Channels];
    for (int p = 0; p < Channels; ++p)
        orders[p] = make_shuffle([=](int i) {
            const int item = (16 * p + i) / Item;
            return item % Channels * 16 + item / Channels * Item + i % Item;
        });
    ptrdiff_t x = 0;
    for (; x + 16 / Item <= count; x += 16 / Item) {
        uint8x16_t planes[Channels];
        for (int c = 0; c < Channels; ++c) planes[c] = vld1q_u8(rows[c] + x * Item);
        for (int p = 0; p < Channels; ++p)
            vst1q_u8(out + x * Channels * Item + 16 * p, look_up(planes, orders[p]));
    }
    return int(x);
}

template <int Item>
int merge_channels(const uint8_t* const* rows, int channels, int count, uint8_t* out) {
    return channels == 2   ? merge_items<2, Item>(rows, count, out)
           : channels == 3 ? merge_items<3, Item>(rows, count, out)
           : channels == 4 ? merge_items<4, Item>(rows, count, out)
                           : 0;
}

}  // namespace

void decode(const uint8_t* luma, const uint8_t* a, const uint8_t* b, const Decoder& d, int count,
            uint8_t* out) {
    const auto run = d.depth.bits > 8 ? (d.step == 3 ? decode_row<true, 3> : decode_row<true, 4>)
                                      : (d.step == 3 ? decode_row<false, 3> : decode_row<false, 4>);
    run(luma, a, b, d, count, out);
}

void weigh(const uint8_t* row, const Weigher& weigher, int count, uint8_t* out) {
    (weigher.step == 3 ? weigh_row<3> : weigh_row<4>)(row, weigher, count, out);
}

void swizzle(const uint8_t* row, const Swizzle& swizzle, int count, uint8_t* out) {
    const int from = swizzle.source_step, to = swizzle.target_step;
    const uint8x16_t order = make_shuffle([&](int i) {
        return swizzle.order[i % to] < 0 ? kZero : i / to * from + swizzle.order[i % to];
    });
    // Pixels per vector, and pixels that must remain for a whole vector to lie inside both rows.
    const int lanes = from == 4 || to == 4 ? 4 : 5, needed = from == 1 ? 16 : 6;
    for (; count >= needed; count -= lanes, row += lanes * from, out += lanes * to)
        vst1q_u8(out, vqtbx1q_u8(vdupq_n_u8(255), vld1q_u8(row), order));
    scalar::swizzle(row, swizzle, count, out);
}

void pick(const uint8_t* row, ptrdiff_t step, int item, int count, uint8_t* out) {
    constexpr decltype(&pick_items<1>) kPickers[] = {pick_items<1>, pick_items<2>, pick_items<3>,
                                                     pick_items<4>};
    const ptrdiff_t every = step / item, parts = every < 0 ? -every : every;
    const bool suits = step % item == 0 && every != 1 && parts >= 1 && parts <= 4;
    const int done = suits ? kPickers[parts - 1](row, int(every), item, count, out) : 0;
    scalar::pick(row + done * step, step, item, count - done, out + done * item);
}

void merge(const uint8_t* const* rows, int channels, int item, int count, uint8_t* out) {
    const auto run = item == 1   ? merge_channels<1>
                     : item == 2 ? merge_channels<2>
                                 : merge_channels<4>;
    const int done = run(rows, channels, count, out);
    const uint8_t* rest[4];
    for (int c = 0; c < channels; ++c) rest[c] = rows[c] + done * item;
    scalar::merge(rest, channels, item, count - done, out + done * channels * item);
}

}  // namespace neat::neon
