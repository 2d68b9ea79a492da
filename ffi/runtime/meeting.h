// Where the devices of one run find each other. Their threads meet here to swap addresses and events; they do not
// wait for the devices, unless data must leave the process.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "ffi/runtime/network.h"
#include "ffi/runtime/peer_copy.h"

namespace xpu {

// Where the devices of a program are, by their rank in it.
struct Roster {
  std::vector<Queue*> queues;  // null for a device of another process
  std::vector<size_t> processes;
  std::shared_ptr<Network> network;  // null if all are in this one
  Seconds timeout;
};

// One device's part in an exchange. See `StartExchange` in compiler/xpu_compiler/program.py.
struct Exchange {
  struct Piece {
    size_t peer;
    size_t offset;
    size_t bytes;
  };

  StorageRef source;
  StorageRef target;
  std::vector<Piece> sends;
  std::vector<Piece> receives;
  uint64_t tag;
  bool is_broadcast;       // all of a device's sends are the same bytes
  bool crosses_processes;  // for any device of this process
};

class Meeting {
 public:
  explicit Meeting(const Roster& roster);

  // Queues the copies, once the peers have come to the same exchange. `name` tells it from the others under way.
  void start(size_t rank, Submission& submission, size_t name, Exchange exchange);
  // Makes the device's later work wait for its copies, and for those that read its source.
  void finish(size_t rank, Submission& submission, size_t name);
  // The device will start no more exchanges.
  void leave(size_t rank);

  // Wakes and stops all the others. The first error is kept, but Ctrl-C goes before any other.
  void fail(const Error& error);
  const std::atomic<bool>& has_failed() const { return has_failed_; }
  // For when all have left. After a failure, waits for the copies that still use its buffers, and throws.
  void close();

 private:
  struct Flight {
    size_t rank = 0;
    size_t name = 0;
    StorageRef target;
    std::optional<Loan> loan;
    std::shared_ptr<Network::Mail> mail;
    Signal copied;
    size_t readers_to_come = 0;
    std::vector<Signal> readers;
  };
  struct Parcel {
    Flight* flight;
    uint64_t tag;
    Offer offer;
  };
  struct Seat {
    std::condition_variable changed;
    std::vector<Parcel> inbox;
    size_t awaited = 0;  // parcels, fewer than which are not worth waking for
    bool has_left = false;
    std::list<Flight> flights;
  };
  // What this process's devices swap with other processes in one exchange.
  struct Shipment {
    // The process, the sender, the receiver, and which of the pieces between those two.
    using Key = std::tuple<size_t, size_t, size_t, size_t>;

    std::map<Key, Offer> outgoing;
    std::map<Key, Offer> incoming;
    std::vector<size_t> devices;  // that have come
    std::shared_ptr<Network::Mail> mail;  // once it has come
  };

  using Lock = std::unique_lock<std::mutex>;

  std::vector<Parcel> collect(Lock& lock, size_t rank, const Exchange& exchange);
  void ship(size_t rank, const Exchange& exchange, Flight& flight, std::vector<Pickup>& pickups);
  std::shared_ptr<Network::Mail> send_off(Shipment& shipment, uint64_t tag);
  // `missing` gives a device that it still waits for, or none.
  template <typename Missing>
  void wait(Lock& lock, size_t rank, Missing missing);
  void wake_all();

  const Roster& roster_;
  std::mutex mutex_;
  std::vector<Seat> seats_;
  std::vector<size_t> local_ranks_;
  std::shared_ptr<Shipment> shipment_;
  std::atomic<bool> has_failed_ = false;
  std::optional<Error> failure_;
};

}  // namespace xpu
