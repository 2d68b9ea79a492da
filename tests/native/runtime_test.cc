#include "ffi/runtime/interrupts.h"
#include "ffi/runtime/submission.h"
#include "ffi/xla/host_arrays.h"
#include "tests/native/rig.h"

namespace xpu::test {
namespace {

constexpr size_t kLarge = kBriefCost / sizeof(int32_t);

TEST(threads_share_a_program_and_an_argument) {
  auto executable = rig.load(rig.chain(5));
  Array shared = rig.put(counting(9));
  on_eight_threads([&](int thread) {
    size_t count = thread == 0 ? kLarge : 10 * thread;
    std::vector<Array> own{rig.put(counting(count))};
    for (int call = 0; call < 4; ++call) {
      own = executable->run(std::move(own));
      EXPECT(values_of(executable->run({shared})[0]) == counting(9, 5));
    }
    EXPECT(values_of(own[0]) == counting(count, 20));
  });
}

TEST(threads_add_variants_while_others_run_them) {
  Program program = rig.program();
  program.commands.push_back({command::Dispatch{nullptr, {0}}});
  program.compile_hook = [&](const std::vector<Miss>& misses) {
    Integer size = misses[0].symbols[0];
    command::Variant variant{Formula::binary("eq", rig.size, size), {}};
    variant.commands.push_back({command::Launch{rig.kernel(), {1, 0, size, rig.size}, {1, 1, 1}, "shift"}});
    misses[0].dispatch->variants->add(std::move(variant));
  };
  auto executable = rig.load(std::move(program));
  on_eight_threads([&](int) {
    for (int size = 1; size < 30; ++size) {
      EXPECT(values_of(executable->run({rig.put(counting(size))})[0]) == counting(size, size));
    }
  });
}

TEST(a_program_and_its_argument_are_dropped_in_flight) {
  std::vector<Array> results;
  for (int call = 0; call < 2; ++call) {
    auto executable = rig.load(rig.chain(5));
    for (int run = 0; run < 3; ++run) results.push_back(executable->run({rig.put(counting(kLarge, call))})[0]);
  }
  for (int index = 0; index < 6; ++index) EXPECT(values_of(results[index]) == counting(kLarge, index / 3 + 5));
}

TEST(a_hot_program_is_recorded_once) {
  auto executable = rig.load(rig.chain(200));
  Array argument = rig.put(counting(8));
  for (int call = 0; call < 10; ++call) EXPECT(values_of(executable->run({argument})[0]) == counting(8, 200));
  const GraphCounts& counts = rig.driver->counts;
  bool has_graphs = rig.queue->info().can_record_graphs;
  EXPECT(counts.records == (has_graphs ? 1 : 0));
  EXPECT(counts.replays == (has_graphs ? 9 : 0));
  EXPECT(counts.updates == 0);
}

TEST(new_shapes_update_a_graph_with_replays_in_flight) {
  auto executable = rig.load(rig.chain(6));
  std::vector<Array> results;
  for (int size = 1; size <= 50; ++size) results.push_back(executable->run({rig.put(counting(size))})[0]);
  for (int size = 1; size <= 50; ++size) EXPECT(values_of(results[size - 1]) == counting(size, 6));
  bool can_update = rig.queue->info().can_update_graphs;
  EXPECT(rig.driver->counts.records == (can_update ? 1 : 0));
  EXPECT(rig.driver->counts.replays == (can_update ? 49 : 0));
}

// Adds 1, and 1 more in each trip.
Program counted_loop(const Rig& rig, int64_t trips) {
  Program program = rig.chain(1);
  Formula trip = Formula::symbol(program.symbol_count++);
  command::While loop{{}, Formula::binary("lt", trip, trips), {}};
  loop.body.push_back({command::Launch{rig.kernel(), {1, 1, 1, rig.size}, {1, 1, 1}, "shift"}});
  loop.body.push_back({command::Assign{1, Formula::binary("add", trip, 1)}});
  program.commands.push_back({std::move(loop)});
  return program;
}

TEST(an_interrupt_ends_a_loop_while_other_threads_wait) {
  static thread_local bool is_interrupted = false;
  interrupts::hooks.check = [] {
    if (is_interrupted) throw Error(ErrorCode::kCancelled, "stopped");
  };
  auto endless = rig.load(counted_loop(rig, INT64_MAX)), brief = rig.load(counted_loop(rig, 20));
  Array argument = rig.put(counting(kLarge));
  {
    std::jthread other([&] { EXPECT(values_of(brief->run({argument})[0]) == counting(kLarge, 21)); });
    is_interrupted = true;
    EXPECT(error_of([&] { endless->run({argument}); }) == "stopped");
    is_interrupted = false;
  }
  EXPECT(values_of(brief->run({argument})[0]) == counting(kLarge, 21));
  interrupts::hooks = {};
}

TEST(graphs_can_be_turned_off) {
  Rig plain(rig.kind, {.use_graphs = false});
  auto executable = plain.load(plain.chain(20));
  for (int call = 0; call < 5; ++call) EXPECT(values_of(executable->run({plain.put({1})})[0]) == Values{21});
  EXPECT(plain.driver->counts.records == 0);
}

TEST(out_of_memory_empties_the_cache_and_then_fails) {
  auto allocate = [&](size_t eighths) {
    return Submission(*rig.queue).allocate(FakeDriver::kMemoryBytes / 8 * eighths);
  };
  rig.load(rig.chain(5))->run({rig.put(counting(kLarge))});
  allocate(3);
  StorageRef most = allocate(6);
  EXPECT(rig.queue->allocator().stats().bytes_reserved == most->size());
  EXPECT(error_of([&] { allocate(3); }).ends_with("25165824 bytes, as arrays hold 50331648 of its 67108864 bytes."));
  EXPECT(error_of([&] { allocate(9); }).ends_with("its largest allocation is 67108864 bytes."));
  EXPECT(allocate(2) != nullptr);
}

TEST(a_small_block_in_use_outlives_the_emptying_of_the_cache) {
  std::vector<Array> arrays;
  for (int index = 0; index < 100; ++index) arrays.push_back(rig.put(counting(20'000, index)));
  Array kept = arrays[50];
  arrays.clear();
  rig.queue->wait(rig.queue->last_ticket());
  EXPECT(rig.queue->allocator().trim());
  EXPECT(rig.queue->allocator().stats().bytes_reserved <= size_t{2} << 20);
  for (int index = 0; index < 100; ++index) arrays.push_back(rig.put(counting(20'000, -index)));
  EXPECT(values_of(kept) == counting(20'000, 50));
  for (int index = 0; index < 100; ++index) EXPECT(values_of(arrays[index]) == counting(20'000, -index));
}

TEST(checking_poisons_and_guards) {
  Rig checked(rig.kind, {.check_memory = true});
  auto run = [&](int64_t count) {
    Program program = checked.program();
    program.commands.push_back({command::Launch{checked.kernel(), {1, 0, 1, count}, {1, 1, 1}, "shift"}});
    Array held = checked.put({1, 2, 3});
    return values_of(checked.load(std::move(program))->run({held})[0]);
  };
  EXPECT(run(2) == (Values{2, 3, -1}));
  EXPECT(error_of([&] { run(4); }) == "Kernel shift stored past the end of a buffer of 12 bytes.");
}

TEST(strided_uploads) {
  Values host = counting(6);
  int64_t transposed[] = {4, 12}, reversed[] = {-12, 0};
  EXPECT(values_of(upload(*rig.queue, rig.int32, {3, 2}, host.data(), transposed)) == (Values{0, 3, 1, 4, 2, 5}));
  EXPECT(values_of(upload(*rig.queue, rig.int32, {2, 2}, &host[3], reversed)) == (Values{3, 3, 0, 0}));
}

TEST(host_arrays_are_read_and_written_where_they_lie) {
  alignas(64) int32_t argument[] = {1, 2, 3}, result[4] = {};
  auto executable = rig.load(rig.chain(2));
  for (int32_t* place : {result, result + 1}) {
    xla::run_on_host_arrays(*executable, {{argument, &rig.int32, {3}}}, {{place, &rig.int32, {3}}});
    EXPECT(Values(place, place + 3) == counting(3, 3));
    EXPECT(Values(argument, argument + 3) == counting(3, 1));
  }
}

TEST(profiles_count_the_launches_of_all_threads) {
  rig.queue->profile().start_totals();
  auto executable = rig.load(rig.chain(200));
  on_eight_threads([&](int) { executable->run({rig.put({1})}); });
  EXPECT(rig.queue->profile().totals().at("shift").launches == 1600);
}

TEST(formulas_at_the_edges) {
  auto evaluate = [](const char* name, Integer left, Integer right) {
    return Formula::binary(name, left, right).evaluate({});
  };
  EXPECT(evaluate("floordiv", -7, 2) == -4 && evaluate("mod", -7, 2) == 1);
  EXPECT(evaluate("floordiv", 7, 0) == 0 && evaluate("mod", INT64_MIN, -1) == 0);
  EXPECT(to_text(evaluate("floordiv", INT64_MIN, -1)) == "9223372036854775808");
  EXPECT(to_text(evaluate("add", INT64_MIN, -1)) == "-9223372036854775809");
  EXPECT(evaluate("mod", Integer{UINT64_MAX} + 6, 10) == 1 && evaluate("lt", -1, UINT64_MAX) == 1);
  EXPECT(error_of([&] { evaluate("mul", UINT64_MAX, UINT64_MAX); }) == "A size does not fit in 64 bits.");
}

}  // namespace
}  // namespace xpu::test
