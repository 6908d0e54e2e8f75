// The values that describe a pass over pixels. None of them owns memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../neat_bridge/pixels/tap_rules.h"

namespace neat {

// Keeps every byte offset within a row inside 32 bits.
constexpr int kMaxSide = 1 << 27;

// One channel. Sample (y, x) lies at data + y * row_stride + x * step, at any alignment.
struct Plane {
    uint8_t* data;
    ptrdiff_t row_stride;
    ptrdiff_t step;

    uint8_t* at(int y, int x) const { return data + y * row_stride + x * step; }
};

// What the samples of a frame mean.
struct Encoding {
    int channels;  // 1 (grey), 3 (RGB or YUV) or 4 (RGBA)
    bool yuv;
    int row_shift, column_shift;  // luma position >> shift = chroma position
    int bits, shift;              // significant bits of a sample, and unused bits below them
    int black, floor;             // the Y code of black, and the one that lower codes are raised to
    float to_rgb[3][4];           // times (Y, U, V, 1)
    float from_rgb[3][4];         // times (R, G, B, 1); grey reads the first row
    float to_8_bits[3][2];        // gain and bias from Y, U and V codes to 8-bit codes

    int sample_size() const { return bits > 8 ? 2 : 1; }
};

// The planes are R, G, B, A, or Y, U, V, or grey alone, however they interleave in memory.
// Everything from a plane's lowest sample to its highest must be readable, gaps included.
struct Image {
    Encoding encoding;
    int height, width;
    Plane planes[4];

    int row_shift(int plane) const { return plane ? encoding.row_shift : 0; }
    int column_shift(int plane) const { return plane ? encoding.column_shift : 0; }
    int plane_height(int plane) const { return ((height - 1) >> row_shift(plane)) + 1; }
    int plane_width(int plane) const { return ((width - 1) >> column_shift(plane)) + 1; }
};

// Geometry and Levels mirror neat_bridge/pixels/specs.py, which explains them.
struct Geometry {
    Axis rows, columns;
    Filter filter;
    bool flip, vertical_first;
};

enum class Type { Float32, Float16, BFloat16, UInt8, Int8 };
constexpr int kTypeCount = 5;

constexpr int size_of(Type type) {
    return type == Type::Float32 ? 4 : type == Type::Float16 || type == Type::BFloat16 ? 2 : 1;
}

struct Levels {
    int channels;  // 1 or 3
    bool blue_first;
    Type type;
    float gain[3], bias[3], pad[3];
    float grey[3];  // the weights of R, G and B
};

struct Output {
    int height, width;
    Plane planes[3];
};

struct Job {
    Image source;
    Geometry geometry;
    Output out;
};

}  // namespace neat
