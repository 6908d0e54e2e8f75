// Filters of any number of taps: Pillow's in integers, and OpenCV's in floats.
#include "simd.h"

namespace neat::avx2 {
namespace {

// Sums of pairs of samples, times the two halves of their weights.
struct FixedSum {
    Ints high = _mm256_setzero_si256(), low = high;

    NEAT_INLINE void add(Ints samples, const FixedPair& weights) {
        high = _mm256_add_epi32(high, _mm256_madd_epi16(samples, broadcast_32(weights.high)));
        low = _mm256_add_epi32(low, _mm256_madd_epi16(samples, broadcast_32(weights.low)));
#ifdef __GNUC__
        // GCC would put off every add until the last multiply, and run out of registers.
        __asm__("" : "+x"(high), "+x"(low));
#endif
    }
    NEAT_INLINE Ints total() const {
        return _mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low);
    }
};

// Rounds and saturates four sums to bytes, packed within each half. Six bits of fraction survive
// the first pack, so that one multiply rounds sixteen lanes.
NEAT_INLINE Ints round_to_bytes(const Ints (&sums)[4]) {
    const auto pack = [](Ints a, Ints b) NEAT_LAMBDA {
        const Ints words = _mm256_packs_epi32(_mm256_srai_epi32(a, kFixedBits - 6),
                                              _mm256_srai_epi32(b, kFixedBits - 6));
        return _mm256_mulhrs_epi16(words, _mm256_set1_epi16(1 << (15 - 6)));
    };
    return _mm256_packus_epi16(pack(sums[0], sums[1]), pack(sums[2], sums[3]));
}

// `Pairs` is the count where it is small enough to unroll, and otherwise 0.
template <int Pairs>
void sum_rows(const uint8_t* const* rows, const FixedPair* weights, int pairs, int bytes,
              int32_t* carry, bool resume, uint8_t* out) {
    const Ints zero = _mm256_setzero_si256();
    for (ptrdiff_t x = 0; x < bytes; x += 32) {
        FixedSum sums[4];
        for (int p = 0; p < (Pairs ? Pairs : pairs); ++p) {
            const Ints a = load(rows[2 * p] + x), b = load(rows[2 * p + 1] + x);
            const Ints first = _mm256_unpacklo_epi8(a, b), second = _mm256_unpackhi_epi8(a, b);
            sums[0].add(_mm256_unpacklo_epi8(first, zero), weights[p]);
            sums[1].add(_mm256_unpackhi_epi8(first, zero), weights[p]);
            sums[2].add(_mm256_unpacklo_epi8(second, zero), weights[p]);
            sums[3].add(_mm256_unpackhi_epi8(second, zero), weights[p]);
        }
        Ints totals[4];
        for (int k = 0; k < 4; ++k) {
            totals[k] = sums[k].total();
            if (resume) totals[k] = _mm256_add_epi32(totals[k], load(carry + x + 8 * k));
            if (!out) store(carry + x + 8 * k, totals[k]);
        }
        if (out) store(out + x, round_to_bytes(totals));
    }
}

// Turns eight rows on their side: one vector per pair of pixels and channel, with one row in each
// lane. Filtering across is then a broadcast multiply, whatever the scale.
template <int Step>
NEAT_INLINE void transpose_rows(const uint8_t* const* given, const FixedColumns& columns) {
    constexpr int kPixels = Step == 1 ? 16 : 4, kQuads = Step == 1 ? 4 : 3;
    // Each lane takes four samples of one channel, in the order 0 2 1 3.
    const Ints order = make_shuffle([](int i) {
        const int sample = i % 2 * 2 + i / 2 % 2;
        return Step == 1 ? i / 4 * 4 + sample : sample * Step + i / 4;
    });
    const uint8_t* rows[kRowGroup];
    for (int r = 0; r < kRowGroup; ++r) rows[r] = given[r];
    Ints* out = reinterpret_cast<Ints*>(columns.scratch);
    const ptrdiff_t end = ptrdiff_t(columns.end) * Step;
    for (ptrdiff_t at = ptrdiff_t(columns.begin) * Step; at < end;
         at += kPixels * Step, out += 2 * kQuads) {
        Ints quads[4];
        for (int r = 0; r < 4; ++r)
            quads[r] = shuffle(load_halves(rows[r] + at, rows[r + 4] + at), order);
        transpose(quads);
        for (int q = 0; q < kQuads; ++q) {
            store(out + (Step == 1 ? 2 * q : q),
                  _mm256_and_si256(quads[q], _mm256_set1_epi16(0xff)));
            store(out + (Step == 1 ? 2 * q + 1 : q + 3), _mm256_srli_epi16(quads[q], 8));
        }
    }
}

template <int Channels, int Pairs>
void sum_columns(const uint8_t* const* rows, const FixedColumns& columns, uint8_t* const* out,
                 ptrdiff_t pitch) {
    const Ints* samples = reinterpret_cast<const Ints*>(columns.scratch);
    const int pairs = Pairs ? Pairs : columns.pairs, count = columns.count > 16 ? 32 : 16;
    const int32_t* first = columns.first;
    const int begin = columns.begin;
    // The next rows are prefetched a line at a time, spread over the arithmetic.
    const ptrdiff_t ahead = columns.ahead + ptrdiff_t(begin) * columns.step;
    const int lines =
        columns.ahead ? ((columns.end - begin) * columns.step / 64 + 1) * kRowGroup : 0;
    const int burst = (lines + count - 1) / count;
    const FixedPair* weights = columns.weights;
    Ints totals[Channels][kBlock];
    for (int x = 0, line = 0; x < count; ++x, weights += pairs) {
        for (int k = 0; k < burst; ++k, ++line)
            prefetch(rows[unsigned(line) % kRowGroup], ahead + unsigned(line) / kRowGroup * 64);
        const Ints* from = samples + size_t(first[x] - begin) / 2 * Channels;
        FixedSum sums[Channels];
        for (int p = 0; p < pairs; ++p)
            for (int c = 0; c < Channels; ++c)
                sums[c].add(load_once(from + p * Channels + c), weights[p]);
        for (int c = 0; c < Channels; ++c) totals[c][x] = sums[c].total();
    }
    const Ints by_row = make_shuffle([](int i) { return i % 4 * 4 + i / 4; });
    for (int c = 0; c < Channels; ++c)
        for (int x = 0; x < count; x += 16) {
            Ints quads[4];
            for (int q = 0; q < 4; ++q) {
                const Ints* t = &totals[c][x + 4 * q];
                quads[q] = shuffle(round_to_bytes({t[0], t[1], t[2], t[3]}), by_row);
            }
            transpose(quads);
            for (int r = 0; r < 4; ++r)
                store_halves(out[r] + c * pitch + x, out[r + 4] + c * pitch + x, quads[r]);
        }
}

template <int Step>
void filter_columns(const uint8_t* const* rows, const FixedColumns& columns, uint8_t* const* out,
                    ptrdiff_t pitch) {
    constexpr int kChannels = Step == 1 ? 1 : 3;
    transpose_rows<Step>(rows, columns);
    switch (columns.pairs) {
    case 2:
        return sum_columns<kChannels, 2>(rows, columns, out, pitch);
    case 3:
        return sum_columns<kChannels, 3>(rows, columns, out, pitch);
    case 4:
        return sum_columns<kChannels, 4>(rows, columns, out, pitch);
    case 5:
        return sum_columns<kChannels, 5>(rows, columns, out, pitch);
    default:
        return sum_columns<kChannels, 0>(rows, columns, out, pitch);
    }
}

NEAT_INLINE Floats load_floats(const float* low, const float* high) {
    return _mm256_castsi256_ps(load_halves(low, high));
}

// Each half of a sum holds one column: its channels if packed, else four partial sums.
template <int Step>
void sum_float_columns(const float* row, const FloatColumns columns, const FloatRow* out) {
    constexpr int kChannels = Step == 1 ? 1 : 3;
    write_floats<kChannels>(out, columns.count, 1, [&](ptrdiff_t x, Floats* levels) NEAT_LAMBDA {
        Ints sums[4];
        for (int k = 0; k < 4; ++k) {
            const float *a = row + columns.first[x + k] * Step,
                        *b = row + columns.first[x + k + 4] * Step;
            const float* weights = columns.weights + (x + k) * columns.width;
            Floats sum = _mm256_setzero_ps();
            for (int tap = 0; tap < columns.width; tap += 4, a += 4 * Step, b += 4 * Step) {
                const Floats w = load_floats(weights + tap, weights + 4 * columns.width + tap);
                const auto add = [&](int at, Floats factor) NEAT_LAMBDA {
                    sum = _mm256_fmadd_ps(load_floats(a + at, b + at), factor, sum);
                };
                if (Step == 1) {
                    add(0, w);
                } else {
                    add(0, _mm256_permute_ps(w, 0x00));
                    add(Step, _mm256_permute_ps(w, 0x55));
                    add(2 * Step, _mm256_permute_ps(w, 0xaa));
                    add(3 * Step, _mm256_permute_ps(w, 0xff));
                }
            }
            sums[k] = _mm256_castps_si256(sum);
        }
        transpose(sums);
        const auto lane = [&](int k) NEAT_LAMBDA { return _mm256_castsi256_ps(sums[k]); };
        const Floats total =
            _mm256_add_ps(_mm256_add_ps(lane(0), lane(1)), _mm256_add_ps(lane(2), lane(3)));
        for (int c = 0; c < kChannels; ++c) levels[c] = clamp(Step == 1 ? total : lane(c), 0, 255);
    });
}

}  // namespace

void fixed_rows(const uint8_t* const* rows, const FixedPair* weights, int pairs, int bytes,
                int32_t* carry, bool resume, uint8_t* out) {
    const auto sum = pairs == 1 ? sum_rows<1> : pairs == 2 ? sum_rows<2> : sum_rows<0>;
    sum(rows, weights, pairs, bytes, carry, resume, out);
}

void fixed_columns(const uint8_t* const* rows, const FixedColumns& columns, uint8_t* const* out,
                   ptrdiff_t pitch) {
    const int step = columns.step;
    (step == 1   ? filter_columns<1>
     : step == 3 ? filter_columns<3>
                 : filter_columns<4>)(rows, columns, out, pitch);
}

void float_rows(const uint8_t* const* rows, const float* weights, int count, int bytes, bool resume,
                float* sums) {
    for (ptrdiff_t x = 0; x < bytes; x += 32) {
        Floats parts[4] = {};
        for (int tap = 0; tap < count; ++tap) {
            const Floats weight = _mm256_set1_ps(weights[tap]);
            for (int k = 0; k < 4; ++k)
                parts[k] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(load_bytes(rows[tap] + x + 8 * k)),
                                           weight, parts[k]);
        }
        for (int k = 0; k < 4; ++k) {
            float* at = sums + x + 8 * k;
            _mm256_storeu_ps(at, resume ? _mm256_add_ps(_mm256_loadu_ps(at), parts[k]) : parts[k]);
        }
    }
}

void float_columns(const float* row, const FloatColumns& columns, const FloatRow* out) {
    const int step = columns.step;
    (step == 1   ? sum_float_columns<1>
     : step == 3 ? sum_float_columns<3>
                 : sum_float_columns<4>)(row, columns, out);
}

}  // namespace neat::avx2
