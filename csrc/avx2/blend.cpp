// Two taps on each axis. Both axes' weights are multiplied together first, so a sample goes from
// the source to a float through one multiply-add, and no intermediate row exists.
#include "simd.h"

namespace neat::avx2 {
namespace {

constexpr float kUnit = 1.0f / (1 << kBlendBits);

NEAT_INLINE Ints broadcast_64(const uint8_t* at) {
    long long value;
    std::memcpy(&value, at, sizeof value);
    return _mm256_set1_epi64x(value);
}

// Eight bytes from each of four offsets. Broadcasts and blends leave the shuffle units free.
NEAT_INLINE Ints gather(const uint8_t* row, int a, int b, int c, int d) {
    const Ints low = _mm256_blend_epi32(broadcast_64(row + a), broadcast_64(row + b), 0x0c);
    const Ints high = _mm256_blend_epi32(broadcast_64(row + c), broadcast_64(row + d), 0xc0);
    return _mm256_blend_epi32(low, high, 0xf0);
}

template <int Order>
NEAT_INLINE Ints select_lanes(Ints a, Ints b) {
    return _mm256_castps_si256(
        _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), Order));
}

// Calls fetch(row, x, taps) to get (left, right) pairs of 16 bits for 8 columns of each channel.
template <int Channels, bool Both, class Fetch>
NEAT_INLINE void blend(const RowPair rows, const BlendColumns& columns, const FloatRow* out,
                       Fetch fetch) {
    const Ints lower = _mm256_set1_epi16(short(rows.weight << (15 - kBlendBits)));
    const int16_t* weights = columns.weights;
    const int32_t* left = columns.left;
    write_floats<Channels>(out, columns.count, kUnit, [&](ptrdiff_t x, Floats* levels) NEAT_LAMBDA {
        const Ints across = load(weights + 2 * x), below = _mm256_mulhrs_epi16(across, lower);
        const Ints above = Both ? _mm256_sub_epi16(across, below) : across;
        Ints taps[Channels], sums[Channels];
        prefetch(rows.next_top, left[x]);
        if (Channels > 1) prefetch(rows.next_top, left[x + 4]);
        fetch(rows.top, x, taps);
        for (int c = 0; c < Channels; ++c) sums[c] = _mm256_madd_epi16(taps[c], above);
        if (Both) {
            prefetch(rows.next_bottom, left[x]);
            if (Channels > 1) prefetch(rows.next_bottom, left[x + 4]);
            fetch(rows.bottom, x, taps);
            for (int c = 0; c < Channels; ++c)
                sums[c] = _mm256_add_epi32(sums[c], _mm256_madd_epi16(taps[c], below));
        }
        for (int c = 0; c < Channels; ++c) levels[c] = _mm256_cvtepi32_ps(sums[c]);
    });
}

template <int Channels, class Fetch>
NEAT_INLINE void blend(const RowPair& rows, const BlendColumns& columns, const FloatRow* out,
                       Fetch fetch) {
    if (rows.weight) blend<Channels, true>(rows, columns, out, fetch);
    else blend<Channels, false>(rows, columns, out, fetch);
}

template <int Windows, bool Words>
void blend_windows(const RowPair& rows, const BlendColumns& columns, const FloatRow& out) {
    const int32_t* starts = columns.starts;
    const uint8_t* shuffles = columns.shuffles;
    const Depth depth = columns.depth;
    blend<1>(rows, columns, &out, [=](const uint8_t* row, ptrdiff_t x, Ints* taps) NEAT_LAMBDA {
        Ints pairs = _mm256_setzero_si256();
        for (int w = 0; w < Windows; ++w) {
            const size_t entry = size_t(x) / 4 * Windows + 2 * w;
            const Ints window = load_halves(row + starts[entry], row + starts[entry + 1]);
            pairs = _mm256_or_si256(pairs, shuffle(window, load(shuffles + 16 * entry)));
        }
        *taps = Words ? read_words(pairs, depth) : pairs;
    });
}

template <bool Words>
void blend_samples(const RowPair& rows, const BlendColumns& columns, const FloatRow& out) {
    if (columns.windows == 1) blend_windows<1, Words>(rows, columns, out);
    else if (columns.windows == 2) blend_windows<2, Words>(rows, columns, out);
    else blend_windows<4, Words>(rows, columns, out);
}

template <int Step>
void blend_pixels(const RowPair& rows, const BlendColumns& columns, const FloatRow* out) {
    // Each column's two pixels become the bytes (a0 b0 a1 b1) and (c0 0 c1 0).
    const Ints order = make_shuffle([](int i) {
        const int pixel = i / 8 * 8 + i / 2 % 2 * Step;
        return i % 8 < 4 ? pixel + i % 2 : i % 2 ? -1 : pixel + 2;
    });
    const int32_t* left = columns.left;
    blend<3>(rows, columns, out, [=](const uint8_t* row, ptrdiff_t x, Ints* taps) NEAT_LAMBDA {
        const int32_t* at = left + x;
        const Ints a = shuffle(gather(row, at[0], at[1], at[4], at[5]), order);
        const Ints b = shuffle(gather(row, at[2], at[3], at[6], at[7]), order);
        const Ints first_two = select_lanes<0x88>(a, b);
        taps[0] = _mm256_and_si256(first_two, _mm256_set1_epi16(0xff));
        taps[1] = _mm256_srli_epi16(first_two, 8);
        taps[2] = select_lanes<0xdd>(a, b);
    });
}

}  // namespace

void blend_packed(const RowPair& rows, const BlendColumns& columns, const FloatRow* out) {
    (columns.step == 3 ? blend_pixels<3> : blend_pixels<4>)(rows, columns, out);
}

void blend_plane(const RowPair& rows, const BlendColumns& columns, const FloatRow& out) {
    (columns.depth.bits > 8 ? blend_samples<true> : blend_samples<false>)(rows, columns, out);
}

}  // namespace neat::avx2
