#include "xla_plugin/buffer.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "ffi/runtime/submission.h"
#include "ffi/runtime/transfer.h"
#include "xla_plugin/element_type.h"
#include "xla_plugin/event.h"

xpu::Array PJRT_Buffer::array() const {
  std::lock_guard lock(mutex_);
  if (array_.storage) return array_;
  if (failure_) throw *failure_;
  throw xpu::Error(xpu::ErrorCode::kInvalidArgument,
                   "The array " + xpu::format_type(dtype(), shape()) + " has been deleted or donated.");
}

bool PJRT_Buffer::is_deleted() const {
  std::lock_guard lock(mutex_);
  return !array_.storage && !failure_;
}

void PJRT_Buffer::drop_memory() {
  std::lock_guard lock(mutex_);
  array_.storage.reset();
  failure_.reset();
}

void PJRT_Buffer::pin() {
  xpu::StorageRef storage = array().storage;
  std::lock_guard lock(mutex_);
  pins_.push_back(std::move(storage));
}

void PJRT_Buffer::unpin() {
  std::lock_guard lock(mutex_);
  if (pins_.empty()) throw xpu::Error(xpu::ErrorCode::kInvalidArgument, "The buffer has no external reference.");
  pins_.pop_back();
}

namespace xpu::pjrt {
namespace {

struct Substitution {
  const void* token = nullptr;
  const Array* array = nullptr;
};

thread_local Substitution substitution;
thread_local std::optional<Array>* interception = nullptr;

// Sets a variable for the length of a scope.
template <typename Value>
class Override {
 public:
  Override(Value& variable, Value value) : variable_(variable), former_(std::exchange(variable, value)) {}
  ~Override() { variable_ = former_; }

 private:
  Value& variable_;
  Value former_;
};

void require_row_major(const PJRT_Buffer_MemoryLayout* layout) {
  if (!layout || layout->type != PJRT_Buffer_MemoryLayout_Type_Tiled) return;
  std::span minor_to_major(layout->tiled.minor_to_major, layout->tiled.minor_to_major_size);
  if (layout->tiled.num_tiles == 0 && std::ranges::is_sorted(minor_to_major, std::greater())) return;
  throw Error(ErrorCode::kUnimplemented, "Platform xpu holds arrays in row-major layout only.");
}

PJRT_Device* destination(PJRT_Device* device, PJRT_Memory* memory) {
  return memory ? Memory::of(memory).device : device;
}

template <typename Make>
PJRT_Buffer* make_buffer(PJRT_Device* device, const DType& dtype, const Shape& shape, Make make) {
  PJRT_Buffer* buffer = nullptr;
  std::optional<Error> interruption = interruption_of([&] { buffer = new PJRT_Buffer(device, make()); });
  return interruption ? new PJRT_Buffer(device, dtype, shape, *interruption) : buffer;
}

void from_host(PJRT_Client_BufferFromHostBuffer_Args& args) {
  require_row_major(args.device_layout);
  PJRT_Device* device = destination(args.device, args.memory);
  if (substitution.array && args.data == substitution.token) {
    args.buffer = new PJRT_Buffer(device, *substitution.array);
  } else {
    Shape shape(args.dims, args.dims + args.num_dims);
    std::span strides(args.byte_strides, args.num_byte_strides);
    const DType& dtype = dtype_of(args.type);
    args.buffer =
        make_buffer(device, dtype, shape, [&] { return upload(device->queue(), dtype, shape, args.data, strides); });
  }
  args.done_with_host_buffer = new PJRT_Event;
}

void uninitialized(PJRT_Client_CreateUninitializedBuffer_Args& args) {
  require_row_major(args.shape_layout);
  PJRT_Device* device = destination(args.device, args.memory);
  Array array{nullptr, &dtype_of(args.shape_element_type), {args.shape_dims, args.shape_dims + args.shape_num_dims}};
  array.storage = Submission(device->queue()).allocate(array.bytes());
  args.buffer = new PJRT_Buffer(device, std::move(array));
}

void to_host(PJRT_Buffer_ToHostBuffer_Args& args) {
  require_row_major(args.host_layout);
  Array array = args.src->array();
  size_t bytes = host_byte_size(*array.dtype, array.shape);
  if (!args.dst) {
    args.dst_size = bytes;
    args.event = bytes == 0 ? new PJRT_Event : nullptr;  // an empty array's destination is null too
    return;
  }
  if (args.dst_size < bytes) throw Error(ErrorCode::kInvalidArgument, "The host buffer is smaller than the array.");
  PJRT_Device* device = args.src->device;
  if (device->queue().info().shares_host_memory) {
    auto copy = [array, host = args.dst] {
      std::copy_n(array.storage->address(), array.bytes(), static_cast<char*>(host));
      spread_in_place(*array.dtype, array.shape, host);
    };
    args.event = new PJRT_Event{device, array.ready, copy};
  } else if (is_worth_overtaking(array)) {
    auto copy = [array, host = static_cast<char*>(args.dst)] {
      array.storage->queue().bounce().download(host, array.storage->address(), array.bytes());
      spread_in_place(*array.dtype, array.shape, host);
    };
    args.event = new PJRT_Event{device, array.ready, copy};
  } else {
    Submission submission(device->queue());
    submission.download(args.dst, array.storage->address(), array.bytes());
    std::function<void()> spread;
    if (array.dtype->packed_bits) {
      spread = [dtype = array.dtype, shape = array.shape, host = args.dst] { spread_in_place(*dtype, shape, host); };
    }
    args.event = new PJRT_Event{device, submission.flush(), spread};
  }
}

void ready_event(PJRT_Buffer_ReadyEvent_Args& args) {
  // XLA ends the process if this call fails.
  args.event = new PJRT_Event{args.buffer->device};
  try {
    args.event->ticket = args.buffer->array().ready;
  } catch (const Error& error) {
    args.event->failure = error;
  }
}

PJRT_Buffer* copy(const PJRT_Buffer& buffer, PJRT_Device* device) {
  return make_buffer(device, buffer.dtype(), buffer.shape(), [&] { return copy_to(device->queue(), buffer.array()); });
}

void unsafe_pointer(PJRT_Buffer_UnsafePointer_Args& args) {
  Array array = args.buffer->array();
  args.buffer_pointer = reinterpret_cast<uintptr_t>(array.storage->address());
  if (interception) *interception = std::move(array);
}

void dimensions(const PJRT_Buffer& buffer, const int64_t*& sizes, size_t& rank) {
  sizes = buffer.shape().data();
  rank = buffer.shape().size();
}

}  // namespace

Array intercept_array(const std::function<void()>& ask_for_address) {
  std::optional<Array> array;
  Override scope(interception, &array);
  ask_for_address();
  if (!array) throw Error(ErrorCode::kInvalidArgument, "The array is not on an xpu device.");
  return *std::move(array);
}

void substitute_array(const Array& array, const void* token, const std::function<void()>& upload) {
  Override scope(substitution, {token, &array});
  upload();
}

void define_buffer_api(PJRT_Api& api) {
  define(api.PJRT_Client_BufferFromHostBuffer, from_host);
  define(api.PJRT_Client_CreateUninitializedBuffer, uninitialized);
  define(api.PJRT_Buffer_ToHostBuffer, to_host);
  define(api.PJRT_Buffer_ReadyEvent, ready_event);
  define(api.PJRT_Buffer_UnsafePointer, unsafe_pointer);
  define(api.PJRT_Buffer_Destroy, [](auto& args) { delete args.buffer; });
  define(api.PJRT_Buffer_Delete, [](auto& args) { args.buffer->drop_memory(); });
  define(api.PJRT_Buffer_IsDeleted, [](auto& args) { args.is_deleted = args.buffer->is_deleted(); });
  define(api.PJRT_Buffer_ElementType, [](auto& args) { args.type = element_type_of(args.buffer->dtype()); });
  define(api.PJRT_Buffer_Dimensions, [](auto& args) { dimensions(*args.buffer, args.dims, args.num_dims); });
  define(api.PJRT_Buffer_UnpaddedDimensions,
         [](auto& args) { dimensions(*args.buffer, args.unpadded_dims, args.num_dims); });
  define(api.PJRT_Buffer_DynamicDimensionIndices, [](auto& args) {
    args.dynamic_dim_indices = nullptr;
    args.num_dynamic_dims = 0;
  });
  define(api.PJRT_Buffer_OnDeviceSizeInBytes,
         [](auto& args) { args.on_device_size_in_bytes = byte_size(args.buffer->dtype(), args.buffer->shape()); });
  define(api.PJRT_Buffer_Device, [](auto& args) { args.device = args.buffer->device; });
  define(api.PJRT_Buffer_Memory, [](auto& args) { args.memory = args.buffer->device->memory_handle; });
  define(api.PJRT_Buffer_IsOnCpu, [](auto& args) { args.is_on_cpu = false; });
  define(api.PJRT_Buffer_CopyToDevice, [](auto& args) { args.dst_buffer = copy(*args.buffer, args.dst_device); });
  define(api.PJRT_Buffer_CopyToMemory,
         [](auto& args) { args.dst_buffer = copy(*args.buffer, Memory::of(args.dst_memory).device); });
  define(api.PJRT_Buffer_IncreaseExternalReferenceCount, [](auto& args) { args.buffer->pin(); });
  define(api.PJRT_Buffer_DecreaseExternalReferenceCount, [](auto& args) { args.buffer->unpin(); });
  define(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer,
         [](auto& args) { args.device_memory_ptr = args.buffer->array().storage->address(); });
}

}  // namespace xpu::pjrt
