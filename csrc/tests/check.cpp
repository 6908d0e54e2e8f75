// Runs every instruction set of this CPU against the scalar reference, on random cases.
//
//     check CASES [FIRST_SEED]
#include <cmath>
#include <cstdio>
#include <functional>
#include <list>
#include <vector>

#include "../isa.h"
#include "../kernels.h"
#include "arrays.h"

namespace neat::test {
namespace {

using Arrays = std::list<Array>;
using Bytes = std::vector<uint8_t>;

unsigned seed;

void expect(bool holds, const char* isa, const char* what) {
    if (holds) return;
    std::fprintf(stderr, "seed %u, %s: %s\n", seed, isa, what);
    std::exit(1);
}

int random_side(Random& random) {
    return random.between(1, random.one_in(4) ? 4 : random.one_in(4) ? 200 : 48);
}

// Limited BT.601, rounded: the comparison needs only plausible numbers.
Encoding random_encoding(Random& random, bool is_target) {
    const int kind = random.between(0, 4);
    Encoding e{kind == 0   ? 1
               : kind == 1 ? 4
                           : 3,
               kind > 2,
               0,
               0,
               8,
               0,
               0,
               0,
               {},
               {{.26f, .5f, .1f, 16}, {-.15f, -.29f, .44f, 128}, {.44f, -.37f, -.07f, 128}},
               {}};
    if (!e.yuv) return e;
    e.column_shift = is_target || !random.one_in(3);
    e.row_shift = is_target || (e.column_shift && !random.one_in(3));
    if (!is_target && random.one_in(3)) e.bits = 10, e.shift = random.one_in(2) ? 6 : 0;
    const float unit = 1.0f / float(1 << (e.bits - 8));
    e.black = 16 << (e.bits - 8);
    e.floor = random.one_in(2) ? e.black : 0;
    const float matrix[3][4] = {
        {1.16f, 0, 1.6f, -223}, {1.16f, -.39f, -.81f, 136}, {1.16f, 2.02f, 0, -277}};
    for (int row = 0; row < 3; ++row) {
        for (int k = 0; k < 4; ++k) e.to_rgb[row][k] = matrix[row][k] * (k < 3 ? unit : 1);
        e.to_8_bits[row][0] = unit;
    }
    return e;
}

Image random_image(Random& random, int height, int width, Array::Use use, Arrays& arrays) {
    Image image{random_encoding(random, use == Array::Target), height, width, {}};
    const auto add = [&](int plane, int channels) -> const Array& {
        return arrays.emplace_back(
            random, std::array{image.plane_height(plane), image.plane_width(plane), channels},
            image.encoding.sample_size(), use);
    };
    if (!image.encoding.yuv) {
        const Array& pixels = add(0, image.encoding.channels);
        for (int c = 0; c < image.encoding.channels; ++c) image.planes[c] = pixels.plane(c);
        if (image.encoding.channels > 1 && random.one_in(2))
            std::swap(image.planes[0], image.planes[2]);
    } else if (image.planes[0] = add(0, 1).plane(0); random.one_in(2)) {
        const Array& chroma = add(1, 2);
        for (int c = 0; c < 2; ++c) image.planes[1 + c] = chroma.plane(c);
    } else {
        for (int p = 1; p < 3; ++p) image.planes[p] = add(p, 1).plane(0);
    }
    return image;
}

// Returns an axis, and sets the output's side.
Axis random_axis(Random& random, int source, bool same_size, int& side) {
    Axis axis{0, source, 0, 0, 0, 0};
    if (random.one_in(2)) {
        axis.start = random.between(0, source - 1);
        axis.length = random.between(1, source - axis.start);
    }
    axis.count = axis.resized = same_size ? axis.length : random_side(random);
    if (random.one_in(3)) {
        axis.first = random.between(0, axis.resized - 1);
        axis.count = random.between(0, axis.resized - axis.first);
    }
    side = std::max(1, axis.count + (random.one_in(2) ? random.between(0, 40) : 0));
    axis.offset = random.between(0, side - axis.count);
    return axis;
}

// Runs `write`, and returns the items of the targets. The bytes between them must not change, and
// each run starts from other contents, so that an item that is never written cannot match.
Bytes outcome(Random& random, const Arrays& targets, int item, const char* isa,
              const std::function<void()>& write) {
    std::vector<Bytes> before;
    for (const Array& target : targets) {
        random.fill(target.begin(), target.end() - target.begin());
        before.emplace_back(target.begin(), target.end());
    }
    write();
    Bytes items;
    auto expected = before.begin();
    for (const Array& target : targets) {
        size_t size = items.size();
        items.resize(size + size_t(item) * target.shape[0] * target.shape[1] * target.shape[2]);
        target.each([&](const uint8_t* at, int, int, int) {
            for (int i = 0; i < item; ++i)
                items[size++] = (*expected)[at + i - target.begin()] = at[i];
        });
        expect(std::memcmp(target.begin(), expected++->data(), target.end() - target.begin()) == 0,
               isa, "wrote between items");
    }
    return items;
}

double value_of(const uint8_t* at, Type type) {
    uint32_t bits = 0;
    std::memcpy(&bits, at, size_of(type));
    if (type == Type::UInt8) return bits;
    if (type == Type::Int8) return int8_t(bits);
    if (type == Type::BFloat16) bits <<= 16;
    if (type == Type::Float16) bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return type == Type::Float16 ? value * 0x1p112 : value;
}

// Only stages that sum floats may differ: by their rounding, or one step of the output's type.
bool close(const Bytes& a, const Bytes& b, Type type) {
    for (size_t at = 0; at < a.size(); at += size_of(type)) {
        const double x = value_of(&a[at], type), y = value_of(&b[at], type);
        const double step = size_of(type) == 1 ? 1 : size_of(type) == 2 ? std::fabs(x) / 128 : 0;
        if (!(std::fabs(x - y) <= step + 0.01)) return false;
    }
    return true;
}

void check_resample(Random& random) {
    int height = random_side(random), width = random_side(random);
    if (random.one_in(40)) {
        height = random.between(1, 3);
        width = random.between(1000, 20000);
        if (random.one_in(2)) std::swap(height, width);
    } else if (random.one_in(60)) {
        height = random.between(400, 700);
        width = random.between(400, 700);
    }
    Arrays sources, targets;
    Job job{random_image(random, height, width, Array::Source, sources), {}, {}};
    const bool same_size = random.one_in(8);
    job.geometry = {
        random_axis(random, height, same_size, job.out.height),
        random_axis(random, width, same_size, job.out.width),
        random.one_in(4) ? Filter::CvLinear : Filter(random.between(0, kFilterCount - 1)),
        random.one_in(3), random.one_in(3)};
    const Levels levels{random.one_in(4) ? 1 : 3,
                        random.one_in(2),
                        random.one_in(2) ? Type::Float32 : Type(random.between(0, kTypeCount - 1)),
                        {1, 0.7f, -1.3f},
                        {0, -50, 200},
                        {114, 0, 255},
                        {0.299f, 0.587f, 0.114f}};
    const int item = size_of(levels.type);
    const Array& out = targets.emplace_back(
        random, std::array{job.out.height, job.out.width, levels.channels}, item, Array::Target);
    for (int c = 0; c < levels.channels; ++c) job.out.planes[c] = out.plane(c);

    const auto run = [&](const Stages& stages, int threads, bool streams) {
        return outcome(random, targets, item, stages.name,
                       [&] { resample(stages, &job, 1, levels, threads, streams); });
    };
    const Filter filter = job.geometry.filter;
    const bool exact = filter != Filter::CvCubic && filter != Filter::CvArea &&
                       !(job.source.encoding.yuv && filter == Filter::CvLinear);
    const Bytes expected = run(*instruction_set(0), 1, false);
    for (int isa = 1; const Stages* stages = instruction_set(isa); ++isa) {
        const Bytes result = run(*stages, random.between(1, 4), seed % 3 == 0);
        expect(exact ? result == expected : close(result, expected, levels.type), stages->name,
               "resample differs");
    }
}

void check_convert(Random& random) {
    const int height = random.between(1, 7), width = random_side(random);
    Arrays sources, targets;
    const Image source = random_image(random, height, width, Array::Source, sources);
    const Image target = random_image(random, height, width, Array::Target, targets);
    const auto run = [&](const Stages& stages) {
        return outcome(random, targets, 1, stages.name, [&] { convert(stages, source, target); });
    };
    const Bytes expected = run(*instruction_set(0));
    for (int isa = 1; const Stages* stages = instruction_set(isa); ++isa)
        expect(run(*stages) == expected, stages->name, "convert differs");
}

// Returns whether the kernels took the case.
bool check_copy(Random& random) {
    const std::array shape{random.between(1, 5), random.between(1, random.one_in(8) ? 1200 : 100),
                           random.between(1, 4)};
    const int item = random.one_in(2) ? 1 : 2 * random.between(1, 2);
    const Array source(random, shape, item, Array::Source);
    Arrays targets;
    const Array& target = targets.emplace_back(random, shape, item, Array::Target);
    CopyAxis axes[3];
    for (int k = 0; k < 3; ++k) axes[k] = {shape[k], target.strides[k], source.strides[k]};
    Bytes expected;
    source.each(
        [&](const uint8_t* at, int, int, int) { expected.insert(expected.end(), at, at + item); });
    bool taken = false;
    for (int isa = 0; const Stages* stages = instruction_set(isa); ++isa) {
        const Bytes result = outcome(random, targets, item, stages->name, [&] {
            taken = copy(*stages, target.data, source.data, item, axes, 3);
        });
        expect(!taken || result == expected, stages->name, "copy differs");
    }
    return taken;
}

}  // namespace
}  // namespace neat::test

int main(int argc, char** argv) {
    using namespace neat::test;
    const unsigned cases = argc > 1 ? std::atoi(argv[1]) : 1000,
                   first = argc > 2 ? std::atoi(argv[2]) : 0;
    expect(neat::instruction_set(1), "scalar", "this CPU has no vector instruction set to compare");
    unsigned copies = 0;
    for (seed = first; seed < first + cases; ++seed) {
        Random random(seed);
        check_resample(random);
        check_convert(random);
        copies += check_copy(random);
    }
    std::printf("%s matches scalar: %u resamples, %u conversions, %u copies\n",
                neat::instruction_set(1)->name, cases, cases, copies);
}
