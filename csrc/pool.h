// A thread pool that any number of callers may use at once, and that a forked child may use too.
#pragma once

#include <cstddef>
#include <functional>

namespace neat {

// Runs task(0) to task(count - 1) on the caller and up to threads - 1 workers. When all have
// ended, it rethrows the first exception of any.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& task);

}  // namespace neat
