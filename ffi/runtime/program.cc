#include "ffi/runtime/program.h"

#include <utility>

namespace xpu::command {

struct Variants::Node {
  Variant variant;
  std::atomic<Node*> next = nullptr;
};

Variants::~Variants() {
  for (Node* node = first_; node;) delete std::exchange(node, node->next.load());
}

const Variant* Variants::find(std::span<const Integer> symbols) const {
  for (const Node* node = first_; node; node = node->next) {
    if (node->variant.guard.evaluate(symbols) != 0) return &node->variant;
  }
  return nullptr;
}

void Variants::add(Variant variant) {
  Node* added = new Node{std::move(variant)};
  std::atomic<Node*>* link = &first_;
  for (Node* next = nullptr; !link->compare_exchange_strong(next, added); next = nullptr) link = &next->next;
}

}  // namespace xpu::command
