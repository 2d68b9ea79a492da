#include "ffi/runtime/meeting.h"

#include <algorithm>
#include <limits>

#include "ffi/runtime/interrupts.h"

namespace xpu {
namespace {

constexpr size_t kEveryone = std::numeric_limits<size_t>::max();

std::string device_text(size_t rank) { return "Device " + std::to_string(rank) + " of the program"; }

Error out_of_step(size_t rank, const std::string& what) {
  return Error(ErrorCode::kFailedPrecondition, device_text(rank) + " " + what + ". All devices of a collective must " +
                                                   "reach it: look for a branch or a loop that differs between them.");
}

}  // namespace

Meeting::Meeting(const Roster& roster) : roster_(roster), seats_(roster.queues.size()) {
  for (size_t rank = 0; rank < seats_.size(); ++rank) {
    if (roster.queues[rank]) local_ranks_.push_back(rank);
  }
}

template <typename Missing>
void Meeting::wait(Lock& lock, size_t rank, Missing missing) {
  auto start = std::chrono::steady_clock::now();
  while (std::optional<size_t> peer = missing()) {
    if (has_failed_) throw interrupts::stopped();
    if (seats_[rank].changed.wait_for(lock, interrupts::kInterval) == std::cv_status::no_timeout) continue;
    if (*peer != kEveryone && std::chrono::steady_clock::now() - start > roster_.timeout) {
      throw Error(ErrorCode::kDeadlineExceeded,
                  device_text(*peer) + " did not join a collective in time. If it is only slow, as in a long " +
                      "callback, raise JAX_XPU_COLLECTIVE_TIMEOUT.");
    }
    lock.unlock();
    interrupts::check();
    lock.lock();
  }
}

void Meeting::start(size_t rank, Submission& submission, size_t name, Exchange exchange) {
  Flight& flight = seats_[rank].flights.emplace_back();
  std::tie(flight.rank, flight.name, flight.target) = std::tie(rank, name, exchange.target);
  std::vector<Loan::Part> parts;
  for (const auto& [peer, offset, bytes] : exchange.sends) parts.push_back({roster_.queues[peer], offset, bytes});
  Signal ready = submission.signal();
  flight.loan.emplace(submission, exchange.source, parts, ready);

  std::vector<Parcel> parcels;
  std::vector<Pickup> pickups;
  submission.unlocked([&](Ticket) {
    Lock lock(mutex_);
    for (size_t index = 0; index < parts.size(); ++index) {
      if (!parts[index].reader) continue;
      Seat& seat = seats_[exchange.sends[index].peer];
      seat.inbox.push_back({&flight, exchange.tag, flight.loan->offer(index)});
      ++flight.readers_to_come;
      if (seat.inbox.size() >= seat.awaited) seat.changed.notify_one();
    }
    parcels = collect(lock, rank, exchange);
    lock.unlock();
    if (exchange.crosses_processes) ship(rank, exchange, flight, pickups);
  });
  auto parcel = parcels.begin();
  for (const Exchange::Piece& piece : exchange.receives) {
    if (roster_.queues[piece.peer]) pickups.push_back({exchange.target->address() + piece.offset, parcel++->offer});
  }
  flight.copied = pick_up(submission, pickups, ready);

  Lock lock(mutex_);
  for (const Parcel& read : parcels) {
    if (flight.copied.event) read.flight->readers.push_back(flight.copied);
    if (--read.flight->readers_to_come == 0) seats_[read.flight->rank].changed.notify_one();
  }
}

std::vector<Meeting::Parcel> Meeting::collect(Lock& lock, size_t rank, const Exchange& exchange) {
  Seat& seat = seats_[rank];
  auto is_local = [&](const Exchange::Piece& piece) { return roster_.queues[piece.peer] != nullptr; };
  seat.awaited = std::ranges::count_if(exchange.receives, is_local);
  std::vector<Parcel> parcels;
  for (const Exchange::Piece& piece : exchange.receives) {
    if (!is_local(piece)) continue;
    auto next = [&] { return std::ranges::find(seat.inbox, piece.peer, [](Parcel& x) { return x.flight->rank; }); };
    wait(lock, rank, [&]() -> std::optional<size_t> {
      if (next() != seat.inbox.end()) return std::nullopt;
      if (seats_[piece.peer].has_left && !has_failed_) throw out_of_step(piece.peer, "ended before a collective");
      return piece.peer;
    });
    parcels.push_back(*next());
    seat.inbox.erase(next());
    --seat.awaited;
    if (parcels.back().tag != exchange.tag) throw out_of_step(piece.peer, "is at another collective");
    if (size_t sent = parcels.back().offer.bytes; sent != piece.bytes) {
      throw Error(ErrorCode::kInvalidArgument, device_text(piece.peer) + " sends " + std::to_string(sent) +
                                                   " bytes where device " + std::to_string(rank) + " expects " +
                                                   std::to_string(piece.bytes) + ".");
    }
  }
  return parcels;
}

// All devices of the process come here, in the program's order, so that the processes' messages match.
void Meeting::ship(size_t rank, const Exchange& exchange, Flight& flight, std::vector<Pickup>& pickups) {
  std::map<std::pair<size_t, size_t>, size_t> counts;
  auto key_of = [&](size_t peer, size_t sender, size_t receiver) {
    return Shipment::Key{roster_.processes[peer], sender, exchange.is_broadcast ? kEveryone : receiver,
                         counts[{sender, receiver}]++};
  };
  std::map<Shipment::Key, Offer> outgoing;
  for (size_t index = 0; index < exchange.sends.size(); ++index) {
    size_t peer = exchange.sends[index].peer;
    if (!roster_.queues[peer]) outgoing.emplace(key_of(peer, rank, peer), flight.loan->offer(index));
  }
  for (const auto& [_, offer] : outgoing) {
    if (offer.ready.event) offer.ready.event->wait();
  }

  Lock lock(mutex_);
  if (!shipment_) shipment_ = std::make_shared<Shipment>();
  std::shared_ptr<Shipment> shipment = shipment_;
  shipment->outgoing.merge(outgoing);
  std::vector<std::pair<char*, const Offer*>> expected;
  for (const auto& [peer, offset, bytes] : exchange.receives) {
    if (roster_.queues[peer]) continue;
    auto entry = shipment->incoming.emplace(key_of(peer, peer, rank), Offer{nullptr, bytes, {}}).first;
    expected.emplace_back(exchange.target->address() + offset, &entry->second);
  }
  shipment->devices.push_back(rank);
  if (shipment->devices.size() == local_ranks_.size()) {
    shipment_.reset();
    lock.unlock();
    std::shared_ptr<Network::Mail> mail = send_off(*shipment, exchange.tag);
    lock.lock();
    shipment->mail = std::move(mail);
    wake_all();
  }
  wait(lock, rank, [&]() -> std::optional<size_t> {
    if (shipment->mail) return std::nullopt;
    for (size_t peer : local_ranks_) {
      if (std::ranges::count(shipment->devices, peer)) continue;
      if (seats_[peer].has_left && !has_failed_) throw out_of_step(peer, "ended before a collective");
      return peer;
    }
    return kEveryone;  // the network keeps the time
  });
  flight.mail = shipment->mail;
  for (const auto& [target, offer] : expected) pickups.push_back({target, *offer});
}

std::shared_ptr<Network::Mail> Meeting::send_off(Shipment& shipment, uint64_t tag) {
  auto mail = std::make_shared<Network::Mail>();
  auto letters = [&](const Shipment::Key& key) -> Network::Letters& { return (*mail)[std::get<0>(key)]; };
  for (const auto& [key, offer] : shipment.outgoing) letters(key).outgoing.append(offer.address, offer.bytes);
  for (const auto& [key, offer] : shipment.incoming) letters(key).incoming.append(offer.bytes, '\0');
  roster_.network->swap(tag, mail, roster_.timeout);
  std::map<size_t, size_t> offsets;
  for (auto& [key, offer] : shipment.incoming) {
    size_t& offset = offsets.emplace(std::get<0>(key), Network::Letters::kHeaderBytes).first->second;
    offer.address = letters(key).incoming.data() + offset;
    offset += offer.bytes;
  }
  return mail;
}

void Meeting::finish(size_t rank, Submission& submission, size_t name) {
  std::list<Flight>& flights = seats_[rank].flights;
  auto flight = std::ranges::find(flights, name, &Flight::name);
  if (flight == flights.end()) throw Error(ErrorCode::kInternal, "A program finishes an exchange that it never began.");
  submission.unlocked([&](Ticket) {
    Lock lock(mutex_);
    wait(lock, rank, [&]() -> std::optional<size_t> {
      if (flight->readers_to_come == 0) return std::nullopt;
      for (size_t peer : local_ranks_) {
        if (std::ranges::count(seats_[peer].inbox, &*flight, &Parcel::flight) == 0) continue;
        if (seats_[peer].has_left && !has_failed_) throw out_of_step(peer, "ended before a collective");
        return peer;
      }
      return kEveryone;  // they have come, and are queueing their copies
    });
  });
  submission.wait_for(flight->copied);
  submission.wait_for(flight->loan->staged());
  for (const Signal& reader : flight->readers) {
    if (reader.event != flight->copied.event) submission.wait_for(reader);
  }
  if (flight->mail) submission.keep(std::move(flight->mail));
  flights.erase(flight);
}

void Meeting::leave(size_t rank) {
  Lock lock(mutex_);
  seats_[rank].has_left = true;  // whoever waits for it sees that within an interval
}

void Meeting::fail(const Error& error) {
  Lock lock(mutex_);
  if (!failure_ || error.code() == ErrorCode::kCancelled) failure_ = error;
  has_failed_ = true;
  wake_all();
}

void Meeting::wake_all() {
  for (size_t rank : local_ranks_) seats_[rank].changed.notify_one();
}

void Meeting::close() {
  if (!failure_) return;
  for (size_t rank : local_ranks_) roster_.queues[rank]->drain_transfers();
  if (roster_.network) roster_.network->abandon(*failure_);
  throw *failure_;
}

}  // namespace xpu
