#include "writer.h"

#include <cstring>

#include "isa.h"

namespace neat {
namespace {

bool holds_aligned_floats(const Plane& plane) {
    return (reinterpret_cast<uintptr_t>(plane.data) | uintptr_t(plane.row_stride)) % 4 == 0;
}

}  // namespace

Writer::Writer(const Stages& stages, const Job& job, const Levels& levels)
    : stages_(stages),
      job_(job),
      levels_(levels),
      planes_(job.out.planes),
      count_(job.geometry.columns.count),
      offset_(job.geometry.columns.offset),
      size_(size_of(levels.type)),
      pitch_(round_up(size_t(count_) + kBlock, 16)) {
    planar_ = planes_[0].step == size_;
    interleaved_ = levels.channels == 3 && planes_[0].step == 3 * size_ &&
                   planes_[1].data - planes_[0].data == size_;
    direct_ = planar_ && levels.type == Type::Float32;
    uint8_t pixel[3 * sizeof(float)];
    for (int c = 0; c < levels.channels; ++c) {
        direct_ = direct_ && holds_aligned_floats(planes_[c]);
        const float value = levels.pad[c] * levels.gain[c] + levels.bias[c];
        scalar::narrow(&value, levels.type, 1, pixel + c * size_);
        scalar::move(pixel + c * size_, 0, size_, kPattern / size_, patterns_[c], size_);
    }
    if (interleaved_)
        for (int at = 0; at < kPattern; at += 3 * size_)
            std::memcpy(patterns_[0] + at, pixel, 3 * size_);
}

void Writer::expect(Lanes lanes) {
    const bool grey_out = levels_.channels == 1;
    mixed_ = lanes == Lanes::Yuv || (lanes == Lanes::Grey) != grey_out;
    swapped_ = !grey_out && (lanes == Lanes::Bgr) != levels_.blue_first;
    if (mixed_ || !direct_) floats_ = Buffer<float>(6 * pitch_);
    if (!planar_) narrowed_ = Buffer<uint8_t>(3 * pitch_ * size_);
    mixer_.outputs = levels_.channels;
    for (int c = 0; c < levels_.channels; ++c) {
        results_[c] = {direct_ ? nullptr : &floats_[(3 + c) * pitch_], levels_.gain[c],
                       levels_.bias[c]};
        float* row = mixer_.matrix[c];
        if (lanes == Lanes::Yuv) {
            std::memcpy(row, job_.source.encoding.to_rgb[swapped_ ? 2 - c : c], sizeof(float[4]));
            mixer_.floor = float(job_.source.encoding.black);
        } else if (lanes == Lanes::Grey) {
            row[0] = 1;
        } else {
            for (int k = 0; k < 3; ++k) row[k] = levels_.grey[lanes == Lanes::Bgr ? 2 - k : k];
        }
    }
    if (mixed_)
        for (int c = 0; c < 3; ++c) lanes_[c] = {&floats_[c * pitch_], 1, 0};
}

const FloatRow* Writer::begin_row(int y) {
    y_ = job_.geometry.rows.offset + y;
    pad(y_, 0, offset_);
    for (int c = 0; c < levels_.channels; ++c) {
        if (direct_) results_[c].data = reinterpret_cast<float*>(planes_[c].at(y_, offset_));
        if (!mixed_) lanes_[swapped_ ? 2 - c : c] = results_[c];
    }
    return lanes_;
}

void Writer::end_row() {
    if (mixed_) {
        const float* rows[3] = {lanes_[0].data, lanes_[1].data, lanes_[2].data};
        stages_.mix(rows, mixer_, count_, results_);
    }
    if (!direct_) store(y_);
    pad(y_, offset_ + count_, job_.out.width);
}

void Writer::store(int y) {
    const uint8_t* rows[3];
    for (int c = 0; c < levels_.channels; ++c) {
        uint8_t* target = planes_[c].at(y, offset_);
        rows[c] = reinterpret_cast<const uint8_t*>(results_[c].data);
        if (planar_ || levels_.type != Type::Float32) {
            uint8_t* narrowed = planar_ ? target : &narrowed_[c * pitch_ * size_];
            stages_.narrow(results_[c].data, levels_.type, count_, narrowed);
            rows[c] = narrowed;
        }
        if (!planar_ && !interleaved_)
            scalar::move(rows[c], size_, size_, count_, target, planes_[c].step);
    }
    if (interleaved_) stages_.merge(rows, 3, size_, count_, planes_[0].at(y, offset_));
}

void Writer::pad(int y, int begin, int end) {
    if (begin == end) return;
    const size_t bytes = size_t(end - begin) * size_;
    if (interleaved_) return stages_.fill(patterns_[0], 3 * bytes, planes_[0].at(y, begin));
    for (int c = 0; c < levels_.channels; ++c) {
        uint8_t* target = planes_[c].at(y, begin);
        if (planar_) stages_.fill(patterns_[c], bytes, target);
        else scalar::move(patterns_[c], 0, size_, end - begin, target, planes_[c].step);
    }
}

void Writer::pad_rows(int begin, int end) {
    const size_t bytes = size_t(job_.out.width) * size_ * (interleaved_ ? 3 : 1);
    if (begin < end && (planar_ || interleaved_) && planes_[0].row_stride == ptrdiff_t(bytes)) {
        for (int c = 0; c < (interleaved_ ? 1 : levels_.channels); ++c)
            stages_.fill(patterns_[c], bytes * (end - begin), planes_[c].at(begin, 0));
    } else {
        for (int y = begin; y < end; ++y) pad(y, 0, job_.out.width);
    }
}

}  // namespace neat
