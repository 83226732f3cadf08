// Prepares the items of a sequence on other threads, ahead of their use.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <utility>

namespace cairn::data {

// Items come in their order, whichever thread is first. Use it from one thread.
template <typename Item>
class Prefetcher {
 public:
  // Up to `threads` calls of make(0) ... make(count - 1) run at once.
  Prefetcher(size_t count, size_t threads, std::function<Item(size_t)> make)
      : count_(count), make_(std::move(make)) {
    for (size_t i = 0; i < threads; ++i) StartAnother();
  }
  Prefetcher(const Prefetcher&) = delete;

  bool done() const { return ahead_.empty(); }

  Item Next() {
    Item item = ahead_.front().get();
    ahead_.pop_front();
    StartAnother();
    return item;
  }

 private:
  void StartAnother() {
    if (started_ < count_)
      ahead_.push_back(std::async(std::launch::async, std::cref(make_), started_++));
  }

  const size_t count_;
  const std::function<Item(size_t)> make_;
  size_t started_ = 0;
  std::deque<std::future<Item>> ahead_;  // Last, since destroying it waits for the threads.
};

}  // namespace cairn::data
