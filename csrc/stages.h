// The row stages: all that an instruction set implements. scalar/ defines what each one computes.
//
// This header holds plain data only. Files built with wider instruction sets include it, and the
// linker could hand their copy of an inline function to a CPU that cannot run it.
#pragma once

#include "image.h"

namespace neat {

// Bytes after the end of a source row that a stage may read, unless it says "exact bounds".
constexpr int kSlack = 64;
// Column tables are padded to a multiple of this, by repeating their last column.
constexpr int kBlock = 32;
// How many bits of one of Pillow's weights its low half holds.
constexpr int kLowBits = 11;
// Rows that `fixed_columns` filters at once, and the most that one call may sum.
constexpr int kRowGroup = 8;
constexpr int kMaxRows = 16;
// Bytes of a `fill` pattern: a whole number of vectors, and of pixels of every output type.
constexpr int kPattern = 96;

// Where a stage puts `level * gain + bias`. It writes exactly as many floats as it computes.
struct FloatRow {
    float* data;
    float gain, bias;
};

// How to read one sample: min(stored >> shift, 2^bits - 1). Over 8 bits, it takes two bytes.
struct Depth {
    int bits, shift;
};

struct RowPair {
    const uint8_t *top, *bottom;
    int weight;  // the bottom row's, below 1 << kBlendBits
    // Only prefetched, since the hardware does not foresee skipped rows: the pairs of the next two
    // output rows.
    const uint8_t* later[2][2];
};

// Two taps per column.
struct BlendColumns {
    int count;
    int step;  // bytes per source pixel
    Depth depth;
    const int32_t *left, *right;  // byte offsets; in packed rows, left + step serves as right
    const int16_t* weights;       // left and right in turn
    // The same taps as byte shuffles of 16-byte windows, in the order (eight columns, window, group
    // of four). In a plane, a group takes 1, 2 or 4 windows, and a column becomes a 16-bit pair.
    // In packed rows it takes 2, or the count is 0, and a column becomes (a0 b0 a1 b1 c0 0 c1 0).
    int windows;
    const int32_t* starts;
    const uint8_t* shuffles;
};

// Two adjacent weights of Pillow's, split so that 16-bit multiplies give its exact sums.
struct FixedPair {
    int16_t high[2], low[2];
};

// Up to kBlock columns of 2 * pairs taps each.
struct FixedColumns {
    int count, step, pairs;
    int begin, end;        // the source pixels that they read
    const int32_t* first;  // even, as `begin` is
    const FixedPair* weights;
    int16_t* scratch;  // room for kRowGroup rows of 3 channels and end - begin + 16 pixels
    ptrdiff_t ahead;   // from a source row to the one that is worth prefetching
};

// Columns of `width` taps each, a multiple of 4.
struct FloatColumns {
    int count, step, width;
    const int32_t* first;
    const float* weights;
};

// YUV to packed colour. Chroma `a` drives the first channel and `b` the third. Factors apply to
// samples that are scaled to 16 bits, and give levels with 5 bits of fraction.
struct Decoder {
    Depth depth;
    bool halved;  // whether two pixels share a chroma sample
    int step;     // 3, or 4 with opaque alpha
    uint16_t floor, luma;
    int16_t offset;  // moves black to 0, and adds the half level that rounds
    int16_t first_a, middle_a, middle_b, third_b;
};

// Output byte c of a pixel is source byte order[c], or 255 where that is negative.
struct Swizzle {
    int source_step, target_step;
    int order[4];
};

// (weights . pixel + offset) >> 15
struct Weigher {
    int step;
    int16_t weights[3];
    int32_t offset;
};

// Rows of `step` 1 have one channel. Rows of `step` 3 or 4 are packed, and give three.
struct Stages {
    const char* name;

    void (*blend_packed)(const RowPair&, const BlendColumns&, const FloatRow* out);
    void (*blend_plane)(const RowPair&, const BlendColumns&, const FloatRow& out);
    // Blends three pairs of rows, by the columns of luma and of chroma, and converts them to RGB.
    // Both tables have the same weights. U has no part in red, nor V in blue.
    void (*blend_yuv)(const RowPair*, const BlendColumns*, const Encoding&, const FloatRow* out);

    // Sums 2 * pairs rows, from `carry` if `resume`, into `out`, or into `carry` if that is null.
    // Both have room for `bytes` rounded up to kBlock; the order within `carry` is the stage's own.
    void (*fixed_rows)(const uint8_t* const* rows, const FixedPair* weights, int pairs, int bytes,
                       int32_t* carry, bool resume, uint8_t* out);
    // Filters kRowGroup rows. Channel c of row r goes to out[r] + c * pitch, up to kBlock bytes.
    void (*fixed_columns)(const uint8_t* const* rows, const FixedColumns&, uint8_t* const* out,
                          ptrdiff_t pitch);

    // Adds to `sums` if `resume`. It has room for `bytes` rounded up to kBlock.
    void (*float_rows)(const uint8_t* const* rows, const float* weights, int count, int bytes,
                       bool resume, float* sums);
    void (*float_columns)(const float* row, const FloatColumns&, const FloatRow* out);

    void (*widen)(const uint8_t* row, int step, int count, const FloatRow* out);
    void (*widen_words)(const uint8_t* row, Depth, int count, const FloatRow& out);
    // The sum of three weighted rows.
    void (*mix)(const float* const* rows, const float* weights, int count, const FloatRow& out);
    void (*narrow)(const float* row, Type, int count, uint8_t* out);
    void (*fill)(const uint8_t* pattern, size_t bytes, uint8_t* out);
    // Copies past the caches, within exact bounds. Other threads see the bytes after a `fence`.
    void (*stream)(const uint8_t* row, size_t bytes, uint8_t* out);
    void (*fence)();

    void (*decode)(const uint8_t* luma, const uint8_t* a, const uint8_t* b, const Decoder&,
                   int count, uint8_t* out);
    void (*weigh)(const uint8_t* row, const Weigher&, int count, uint8_t* out);

    // These three keep exact bounds. Items have 1, 2 or 4 bytes, and `step` counts bytes.
    void (*swizzle)(const uint8_t* row, const Swizzle&, int count, uint8_t* out);
    void (*pick)(const uint8_t* row, ptrdiff_t step, int item, int count, uint8_t* out);
    void (*merge)(const uint8_t* const* rows, int channels, int item, int count, uint8_t* out);
};

}  // namespace neat
