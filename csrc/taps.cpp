// Tabulates the rules of tap_rules.h along an axis.
#include "taps.h"

#include <algorithm>

namespace neat {
namespace {

template <Filter F>
std::vector<TwoTaps> locate_each(Axis axis) {
    std::vector<TwoTaps> taps(axis.count);
    rules::Locator<F> locate(axis);
    for (int i = 0; i < axis.count; ++i) taps[i] = rules::two_taps_at(locate(axis.first + i));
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

template <class Window>
Taps<float> weigh_each(Axis axis) {
    Taps<float> taps;
    taps.runs.reserve(axis.count);
    std::vector<float> run;
    for (int i = axis.first; i < axis.first + axis.count; ++i) {
        const auto window = Window::at(axis, i);
        run.resize(window.count);
        for (int k = 0; k < window.count; ++k) run[k] = window.weight(k);
        append(taps, window.first, run.data(), window.count);
    }
    return taps;
}

template <Filter F>
Taps<int32_t> convolve(Axis axis) {
    using Window = rules::PillowWindow<F>;
    const double support = Window::kRadius * std::max(rules::pillow_scale(axis), 1.0);
    const auto most = size_t(std::min<double>(2 * support + 3, axis.length));
    std::vector<double> heights(most);
    std::vector<int32_t> fixed(most);
    Taps<int32_t> taps;
    taps.runs.reserve(axis.count);
    taps.weights.reserve(axis.count * most);
    for (int i = axis.first; i < axis.first + axis.count; ++i) {
        const auto window = Window::at(axis, i);
        double total = 0;
        for (int k = 0; k < window.count; ++k) total += heights[k] = window.height(k);
        for (int k = 0; k < window.count; ++k)
            fixed[k] = rules::in_fixed_point(rules::share(heights[k], total));
        append(taps, window.first, fixed.data(), window.count);
    }
    return taps;
}

}  // namespace

std::vector<TwoTaps> two_taps(Filter filter, const Axis& axis) {
    switch (filter) {
    case Filter::CvNearest:
        return locate_each<Filter::CvNearest>(axis);
    case Filter::TorchNearest:
        return locate_each<Filter::TorchNearest>(axis);
    case Filter::PilNearest:
        return locate_each<Filter::PilNearest>(axis);
    case Filter::CvArea:
        return locate_each<Filter::CvArea>(axis);
    default:
        return locate_each<Filter::CvLinear>(axis);
    }
}

Taps<float> opencv_taps(Filter filter, const Axis& axis) {
    return filter == Filter::CvCubic ? weigh_each<rules::CubicWindow>(axis)
                                     : weigh_each<rules::AreaWindow>(axis);
}

Taps<int32_t> pillow_taps(Filter filter, const Axis& axis) {
    switch (filter) {
    case Filter::PilBox:
        return convolve<Filter::PilBox>(axis);
    case Filter::PilBicubic:
        return convolve<Filter::PilBicubic>(axis);
    case Filter::PilHamming:
        return convolve<Filter::PilHamming>(axis);
    case Filter::PilLanczos:
        return convolve<Filter::PilLanczos>(axis);
    default:
        return convolve<Filter::PilBilinear>(axis);
    }
}

}  // namespace neat
