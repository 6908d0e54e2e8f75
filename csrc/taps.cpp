// The order and the precision of the arithmetic here decide which pixels come out, so both follow
// the library that a filter is named for.
#include "taps.h"

#include <algorithm>
#include <cmath>

#include "stages.h"

namespace neat {
namespace {

constexpr double kPi = 3.14159265358979323846;

// std::floor is a library call on baseline x86-64.
int floor_of(double value) {
    const int whole = int(value);
    return whole - (whole > value);
}

double opencv_scale(const Axis& axis) { return 1.0 / (double(axis.resized) / axis.length); }

// `locate` gives the source position of an output sample.
template <class Locate>
std::vector<TwoTaps> locate_each(const Axis& axis, Locate locate) {
    std::vector<TwoTaps> taps(axis.count);
    for (int i = 0; i < axis.count; ++i) {
        const double position = std::clamp<double>(locate(axis.first + i), 0, axis.length - 1);
        const auto fixed = int64_t(position * (1 << kBlendBits) + 0.5);
        taps[i] = {int(fixed >> kBlendBits), int(fixed & ((1 << kBlendBits) - 1))};
    }
    return taps;
}

// Zero weights at either end are dropped, so that their rows are never read.
template <class Weight>
void append(Taps<Weight>& taps, int first, const Weight* weights, int count) {
    while (count > 1 && weights[count - 1] == 0) --count;
    while (count > 1 && weights[0] == 0) ++first, ++weights, --count;
    taps.runs.push_back({first, count, taps.weights.size()});
    taps.weights.insert(taps.weights.end(), weights, weights + count);
    taps.begin = std::min(taps.begin, first);
    taps.end = std::max(taps.end, first + count);
    taps.widest = std::max(taps.widest, count);
}

// Keys' cubic convolution kernel.
double cubic(double x, double a) {
    x = std::fabs(x);
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * kPi) / (x * kPi); }

void append_cubic(Taps<float>& taps, double position, int length) {
    const int left = floor_of(position) - 1;
    const auto inside = [&](int index) { return std::clamp(index, 0, length - 1); };
    float weights[4] = {};
    for (int index = left; index < left + 4; ++index)
        weights[inside(index) - inside(left)] += float(cubic(index - position, -0.75));
    append(taps, inside(left), weights, inside(left + 3) - inside(left) + 1);
}

void append_area(Taps<float>& taps, double from, double to, int length, std::vector<float>& run) {
    to = std::min<double>(to, length);
    const int first = std::min(int(from), length - 1);
    run.clear();
    for (int index = first; index == first || index < to; ++index) {
        const double covered = std::min<double>(index + 1, to) - std::max<double>(index, from);
        run.push_back(covered > 1e-6 ? float(covered / (to - from)) : 0.0f);
    }
    append(taps, first, run.data(), int(run.size()));
}

template <class Kernel>
Taps<int32_t> convolve(const Axis& axis, double radius, Kernel kernel) {
    // Pillow holds the edges of its box as floats.
    const double scale = double(float(axis.length)) / axis.resized;
    const double stretch = std::max(scale, 1.0), support = radius * stretch, shrink = 1 / stretch;
    const auto most = size_t(std::min<double>(2 * support + 3, axis.length));
    std::vector<double> real(most);
    std::vector<int32_t> fixed(most);
    Taps<int32_t> taps;
    taps.runs.reserve(axis.count);
    taps.weights.reserve(axis.count * most);
    for (int i = axis.first; i < axis.first + axis.count; ++i) {
        const double center = (i + 0.5) * scale;
        const int first = std::clamp(int(center - support + 0.5), 0, axis.length - 1);
        const int count = std::clamp(int(center + support + 0.5), first + 1, axis.length) - first;
        double total = 0;
        for (int k = 0; k < count; ++k)
            total += real[k] = kernel((k + first - center + 0.5) * shrink);
        for (int k = 0; k < count; ++k) {
            const double weight = total == 0 ? real[k] : real[k] / total;
            fixed[k] = int32_t(std::copysign(0.5, weight) + weight * (1 << kFixedBits));
        }
        append(taps, first, fixed.data(), count);
    }
    return taps;
}

}  // namespace

std::vector<TwoTaps> two_taps(Filter filter, const Axis& axis) {
    const double scale = opencv_scale(axis);
    const float torch_scale = float(axis.length) / float(axis.resized);
    switch (filter) {
    case Filter::CvNearest:
        return locate_each(axis, [&](int i) { return int(i * scale); });
    case Filter::TorchNearest:
        return locate_each(axis, [&](int i) { return int(float(i) * torch_scale); });
    case Filter::PilNearest: {
        // Pillow adds up its steps, and the rounding errors of that sum pick the pixel.
        const double stride = double(float(axis.length)) / axis.resized;
        double position = stride * 0.5;
        int reached = 0;
        return locate_each(axis, [&](int i) {
            for (; reached < i; ++reached) position += stride;
            return int(position);
        });
    }
    case Filter::CvArea:
        return locate_each(axis, [&](int i) {
            const int left = int(i * scale);
            const float past = float((i + 1) - (left + 1) * (double(axis.resized) / axis.length));
            return left + double(past <= 0 ? 0 : past - float(int(past)));
        });
    default:
        return locate_each(axis, [&](int i) { return (i + 0.5) * scale - 0.5; });
    }
}

Taps<float> opencv_taps(Filter filter, const Axis& axis) {
    const double scale = opencv_scale(axis);
    Taps<float> taps;
    taps.runs.reserve(axis.count);
    std::vector<float> run;
    for (int i = axis.first; i < axis.first + axis.count; ++i) {
        if (filter == Filter::CvCubic) append_cubic(taps, (i + 0.5) * scale - 0.5, axis.length);
        else append_area(taps, i * scale, i * scale + scale, axis.length, run);
    }
    return taps;
}

Taps<int32_t> pillow_taps(Filter filter, const Axis& axis) {
    switch (filter) {
    case Filter::PilBox:
        return convolve(axis, 0.5, [](double x) { return x > -0.5 && x <= 0.5 ? 1.0 : 0.0; });
    case Filter::PilBicubic:
        return convolve(axis, 2, [](double x) { return cubic(x, -0.5); });
    case Filter::PilHamming:
        return convolve(axis, 1, [](double x) {
            x = std::fabs(x);
            return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54f + 0.46f * std::cos(x * kPi)) : 0;
        });
    case Filter::PilLanczos:
        return convolve(axis, 3,
                        [](double x) { return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0; });
    default:
        return convolve(axis, 1, [](double x) { return std::max(1 - std::fabs(x), 0.0); });
    }
}

}  // namespace neat
