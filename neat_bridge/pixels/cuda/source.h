// Reads the pixels of a frame in any format, as `PixelRows` does for the C++ kernels.
#pragma once

#include "arguments.h"

namespace neat::cuda {

template <class T, int Lanes>
struct Pixel {
    T lanes[Lanes];
};

template <class T>
T load(const T* at) {
    return read_only(at);
}
inline float load(const Half* at) { return from_half(read_only(&at->bits)); }
inline float load(const BFloat16* at) { return from_bits(unsigned(read_only(&at->bits)) << 16); }

inline int to_byte(int level) { return rules::clamped(level, 0, 255); }

// A place in a frame. It reads the pixel there, or the one that is `k` further right.
template <class V>
class Cursor {
public:
    using Sample = typename V::Sample;
    using Value = Either<V::kBytes, int, float>;

    Cursor(const Frame& frame, const Encoding& encoding, int y, int x)
        : frame_(frame), encoding_(encoding), x_(x) {
        for (int p = 0; p < (kYuv ? V::kLanes : 1); ++p) {
            const Plane& plane = frame.planes[p];
            const long long row = p ? y >> encoding.row_shift : y, column = p ? 0 : x;
            starts_[p] =
                static_cast<const Sample*>(plane.data) + row * plane.row_stride + column * step(p);
        }
    }

    // A sample as it is stored, or the code of Y, U or V.
    Value sample(int lane, int k = 0) const {
        if constexpr (kYuv) {
            const long long column = lane ? (x_ + k) >> encoding_.column_shift : k;
            const int stored = load(starts_[lane] + column * step(lane));
            if constexpr (sizeof(Sample) == 1) return stored;
            else return rules::lesser(stored >> encoding_.shift, (1 << encoding_.bits) - 1);
        } else {
            const Sample* pixel = starts_[0] + (long long)k * step(0);
            return Value(load(pixel + lane * (V::kStep > 1 ? 1 : frame_.channel_stride)));
        }
    }

    // Grey, the first three channels in their own order, or from YUV, R, G and B.
    Pixel<Value, V::kLanes> pixel(int k = 0) const {
        if constexpr (kYuv && V::kLanes == 1) {
            const float* line = encoding_.grey;
            return {to_byte(int(rintf(float(sample(0, k)) * line[0] + line[1])))};
        } else if constexpr (kYuv) {
            return decode(sample(0, k), sample(1, k), sample(2, k));
        } else if constexpr (V::kLanes == 1) {
            return {sample(0, k)};
        } else {
            return {sample(0, k), sample(1, k), sample(2, k)};
        }
    }

private:
    static constexpr bool kYuv = V::kFamily == Family::Yuv;

    int step(int plane) const {
        return !V::kStep ? frame_.planes[plane].step : plane ? V::kChromaStep : V::kStep;
    }

    // Samples are scaled to 16 bits, and the products have 5 bits of fraction.
    Pixel<int, 3> decode(int y, int u, int v) const {
        const Encoding& e = encoding_;
        const int up = sizeof(Sample) == 1 ? 8 : 16 - e.bits;
        const unsigned code = unsigned(rules::greater(y, e.floor)) << up;
        const int luma = int(code * unsigned(e.luma) >> 16) + e.offset;
        const auto part = [&](int chroma, int factor) {
            return (((chroma << up) - 32768) * factor + (1 << 14)) >> 15;
        };
        return {to_byte((luma + part(v, e.red_v)) >> 5),
                to_byte((luma + part(v, e.green_v) + part(u, e.green_u)) >> 5),
                to_byte((luma + part(u, e.blue_u)) >> 5)};
    }

    const Frame& frame_;
    const Encoding& encoding_;
    int x_;
    // Where the pixel lies, and where the rows of U and V begin.
    const Sample* starts_[3];
};

}  // namespace neat::cuda
