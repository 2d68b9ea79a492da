#include "ffi/runtime/team.h"

#include <utility>

#include "ffi/runtime/interrupts.h"

namespace xpu {
namespace {

// Threads for one run. They are never shared, so that a callback may start another run.
class Crew {
 public:
  explicit Crew(size_t count) {
    std::lock_guard lock(pool().mutex);
    std::vector<Worker*>& idle = pool().idle;
    while (workers_.size() < count) {
      workers_.push_back(idle.empty() ? new Worker : idle.back());
      if (!idle.empty()) idle.pop_back();
    }
  }

  ~Crew() {
    std::lock_guard lock(pool().mutex);
    pool().idle.insert(pool().idle.end(), workers_.rbegin(), workers_.rend());
  }

  Worker& operator[](size_t index) { return *workers_[index]; }

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<Worker*> idle;
  };

  static Pool& pool() {
    static Pool* const kept = new Pool;  // a forked child could not join its threads
    return *kept;
  }

  std::vector<Worker*> workers_;
};

}  // namespace

Team::Team(std::vector<std::shared_ptr<Executable>> executables, std::vector<size_t> processes,
           std::shared_ptr<Network> network, Seconds timeout, bool may_wait)
    : executables_(std::move(executables)),
      roster_{{}, std::move(processes), std::move(network), timeout},
      may_wait_(may_wait) {
  for (size_t rank = 0; rank < executables_.size(); ++rank) {
    roster_.queues.push_back(executables_[rank] ? &executables_[rank]->queue() : nullptr);
    if (executables_[rank]) local_ranks_.push_back(rank);
  }
}

std::vector<std::vector<Array>> Team::run(std::vector<Call> calls) const {
  std::vector<std::vector<Array>> results(calls.size());
  auto run_one = [&](size_t index) {
    results[index] = local(index).run(std::move(calls[index].arguments), std::move(calls[index].options));
  };
  if (!may_wait_ || calls.empty()) {
    for (size_t index = 0; index < calls.size(); ++index) run_one(index);
    return results;
  }

  local(0).queue().device();  // throws in a forked child, which has none of the threads
  Meeting meeting(roster_);
  auto guarded = [&](auto action) {
    try {
      action();
    } catch (const std::exception&) {
      meeting.fail(current_error());
    }
  };
  auto attend = [&](size_t index) {
    const std::atomic<bool>* outer = std::exchange(interrupts::stop, &meeting.has_failed());
    calls[index].options.meeting = &meeting;
    calls[index].options.rank = local_ranks_[index];
    guarded([&] { run_one(index); });
    meeting.leave(local_ranks_[index]);
    interrupts::stop = outer;
  };
  Crew crew(calls.size() - 1);
  std::vector<std::future<void>> others;
  guarded([&] {
    for (size_t index = 1; index < calls.size(); ++index) {
      others.push_back(crew[index - 1].post([&attend, index] { attend(index); }));
    }
  });
  attend(0);
  for (std::future<void>& other : others) {
    while (other.wait_for(interrupts::kInterval) != std::future_status::ready) guarded(interrupts::check);
  }
  meeting.close();
  return results;
}

}  // namespace xpu
