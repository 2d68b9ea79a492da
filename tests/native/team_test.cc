// Exchanges and copies between devices: peers, devices that must stage, and one of another driver.
#include "ffi/runtime/team.h"

#include "tests/native/rig.h"

namespace xpu::test {
namespace {

constexpr size_t kDevices = 4;

std::vector<Rig> four_devices(const Rig& rig) {
  std::vector<Rig> rigs{rig, rig, rig, Rig(Kind::kGpu)};
  rigs[1].queue = Queue::open(rig.driver, 0, {});
  rigs[2].queue = Queue::open(rig.driver, 0, {.use_peer_copies = false});
  return rigs;
}

// In each round a device adds 1, hands the result to the next, and writes over the memory as soon as it may.
Program ring(const Rig& rig, size_t rank, int rounds) {
  Program program = rig.program();
  program.buffer_count = 3;
  Formula bytes = Formula::binary("mul", rig.size, 4);
  auto shift = rig.kernel();
  auto add = [&](auto command) { program.commands.push_back({std::move(command)}); };
  add(command::Copy{1, 0, bytes});
  for (int round = 0; round < rounds; ++round) {
    add(command::Allocate{2, bytes});
    add(command::Launch{shift, {2, 1, 1, rig.size}, {1, 1, 1}, "shift"});
    add(command::Release{1});
    add(command::Allocate{1, bytes});
    size_t next = (rank + 1) % kDevices, previous = (rank + kDevices - 1) % kDevices;
    add(command::StartExchange{2, 1, {{next, 0, bytes}}, {{previous, 0, bytes}}, static_cast<uint64_t>(round)});
    add(command::Release{2});
    add(command::FinishExchange{1});
  }
  return program;
}

Team team_of(const std::vector<Rig>& rigs, const std::function<Program(size_t)>& program_of) {
  std::vector<std::shared_ptr<Executable>> executables;
  for (size_t rank = 0; rank < kDevices; ++rank) executables.push_back(rigs[rank].load(program_of(rank)));
  return Team(executables, std::vector<size_t>(kDevices), nullptr, Seconds(60), true);
}

std::vector<std::vector<Array>> run(const Team& team, const std::vector<Rig>& rigs, size_t count) {
  std::vector<Team::Call> calls(kDevices);
  for (size_t rank = 0; rank < kDevices; ++rank) calls[rank].arguments = {rigs[rank].put(counting(count, 100 * rank))};
  return team.run(std::move(calls));
}

TEST(threads_pass_arrays_round_a_ring_of_devices) {
  std::vector<Rig> rigs = four_devices(rig);
  Team team = team_of(rigs, [&](size_t rank) { return ring(rigs[rank], rank, 5); });
  on_eight_threads([&](int thread) {
    size_t count = thread < 7 ? 100 + thread : 140'000;  // the last is too large to be copied on the spot
    std::vector<std::vector<Array>> results = run(team, rigs, count);
    for (size_t rank = 0; rank < kDevices; ++rank) {
      EXPECT(values_of(results[rank][0]) == counting(count, 100 * ((rank + 3) % kDevices) + 5));
    }
  });
}

TEST(a_failure_between_the_start_and_the_finish_stops_all_devices) {
  std::vector<Rig> rigs = four_devices(rig);
  Team team = team_of(rigs, [&](size_t rank) {
    Program program = ring(rigs[rank], rank, rank == 1 ? 2 : 5);
    if (rank == 1) program.commands.back() = {command::Check{0, "It went wrong.", {}}};
    return program;
  });
  EXPECT(error_of([&] { run(team, rigs, 140'000); }) == "It went wrong.");
}

TEST(threads_copy_between_devices_in_all_directions) {
  std::vector<Rig> rigs = four_devices(rig);
  on_eight_threads([&](int thread) {
    Array array = rigs[thread % kDevices].put(counting(5000, thread));
    for (int hop = 1; hop <= 6; ++hop) {
      const Rig& next = rigs[(thread + hop * (thread < 4 ? 1 : 3)) % kDevices];
      array = next.load(next.chain(1))->run({copy_to(*next.queue, array)})[0];
    }
    EXPECT(values_of(array) == counting(5000, thread + 6));
  });
}

TEST(host_transfers_pass_a_busy_queue) {
  if (rig.kind == Kind::kCpu) return;
  const Values values = counting(1'300'000);
  auto chain = rig.load(rig.chain(4));
  Array early = rig.put(values);
  rig.queue->wait(early.ready);

  std::promise<void> gate;
  auto closed = std::make_shared<FakeEvent>();
  closed->done = gate.get_future();
  Submission(*rig.queue).wait_for({closed, rig.queue->device().family()});
  chain->run({early});  // its result's memory is free at once, but the queue has yet to write it
  Array late = rig.put(values);
  EXPECT(values_of(early) == values && values_of(late) == values);
  gate.set_value();
  rig.queue->wait(rig.queue->last_ticket());
  EXPECT(values_of(late) == values);
}

}  // namespace
}  // namespace xpu::test
