#include "pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace neat {
namespace {

constexpr size_t kMaxWorkers = 255;
// A caller that sleeps takes about this long to wake, and its helpers are usually done sooner.
constexpr std::chrono::microseconds kPatience{100};

// One call. It lives on the caller's stack, and the caller stays until every helper has left.
struct Batch {
    const std::function<void(size_t)>& task;
    size_t count;
    size_t seats;  // helpers still wanted
    std::atomic<size_t> next{0};
    std::atomic<int> helpers{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};

    void work() {
        try {
            for (size_t index; (index = next++) < count;) task(index);
        } catch (...) {
            if (!failed.exchange(true)) error = std::current_exception();
        }
    }
};

class Pool {
public:
    void run(Batch& batch) {
        const size_t seats = batch.seats;
        std::unique_lock lock(mutex_);
        hire(seats);
        open_.push_back(&batch);
        lock.unlock();
        for (size_t i = 0; i < seats; ++i) posted_.notify_one();
        batch.work();

        lock.lock();
        open_.erase(std::remove(open_.begin(), open_.end(), &batch), open_.end());
        lock.unlock();
        const auto deadline = std::chrono::steady_clock::now() + kPatience;
        while (batch.helpers > 0 && std::chrono::steady_clock::now() < deadline) {
        }
        if (batch.helpers == 0) return;
        lock.lock();
        left_.wait(lock, [&] { return batch.helpers == 0; });
    }

private:
    void hire(size_t wanted) {
        try {
            for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
        } catch (const std::system_error&) {
            // The system allows no more threads, and the caller can do the work alone.
        }
    }

    void serve() {
        std::unique_lock lock(mutex_);
        for (;;) {
            posted_.wait(lock, [&] { return !open_.empty(); });
            Batch& batch = *open_.front();
            if (--batch.seats == 0) open_.erase(open_.begin());
            ++batch.helpers;
            lock.unlock();
            batch.work();
            lock.lock();
            if (--batch.helpers == 0) left_.notify_all();
        }
    }

    std::mutex mutex_;
    std::condition_variable posted_, left_;
    std::vector<Batch*> open_;
    size_t workers_ = 0;
};

// Never destroyed, since its threads outlive static destructors. A forked child has none of them
// and may have its mutex locked for good, so the child starts afresh.
std::atomic<Pool*> current{nullptr};

#ifndef _WIN32
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
#endif

Pool& pool() {
    Pool* existing = current;
    if (existing) return *existing;
    Pool* fresh = new Pool;
    if (current.compare_exchange_strong(existing, fresh)) return *fresh;
    delete fresh;
    return *existing;
}

}  // namespace

void parallel_for(size_t count, int threads, const std::function<void(size_t)>& task) {
    if (count < 2 || threads < 2) {
        for (size_t index = 0; index < count; ++index) task(index);
        return;
    }
    Batch batch{task, count, std::min({count - 1, size_t(threads) - 1, kMaxWorkers})};
    pool().run(batch);
    if (batch.error) std::rethrow_exception(batch.error);
}

}  // namespace neat
