#pragma once

#include <mutex>
#include <vector>

#include "xla_plugin/device.h"

struct PJRT_Buffer {
 public:
  PJRT_Buffer(PJRT_Device* device, xpu::Array array) : device(device), array_(std::move(array)) {}
  // One that was never made. Each use gives the reason.
  PJRT_Buffer(PJRT_Device* device, const xpu::DType& dtype, xpu::Shape shape, xpu::Error reason)
      : device(device), array_{nullptr, &dtype, std::move(shape)}, failure_(std::move(reason)) {}

  // A new reference to its memory. Throws if it was deleted.
  xpu::Array array() const;
  const xpu::DType& dtype() const { return *array_.dtype; }
  const xpu::Shape& shape() const { return array_.shape; }
  bool is_deleted() const;
  void drop_memory();

  // A pin keeps the memory alive and unchanged for someone outside JAX.
  void pin();
  void unpin();

  PJRT_Device* const device;

 private:
  mutable std::mutex mutex_;
  xpu::Array array_;
  std::optional<xpu::Error> failure_;
  std::vector<xpu::StorageRef> pins_;
};

namespace xpu::pjrt {

void define_buffer_api(PJRT_Api& api);

}  // namespace xpu::pjrt
