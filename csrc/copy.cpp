// Strided copies whose innermost axis, on one side or both, is a few channels long.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "buffer.h"
#include "kernels.h"

namespace neat {
namespace {

using Axes = std::vector<CopyAxis>;

// Shorter rows never reach the vector loops.
constexpr ptrdiff_t kMinRun = 16;
// Pixels per step: all the channels of this many stay in the first-level cache.
constexpr int kRun = 512;

bool overlap(const uint8_t* target, const uint8_t* source, int item, const Axes& axes) {
    uintptr_t low[2] = {uintptr_t(target), uintptr_t(source)},
              high[2] = {low[0] + item, low[1] + item};
    for (const CopyAxis& axis : axes)
        for (int side = 0; side < 2; ++side) {
            const ptrdiff_t reach = (axis.length - 1) * (side ? axis.source : axis.target);
            (reach < 0 ? low : high)[side] += reach;
        }
    return low[0] < high[1] && low[1] < high[0];
}

// Orders the axes from the target's fastest to its slowest, and joins those that both sides can.
Axes simplify(Axes axes) {
    std::sort(axes.begin(), axes.end(), [](const CopyAxis& a, const CopyAxis& b) {
        return std::abs(a.target) < std::abs(b.target);
    });
    Axes joined;
    for (const CopyAxis& axis : axes) {
        if (axis.length == 1) continue;
        CopyAxis* last = joined.empty() ? nullptr : &joined.back();
        if (last && axis.target == last->target * last->length &&
            axis.source == last->source * last->length)
            last->length *= axis.length;
        else joined.push_back(axis);
    }
    return joined;
}

CopyAxis take(Axes& axes, Axes::iterator which) {
    const CopyAxis axis = *which;
    axes.erase(which);
    return axis;
}

// Calls move(target, source, count) for each run of pixels, under each index of the outer axes.
template <class Move>
void each_run(uint8_t* target, const uint8_t* source, const CopyAxis& pixels, const Axes& outer,
              size_t rank, const Move& move) {
    if (rank == 0) {
        for (ptrdiff_t x = 0; x < pixels.length; x += kRun)
            move(target + x * pixels.target, source + x * pixels.source,
                 int(std::min<ptrdiff_t>(pixels.length - x, kRun)));
        return;
    }
    const CopyAxis& axis = outer[rank - 1];
    for (ptrdiff_t i = 0; i < axis.length; ++i)
        each_run(target + i * axis.target, source + i * axis.source, pixels, outer, rank - 1, move);
}

bool is_few_items(ptrdiff_t stride, int item) {
    return stride % item == 0 && stride != 0 && stride != item && std::abs(stride) <= 4 * item;
}

bool to_planes(const Stages& stages, uint8_t* target, const uint8_t* source, int item, Axes axes) {
    const CopyAxis pixels = take(axes, axes.begin());
    if (pixels.length < kMinRun || !is_few_items(pixels.source, item)) return false;
    const auto found = std::find_if(axes.begin(), axes.end(), [&](const CopyAxis& axis) {
        return axis.length <= 4 && std::abs(axis.source) < std::abs(pixels.source);
    });
    const CopyAxis channels = found == axes.end() ? CopyAxis{1, 0, 0} : take(axes, found);
    each_run(target, source, pixels, axes, axes.size(),
             [&](uint8_t* to, const uint8_t* from, int count) {
                 for (int c = 0; c < channels.length; ++c)
                     stages.pick(from + c * channels.source, pixels.source, item, count,
                                 to + c * channels.target);
             });
    return true;
}

bool to_pixels(const Stages& stages, uint8_t* target, const uint8_t* source, int item, Axes axes) {
    if (axes.size() < 2) return false;
    const CopyAxis channels = take(axes, axes.begin()), pixels = take(axes, axes.begin());
    const int depth = int(channels.length);
    if (pixels.length < kMinRun || pixels.target != depth * item) return false;

    if (item == 1 && depth >= 3 && std::abs(channels.source) == 1 && pixels.source >= depth &&
        pixels.source <= 4) {
        const int lowest = channels.source < 0 ? 1 - depth : 0;
        Swizzle swizzle{int(pixels.source), depth, {}};
        for (int c = 0; c < depth; ++c) swizzle.order[c] = int(c * channels.source) - lowest;
        each_run(target, source + lowest, pixels, axes, axes.size(),
                 [&](uint8_t* to, const uint8_t* from, int count) {
                     stages.swizzle(from, swizzle, count, to);
                 });
        return true;
    }
    // Even where `pick` has no vector loop, this beats NumPy's inner loop over 3 items.
    Buffer<uint8_t> planes(pixels.source == item ? 0 : size_t(kRun) * depth * item);
    each_run(target, source, pixels, axes, axes.size(),
             [&](uint8_t* to, const uint8_t* from, int count) {
                 const uint8_t* rows[4];
                 for (int c = 0; c < depth; ++c) {
                     rows[c] = from + c * channels.source;
                     if (pixels.source == item) continue;
                     stages.pick(rows[c], pixels.source, item, count, &planes[c * kRun * item]);
                     rows[c] = &planes[c * kRun * item];
                 }
                 stages.merge(rows, depth, item, count, to);
             });
    return true;
}

}  // namespace

bool copy(const Stages& stages, uint8_t* target, const uint8_t* source, int item,
          const CopyAxis* given, int rank) {
    if (item != 1 && item != 2 && item != 4) return false;
    if (std::any_of(given, given + rank, [](const CopyAxis& axis) { return axis.length == 0; }))
        return false;
    const Axes axes = simplify({given, given + rank});
    if (axes.empty() || axes[0].target != item || overlap(target, source, item, axes)) return false;
    return (axes[0].length <= 4 ? to_pixels : to_planes)(stages, target, source, item, axes);
}

}  // namespace neat
