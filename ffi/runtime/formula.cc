#include "ffi/runtime/formula.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ffi/drivers/error.h"

namespace xpu {
namespace {

using Operator = Formula::Operator;

constexpr std::pair<std::string_view, Operator> kOperators[] = {
    {"add", Operator::kAdd}, {"mul", Operator::kMul}, {"floordiv", Operator::kFloorDiv}, {"mod", Operator::kMod},
    {"min", Operator::kMin}, {"max", Operator::kMax}, {"lt", Operator::kLess},           {"eq", Operator::kEqual},
};

[[noreturn]] void overflow() { throw Error(ErrorCode::kInvalidArgument, "A size does not fit in 64 bits."); }

Integer multiply(Integer left, Integer right) {
  Integer product;
  if (__builtin_mul_overflow(left, right, &product)) overflow();
  return product;
}

// The usual case, which divides several times as fast.
bool are_unsigned_words(Integer left, Integer right) { return (left | right) >> 64 == 0; }

Integer floor_mod(Integer left, Integer right) {
  if (right == 0 || right == -1) return 0;
  if (are_unsigned_words(left, right)) return static_cast<uint64_t>(left) % static_cast<uint64_t>(right);
  Integer remainder = left % right;
  return remainder != 0 && (remainder < 0) != (right < 0) ? remainder + right : remainder;
}

Integer floor_divide(Integer left, Integer right) {
  if (right == 0 || right == -1) return multiply(left, right);
  if (are_unsigned_words(left, right)) return static_cast<uint64_t>(left) / static_cast<uint64_t>(right);
  return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

}  // namespace

std::string to_text(Integer value) {
  if (value == static_cast<int64_t>(value)) return std::to_string(static_cast<int64_t>(value));
  return to_text(value / 10) + static_cast<char>('0' + std::abs(static_cast<int>(value % 10)));
}

Formula Formula::symbol(size_t index) {
  Formula formula(static_cast<int64_t>(index));
  formula.operator_ = Operator::kSymbol;
  return formula;
}

Formula Formula::binary(std::string_view name, Formula left, Formula right) {
  for (auto [spelling, op] : kOperators) {
    if (spelling != name) continue;
    Formula formula;
    formula.operator_ = op;
    formula.operands_.reserve(2);
    formula.operands_.push_back(std::move(left));
    formula.operands_.push_back(std::move(right));
    return formula;
  }
  throw Error(ErrorCode::kInternal, "Unknown operator in a size: " + std::string(name) + ".");
}

bool Formula::reads_only(const std::vector<bool>& known) const {
  if (is_symbol()) return known[value()];
  return std::ranges::all_of(operands_, [&](const Formula& operand) { return operand.reads_only(known); });
}

Integer Formula::evaluate_operator(std::span<const Integer> symbols) const {
  Integer left = operands_[0].evaluate(symbols);
  Integer right = operands_[1].evaluate(symbols);
  switch (operator_) {
    case Operator::kAdd:
      if (__builtin_add_overflow(left, right, &left)) overflow();
      return left;
    case Operator::kMul:
      return multiply(left, right);
    case Operator::kFloorDiv:
      return floor_divide(left, right);
    case Operator::kMod:
      return floor_mod(left, right);
    case Operator::kMin:
      return std::min(left, right);
    case Operator::kMax:
      return std::max(left, right);
    case Operator::kLess:
      return left < right;
    default:
      return left == right;
  }
}

}  // namespace xpu
