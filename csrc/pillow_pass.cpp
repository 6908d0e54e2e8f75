// Pillow's antialiased filters, level for level: its integer weights, and its rounding to bytes
// between the two axes, which makes their order visible.
#include <algorithm>

#include "isa.h"
#include "passes.h"
#include "taps.h"

namespace neat {
namespace {

using FixedTaps = Taps<int32_t>;

// Past this many source pixels per block, a vector stage's scratch would outgrow the cache.
constexpr int kMaxVectorSpan = 1 << 13;
// The ring of filtered rows stops doubling at this size.
constexpr size_t kRingBytes = 1 << 18;

void set_weight(FixedPair* pairs, int tap, int32_t weight) {
    pairs[tap / 2].high[tap % 2] = int16_t(weight >> kLowBits);
    pairs[tap / 2].low[tap % 2] = int16_t(weight & ((1 << kLowBits) - 1));
}

// Filters kRowGroup rows across, into rows that hold one channel after another.
class Across {
public:
    Across(const Stages& stages, const FixedTaps& taps, bool flip, int step)
        : pitch(round_up(int(taps.runs.size()), kBlock)), filter_(stages.fixed_columns) {
        const int count = int(taps.runs.size()), span = round_up(taps.end - taps.begin, 2);
        int pairs = 0;
        for (const auto& run : taps.runs)
            pairs = std::max(pairs, ((run.first - taps.begin) % 2 + run.count + 1) / 2);
        const int padded = 2 * pairs > kMaxVectorSpan ? count : pitch;
        first_ = Buffer<int32_t>(padded);
        weights_ = Buffer<FixedPair>(size_t(padded) * pairs);
        for (int x = 0; x < count; ++x) {
            const auto& run = taps.runs[flip ? count - 1 - x : x];
            const int first = run.first - taps.begin;
            first_[x] = std::min(first - first % 2, span - 2 * pairs);
            for (int k = 0; k < run.count; ++k)
                set_weight(&weights_[size_t(x) * pairs], first - first_[x] + k,
                           taps.weights[run.at + k]);
        }
        std::fill(first_.data() + count, first_.data() + padded, first_[count - 1]);

        int widest = 0;
        for (int x = 0; x < count; x += kBlock) {
            const int size = std::min(count - x, kBlock);
            const auto [low, high] = std::minmax_element(&first_[x], &first_[x] + size);
            blocks_.push_back({size, step, pairs, *low, *high + 2 * pairs, &first_[x],
                               &weights_[size_t(x) * pairs], nullptr, 0});
            widest = std::max(widest, blocks_.back().end - *low);
        }
        if (widest > kMaxVectorSpan) filter_ = scalar::fixed_columns;
        else scratch_ = Buffer<int16_t>(size_t(widest + 16) * 3 * kRowGroup);
    }

    void operator()(const uint8_t* const* rows, ptrdiff_t ahead, uint8_t* const* out) {
        uint8_t* targets[kRowGroup];
        std::copy_n(out, kRowGroup, targets);
        for (FixedColumns& block : blocks_) {
            block.scratch = scratch_.data();
            block.ahead = ahead;
            filter_(rows, block, targets, pitch);
            for (uint8_t*& target : targets) target += kBlock;
        }
    }

    const int pitch;

private:
    decltype(Stages::fixed_columns) filter_;
    Buffer<int32_t> first_;
    Buffer<FixedPair> weights_;
    Buffer<int16_t> scratch_;
    std::vector<FixedColumns> blocks_;
};

// Filters rows of `bytes` down, taking them from `fetch` a few at a time.
class Down {
public:
    Down(const Stages& stages, const FixedTaps& taps, int bytes)
        : stages_(stages), taps_(taps), bytes_(bytes), carry_(round_up(bytes, kBlock)) {}

    template <class Fetch>
    void operator()(int y, Fetch fetch, uint8_t* out) {
        const auto& run = taps_.runs[y];
        for (int done = 0; done < run.count; done += kMaxRows) {
            const int count = std::min(run.count - done, kMaxRows);
            const uint8_t* rows[kMaxRows];
            FixedPair weights[kMaxRows / 2] = {};
            for (int k = 0; k < count; ++k) {
                rows[k] = fetch(run.first + done + k);
                set_weight(weights, k, taps_.weights[run.at + done + k]);
            }
            if (count % 2) rows[count] = rows[count - 1];
            stages_.fixed_rows(rows, weights, (count + 1) / 2, bytes_, carry_.data(), done > 0,
                               done + count == run.count ? out : nullptr);
        }
    }

private:
    const Stages& stages_;
    const FixedTaps& taps_;
    int bytes_;
    Buffer<int32_t> carry_;
};

void write_row(const Pass& pass, int y, const uint8_t* row, int channels, int pitch) {
    const FloatRow* out = pass.writer.begin_row(y);
    for (int c = 0; c < channels; ++c)
        pass.stages.widen(row + c * pitch, 1, pass.job.geometry.columns.count, out + c);
    pass.writer.end_row();
}

void across_then_down(const Pass& pass, const FixedTaps& rows, PixelRows& source, Across& across) {
    const int start = pass.job.geometry.rows.start, bytes = source.channels() * across.pitch;
    // Where a run outgrows the ring, the rows that it shares with the next are filtered again.
    int slots = 2 * kMaxRows;
    while (slots < rows.widest + 2 * kRowGroup && size_t(slots) * bytes < kRingBytes) slots *= 2;
    Buffer<uint8_t> ring(size_t(slots) * bytes + kSlack), result(size_t(bytes) + kSlack);
    const auto slot = [&](int y) { return &ring[size_t(y & (slots - 1)) * bytes]; };
    const ptrdiff_t ahead = kRowGroup * pass.job.source.planes[0].row_stride;

    int oldest = rows.begin, ready = rows.begin;
    const auto fetch = [&](int y) {
        if (y < oldest) oldest = ready = y;
        for (; ready <= y; ready += kRowGroup) {
            const uint8_t* inputs[kRowGroup];
            uint8_t* outputs[kRowGroup];
            for (int r = 0; r < kRowGroup; ++r) {
                inputs[r] = source.row(start + std::min(ready + r, rows.end - 1));
                outputs[r] = slot(ready + r);
            }
            across(inputs, inputs[0] == source.origin(start + ready) ? ahead : 0, outputs);
            oldest = std::max(oldest, ready + kRowGroup - slots);
        }
        return slot(y);
    };
    Down down(pass.stages, rows, bytes);
    for (int y = 0; y < int(rows.runs.size()); ++y) {
        down(y, fetch, result.data());
        write_row(pass, y, result.data(), source.channels(), across.pitch);
    }
}

void down_then_across(const Pass& pass, const FixedTaps& rows, int span, PixelRows& source,
                      Across& across) {
    const int start = pass.job.geometry.rows.start, count = int(rows.runs.size());
    const size_t summed = round_up(size_t(span) * source.step() + kSlack, 64);
    const size_t filtered = size_t(source.channels()) * across.pitch;
    Buffer<uint8_t> memory(kRowGroup * (summed + filtered) + kSlack);
    uint8_t *sums[kRowGroup], *results[kRowGroup];
    for (int r = 0; r < kRowGroup; ++r) {
        sums[r] = &memory[r * summed];
        results[r] = &memory[kRowGroup * summed + r * filtered];
    }

    Down down(pass.stages, rows, span * source.step());
    for (int y = 0; y < count; y += kRowGroup) {
        const int size = std::min(count - y, kRowGroup);
        for (int r = 0; r < size; ++r)
            down(y + r, [&](int row) { return source.row(start + row); }, sums[r]);
        across(sums, 0, results);
        for (int r = 0; r < size; ++r)
            write_row(pass, y + r, results[r], source.channels(), across.pitch);
    }
}

}  // namespace

void pillow_pass(const Pass& pass) {
    const Geometry& geometry = pass.job.geometry;
    const FixedTaps rows = pillow_taps(geometry.filter, geometry.rows);
    const FixedTaps columns = pillow_taps(geometry.filter, geometry.columns);
    const bool down_first = geometry.vertical_first;
    PixelRows source = pass.open(columns.begin, columns.end,
                                 down_first ? std::min(rows.widest, kMaxRows) : kRowGroup);
    Across across(pass.stages, columns, geometry.flip, source.step());
    if (down_first) down_then_across(pass, rows, columns.end - columns.begin, source, across);
    else across_then_down(pass, rows, source, across);
}

}  // namespace neat
