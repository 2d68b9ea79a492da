#include "ffi/runtime/network.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "ffi/runtime/interrupts.h"

namespace xpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kSpin(20);
constexpr std::chrono::microseconds kNap(100);

std::string header_of(uint64_t tag, size_t bytes) {
  const uint64_t words[] = {tag, bytes};
  static_assert(sizeof(words) == Network::Letters::kHeaderBytes);
  return {reinterpret_cast<const char*>(words), sizeof(words)};
}

}  // namespace

class Network::Deadline {
 public:
  explicit Deadline(Seconds timeout) : timeout_(timeout) {}

  Seconds elapsed() const { return Clock::now() - start_; }

  // Throws when the time is up, and at Ctrl-C.
  void check(size_t peer) const {
    if (elapsed() < next_check_) return;
    next_check_ = elapsed() + interrupts::kInterval;
    interrupts::check();
    if (elapsed() < timeout_) return;
    throw Error(ErrorCode::kDeadlineExceeded,
                "Process " + std::to_string(peer) + " did not join a collective in time. It has died, failed, or " +
                    "runs another program. If it is only slow, raise JAX_XPU_COLLECTIVE_TIMEOUT.");
  }

 private:
  Seconds timeout_;
  Clock::time_point start_ = Clock::now();
  mutable Seconds next_check_ = interrupts::kInterval;
};

void Network::swap(uint64_t tag, std::shared_ptr<Mail> mail, Seconds timeout) {
  std::lock_guard lock(swapping_);
  if (std::lock_guard failing(failing_); failure_) {
    throw Error(ErrorCode::kFailedPrecondition,
                std::string("The processes are out of step since an earlier error. Restart the job. The error was: ") +
                    failure_->what());
  }
  Deadline deadline(timeout);
  try {
    // In rising order, so that all processes agree on the order of the pairs.
    for (const auto& [peer, _] : *mail) {
      if (!connections_.contains(peer)) connect(peer, deadline);
    }
    undelivered_ = mail;
    deliver(tag, *mail, deadline);
    undelivered_.reset();
  } catch (const Error& error) {
    abandon(error);
    throw;
  }
}

void Network::abandon(const Error& reason) {
  std::lock_guard lock(failing_);
  if (!failure_) failure_ = reason;
}

void Network::connect(size_t peer, const Deadline& deadline) {
  auto connection = std::make_shared<Mpi::Connection>();
  std::future<void> done =
      connector_.post([self = shared_from_this(), peer, connection] { *connection = self->shake_hands(peer); });
  while (done.wait_for(interrupts::kInterval) != std::future_status::ready) deadline.check(peer);
  done.get();
  connections_[peer] = *connection;
}

Mpi::Connection Network::shake_hands(size_t peer) {
  if (!mpi_) mpi_ = std::make_unique<Mpi>(hooks_.find_library());
  auto [first, second] = std::minmax(process_, peer);
  std::string key = "port/" + std::to_string(first) + "/" + std::to_string(second);
  if (process_ == second) return mpi_->connect(hooks_.look_up(key));
  std::string port = mpi_->open_port();
  hooks_.publish(key, port);
  return mpi_->accept(port);
}

void Network::deliver(uint64_t tag, Mail& mail, const Deadline& deadline) {
  std::vector<std::pair<size_t, Mpi::Request>> requests;
  for (auto& [peer, letters] : mail) {
    auto& [outgoing, incoming] = letters;
    outgoing.replace(0, Letters::kHeaderBytes, header_of(tag, outgoing.size()));
    requests.emplace_back(peer, mpi_->receive(connections_[peer], incoming.data(), incoming.size()));
    requests.emplace_back(peer, mpi_->send(connections_[peer], outgoing.data(), outgoing.size()));
  }
  for (auto& [peer, request] : requests) {
    while (!mpi_->is_done(request)) {
      deadline.check(peer);
      deadline.elapsed() < kSpin ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
    }
  }
  for (const auto& [peer, letters] : mail) {
    if (letters.incoming.starts_with(header_of(tag, letters.incoming.size()))) continue;
    throw Error(ErrorCode::kFailedPrecondition,
                "Process " + std::to_string(peer) + " is at another collective than this one. All processes must " +
                    "run the same programs in the same order.");
  }
}

}  // namespace xpu
