#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace xpu {

// Wide enough for a sum or a difference of 64-bit data, signed or not, such as the trips of a loop with far bounds.
using Integer = __int128;
using Symbols = std::vector<Integer>;

std::string to_text(Integer value);

// An integer expression over a call's symbols. It is exact, or it throws.
class Formula {
 public:
  enum class Operator : uint8_t { kConstant, kSymbol, kAdd, kMul, kFloorDiv, kMod, kMin, kMax, kLess, kEqual };

  Formula(Integer constant = 0) : value_(constant) {}
  static Formula symbol(size_t index);
  // `name` is the operator's spelling in program.py.
  static Formula binary(std::string_view name, Formula left, Formula right);

  bool is_constant() const { return operator_ == Operator::kConstant; }
  bool is_symbol() const { return operator_ == Operator::kSymbol; }
  // The constant, or the symbol's index.
  int64_t value() const { return static_cast<int64_t>(value_); }

  Integer evaluate(std::span<const Integer> symbols) const {
    if (is_constant()) return value_;
    return is_symbol() ? symbols[value()] : evaluate_operator(symbols);
  }
  bool reads_only(const std::vector<bool>& known) const;

 private:
  Integer evaluate_operator(std::span<const Integer> symbols) const;

  Integer value_;
  std::vector<Formula> operands_;
  Operator operator_ = Operator::kConstant;
};

}  // namespace xpu
