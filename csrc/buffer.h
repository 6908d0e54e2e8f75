// Scratch memory: zeroed, and aligned to a cache line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace neat {

template <class Int>
constexpr Int round_up(Int value, int unit) {
    return (value + unit - 1) / unit * unit;
}

template <class T>
class Buffer {
public:
    Buffer() = default;
    explicit Buffer(size_t count) : memory_(new uint8_t[count * sizeof(T) + kLine - 1]()) {
        const size_t past = reinterpret_cast<uintptr_t>(memory_.get()) % kLine;
        data_ = reinterpret_cast<T*>(memory_.get() + (kLine - past) % kLine);
    }

    T* data() const { return data_; }
    T& operator[](size_t index) const { return data_[index]; }

private:
    static constexpr size_t kLine = 64;
    std::unique_ptr<uint8_t[]> memory_;
    T* data_ = nullptr;
};

}  // namespace neat
