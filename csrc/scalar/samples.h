// Reading and clamping single samples.
#pragma once

#include <algorithm>
#include <cstring>

#include "../isa.h"

namespace neat::scalar {

inline int read(const uint8_t* at, Depth depth) {
    if (depth.bits == 8) return *at;
    uint16_t word;
    std::memcpy(&word, at, sizeof word);
    return std::min(word >> depth.shift, (1 << depth.bits) - 1);
}

inline uint8_t to_byte(int level) { return uint8_t(std::clamp(level, 0, 255)); }

inline float clamp_level(float level) { return std::min(std::max(level, 0.0f), 255.0f); }

inline void put(const FloatRow& out, int x, float level) {
    out.data[x] = level * out.gain + out.bias;
}

inline int channels_of(int step) { return step == 1 ? 1 : 3; }

}  // namespace neat::scalar
