#include "ffi/runtime/lookahead.h"

#include <algorithm>

namespace xpu {
namespace {

// Walks the program without running it.
struct Lookahead {
  Symbols symbols;
  std::vector<bool> known;
  std::vector<Miss> misses;
  bool will_fail = false;

  void walk(const Commands& commands) {
    for (const Command& command : commands) {
      if (!will_fail) std::visit(*this, command.value);
    }
  }

  void operator()(const command::Assign& assign) {
    if (known[assign.symbol] || !assign.value.reads_only(known)) return;
    symbols[assign.symbol] = assign.value.evaluate(symbols);
    known[assign.symbol] = true;
  }

  void operator()(const command::Check& check) {
    will_fail = check.condition.reads_only(known) && check.condition.evaluate(symbols) == 0;
  }

  void operator()(const command::While& loop) {
    walk(loop.condition);
    walk(loop.body);
  }

  void operator()(const command::Case& choice) {
    for (const Commands& branch : choice.branches) walk(branch);
  }

  void operator()(const command::Dispatch& dispatch) {
    if (&dispatch == misses[0].dispatch) return;
    if (!std::ranges::all_of(dispatch.symbols, [&](size_t symbol) { return known[symbol]; })) return;
    if (const command::Variant* variant = dispatch.variants->find(symbols)) {
      walk(variant->commands);
    } else {
      misses.push_back({&dispatch, symbols});
    }
  }

  void operator()(const auto&) {}
};

}  // namespace

std::vector<Miss> foresee_misses(const Program& program, const command::Dispatch& missed, const Symbols& symbols,
                                 const std::vector<bool>& known) {
  Lookahead lookahead{symbols, known, {{&missed, symbols}}};
  lookahead.walk(program.commands);
  return std::move(lookahead.misses);
}

}  // namespace xpu
