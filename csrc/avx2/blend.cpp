// Two taps on each axis. Both axes' weights are multiplied together first, so a sample goes from
// the source to a float through one multiply-add, and no intermediate row exists.
#include "simd.h"

namespace neat::avx2 {
namespace {

constexpr float kUnit = 1.0f / (1 << kBlendBits);

// A fetch(row, x, taps) gives the (left, right) samples of 8 columns as 16-bit pairs, per channel.

// Gathers through the table's byte shuffles. `Windows` is their count, or 0 for any.
template <int Windows, bool Words>
struct FetchSamples {
    BlendColumns columns;

    NEAT_INLINE Ints window(const uint8_t* row, size_t entry) const {
        const Ints bytes =
            load_halves(row + columns.starts[entry], row + columns.starts[entry + 1]);
        return shuffle(bytes, load(columns.shuffles + 16 * entry));
    }
    NEAT_INLINE void operator()(const uint8_t* row, size_t x, Ints* taps) const {
        const int windows = Windows ? Windows : columns.windows;
        const size_t entry = x / 4 * windows;
        Ints pairs = window(row, entry);
        for (int w = 1; w < windows; ++w)
            pairs = _mm256_or_si256(pairs, window(row, entry + 2 * w));
        *taps = Words ? read_words(pairs, columns.depth) : pairs;
    }
};

// Takes columns (0 1 4 5) and (2 3 6 7), each as the bytes (a0 b0 a1 b1 c0 0 c1 0).
NEAT_INLINE void split_channels(Ints first, Ints second, Ints* taps) {
    const Floats a = _mm256_castsi256_ps(first), b = _mm256_castsi256_ps(second);
    const Ints first_two = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88));
    taps[0] = _mm256_and_si256(first_two, _mm256_set1_epi16(0xff));
    taps[1] = _mm256_srli_epi16(first_two, 8);
    taps[2] = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd));
}

// For packed pixels so near that one window serves two columns.
struct FetchNearPixels {
    FetchSamples<2, false> samples;

    NEAT_INLINE void operator()(const uint8_t* row, size_t x, Ints* taps) const {
        split_channels(samples.window(row, x / 2), samples.window(row, x / 2 + 2), taps);
    }
};

// For packed pixels at any distance. Broadcasts and blends leave the shuffle units free.
struct FetchFarPixels {
    const int32_t* left;
    Ints order;

    NEAT_INLINE Ints gather(const uint8_t* row, size_t x) const {
        const auto column = [&](int k) NEAT_LAMBDA {
            long long pixels;
            std::memcpy(&pixels, row + left[x + k], sizeof pixels);
            return _mm256_set1_epi64x(pixels);
        };
        return shuffle(_mm256_blend_epi32(_mm256_blend_epi32(column(0), column(1), 0x0c),
                                          _mm256_blend_epi32(column(4), column(5), 0xc0), 0xf0),
                       order);
    }
    NEAT_INLINE void operator()(const uint8_t* row, size_t x, Ints* taps) const {
        split_channels(gather(row, x), gather(row, x + 2), taps);
    }
};

// Blends 8 columns of a pair of rows; of the top one alone unless `Both`.
template <int Channels, bool Both, class Fetch>
NEAT_INLINE void blend(const RowPair& rows, Ints across, const Fetch& fetch, size_t x,
                       Floats* levels) {
    const Ints below =
        _mm256_mulhrs_epi16(across, _mm256_set1_epi16(short(rows.weight << (15 - kBlendBits))));
    const Ints above = Both ? _mm256_sub_epi16(across, below) : across;
    Ints taps[Channels], sums[Channels];
    fetch(rows.top, x, taps);
    for (int c = 0; c < Channels; ++c) sums[c] = _mm256_madd_epi16(taps[c], above);
    if (Both) {
        fetch(rows.bottom, x, taps);
        for (int c = 0; c < Channels; ++c)
            sums[c] = _mm256_add_epi32(sums[c], _mm256_madd_epi16(taps[c], below));
    }
    for (int c = 0; c < Channels; ++c) levels[c] = _mm256_cvtepi32_ps(sums[c]);
}

NEAT_INLINE void prefetch_pair(const uint8_t* const (&pair)[2], int offset) {
    prefetch(pair[0], offset);
    prefetch(pair[1], offset);
}

template <int Channels, class Fetch>
void blend_row(const RowPair rows, const BlendColumns columns, const FloatRow* out,
               const Fetch fetch) {
    const auto run = [&](auto both) NEAT_LAMBDA {
        write_floats<Channels>(
            out, columns.count, kUnit, [&](size_t x, Floats* levels) NEAT_LAMBDA {
                if (Channels == 1) {
                    prefetch_pair(rows.later[0], columns.left[x]);
                } else {
                    // Memory serves the halves of two later pairs, at once, faster than one whole
                    // pair.
                    prefetch_pair(rows.later[0], columns.left[x / 2 + size_t(columns.count) / 2]);
                    prefetch_pair(rows.later[1], columns.left[x / 2]);
                }
                blend<Channels, decltype(both)::value>(rows, load(columns.weights + 2 * x), fetch,
                                                       x, levels);
            });
    };
    if (rows.weight) run(std::true_type());
    else run(std::false_type());
}

// `Both` counts the kinds of plane that need their bottom row: none, luma, or luma and chroma.
template <int Windows, bool Words, int Both>
void blend_yuv_row(const RowPair* given, const BlendColumns* columns, const Encoding& encoding,
                   const FloatRow* out) {
    const RowPair rows[3] = {given[0], given[1], given[2]};
    const FetchSamples<Windows, Words> luma{columns[0]}, chroma{columns[1]};
    // The gain and bias go into the matrix, and into the limits of each channel.
    Floats matrix[3][4], low[3], high[3];
    float* data[3];
    for (int c = 0; c < 3; ++c) {
        const float *row = encoding.to_rgb[c], gain = out[c].gain, black = out[c].bias,
                    white = 255 * gain + black;
        for (int k = 0; k < 3; ++k) matrix[c][k] = _mm256_set1_ps(row[k] * gain * kUnit);
        matrix[c][3] = _mm256_set1_ps(row[3] * gain + black);
        low[c] = _mm256_set1_ps(gain < 0 ? white : black);
        high[c] = _mm256_set1_ps(gain < 0 ? black : white);
        data[c] = out[c].data;
    }
    const Floats floor = _mm256_set1_ps(float(encoding.floor) / kUnit);
    write_values<3>(data, columns->count, [&](size_t x, Floats* values) NEAT_LAMBDA {
        prefetch_pair(rows[0].later[0], luma.columns.left[x]);
        // Interleaved chroma shares its lines, and planar chroma has half as many.
        prefetch_pair(given[1 + x / 8 % 2].later[0], chroma.columns.left[x]);
        const Ints across = load(luma.columns.weights + 2 * x);
        Floats y, u, v;
        blend<1, (Both > 0)>(rows[0], across, luma, x, &y);
        blend<1, (Both > 1)>(rows[1], across, chroma, x, &u);
        blend<1, (Both > 1)>({rows[2].top, rows[2].bottom, rows[1].weight, {}}, across, chroma, x,
                             &v);
        y = _mm256_max_ps(y, floor);
        for (int c = 0; c < 3; ++c) {
            Floats sum = _mm256_fmadd_ps(y, matrix[c][0], matrix[c][3]);
            if (c != 0) sum = _mm256_fmadd_ps(u, matrix[c][1], sum);
            if (c != 2) sum = _mm256_fmadd_ps(v, matrix[c][2], sum);
            values[c] = _mm256_min_ps(_mm256_max_ps(sum, low[c]), high[c]);
        }
    });
}

template <int Windows, bool Words>
auto yuv_blender(const RowPair* rows) {
    return rows[1].weight   ? blend_yuv_row<Windows, Words, 2>
           : rows[0].weight ? blend_yuv_row<Windows, Words, 1>
                            : blend_yuv_row<Windows, Words, 0>;
}

}  // namespace

void blend_packed(const RowPair& rows, const BlendColumns& columns, const FloatRow* out) {
    if (columns.windows) return blend_row<3>(rows, columns, out, FetchNearPixels{{columns}});
    const Ints order = make_shuffle([step = columns.step](int i) NEAT_LAMBDA {
        const int pixel = i / 8 * 8 + i / 2 % 2 * step;
        return i % 8 < 4 ? pixel + i % 2 : i % 2 ? -1 : pixel + 2;
    });
    blend_row<3>(rows, columns, out, FetchFarPixels{columns.left, order});
}

void blend_plane(const RowPair& rows, const BlendColumns& columns, const FloatRow& out) {
    if (columns.windows == 1) blend_row<1>(rows, columns, &out, FetchSamples<1, false>{columns});
    else blend_row<1>(rows, columns, &out, FetchSamples<0, false>{columns});
}

void blend_yuv(const RowPair* rows, const BlendColumns* columns, const Encoding& encoding,
               const FloatRow* out) {
    const bool dense = columns[0].windows == 1 && columns[1].windows == 1;
    const auto run = encoding.bits > 8 ? yuv_blender<0, true>(rows)
                     : dense           ? yuv_blender<1, false>(rows)
                                       : yuv_blender<0, false>(rows);
    run(rows, columns, encoding, out);
}

}  // namespace neat::avx2
