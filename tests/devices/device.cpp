// A second torch device, whose memory is the host's. Every operator runs the CPU's kernel on that memory, after
// the checks that a GPU would make. device.py builds it, and says which operators follow which rule.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <cstring>

// Its header includes every operator, which would triple the time of the build.
namespace at::autocast {
Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
ScalarType get_autocast_dtype(DeviceType device_type);
}  // namespace at::autocast

extern "C" {
long waits = 0;    // times that the host needed a value from the device
long uploads = 0;  // copies from the host
bool is_like_mps = false;
}

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

const c10::Device DEVICE(c10::kPrivateUse1, 0);

// What torch asks of any device

struct Memory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    auto data = c10::GetCPUAllocator()->allocate(bytes);
    data.unsafe_set_device(DEVICE);
    return data;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }
} memory;

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return DEVICE.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return DEVICE; }
  c10::Device exchangeDevice(c10::Device) const override { return DEVICE; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const override { return c10::Stream(c10::Stream::DEFAULT, DEVICE); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  void synchronizeDevice(c10::DeviceIndex) const override { waits++; }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

// Tensors of either side

bool is_on_device(const Tensor& tensor) { return tensor.defined() && tensor.device().type() == DEVICE.type(); }

void set_layout(const Tensor& tensor, const Tensor& like) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
}

Tensor tensor_in(c10::DataPtr data, c10::Allocator* allocator, DispatchKey key, const Tensor& like) {
  c10::Storage storage({}, like.storage().nbytes(), std::move(data), allocator, /*resizable=*/true);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  set_layout(tensor, like);
  return tensor;
}

// The same memory, as a tensor of the CPU.
Tensor host_view(const Tensor& tensor) {
  if (!is_on_device(tensor)) return tensor;
  c10::DataPtr borrowed(tensor.storage().mutable_data(), c10::kCPU);
  return tensor_in(std::move(borrowed), c10::GetCPUAllocator(), DispatchKey::CPU, tensor);
}

void check_dtype(const Tensor& tensor) {
  TORCH_CHECK_TYPE(!is_like_mps || tensor.scalar_type() != at::kDouble, "this device has no float64");
}

Tensor device_copy(const Tensor& tensor) {
  check_dtype(tensor);
  auto data = memory.clone(tensor.storage().data(), tensor.storage().nbytes());
  return tensor_in(std::move(data), &memory, DispatchKey::PrivateUse1, tensor);
}

// `value` with `change` applied to each of its tensors.
IValue mapped(const IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(change(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(mapped(item, change));
  return list;
}

IValue* arguments_of(const OperatorHandle& op, Stack* stack) {
  return stack->data() + stack->size() - op.schema().arguments().size();
}

bool is_named(const OperatorHandle& op, std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (op.schema().name().compare(std::strlen("aten::"), std::string::npos, name) == 0) return true;
  return false;
}

// The rules of a GPU

bool is_indexing(const OperatorHandle& op) { return is_named(op, {"index", "_index_put_impl_"}); }

// As on CUDA, the host may supply the indices of `x[ids]`, and single numbers for elementwise operators.
void check_host_tensor(const OperatorHandle& op, const c10::Argument& argument, bool is_listed, const Tensor& tensor) {
  if (is_indexing(op) && is_listed) {
    uploads++;
    return;
  }
  bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
  bool takes_numbers = op.hasTag(at::Tag::pointwise) || tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
                       is_named(op, {"fill_", "masked_fill_", "_index_put_impl_", "floor_divide"});
  TORCH_CHECK(tensor.dim() == 0 && takes_numbers && !is_written, "Expected all tensors to be on the same device, but ",
              argument.name(), " of ", op.schema().name(), " is on the CPU");
}

bool makes_host_wait(const OperatorHandle& op, const IValue* args) {
  if (is_indexing(op)) {  // a mask is turned into positions, which have to be counted
    for (const IValue& index : args[1].toListRef())
      if (index.isTensor() && is_on_device(index.toTensor()) && index.toTensor().scalar_type() == at::kBool) return true;
    return false;
  }
  if (is_named(op, {"repeat_interleave"})) return args[1].isNone();  // output_size
  if (is_named(op, {"masked_fill_"})) return args[2].isTensor() && is_on_device(args[2].toTensor());
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

// MPS takes no minimum or maximum of int64 before torch 2.13, nor of int32 before macOS 15.
void check_reduction(const OperatorHandle& op, const IValue* args) {
  if (!is_like_mps || !is_named(op, {"scatter_reduce", "scatter_reduce_", "index_reduce", "index_reduce_"})) return;
  auto dtype = args[0].toTensor().scalar_type();
  bool selects = args[4].toStringRef() == "amin" || args[4].toStringRef() == "amax";
  TORCH_CHECK(!selects || (dtype != at::kLong && dtype != at::kInt), op.schema().name(), " is not supported for ", dtype);
}

// Kernels

void compute(const OperatorHandle& op, Stack* stack) {
  IValue* args = arguments_of(op, stack);
  check_reduction(op, args);
  waits += makes_host_wait(op, args);

  std::vector<Tensor> given, views;
  for (const c10::Argument& argument : op.schema().arguments()) {
    IValue& value = *args++;
    if (value.isDevice()) value = c10::Device(c10::kCPU);
    value = mapped(value, [&](const Tensor& tensor) {
      if (!is_on_device(tensor)) {
        check_host_tensor(op, argument, value.isList(), tensor);
        return tensor;
      }
      for (size_t i = 0; i < given.size(); i++)
        if (given[i].is_same(tensor)) return views[i];
      given.push_back(tensor);
      return views.emplace_back(host_view(tensor));
    });
  }
  {
    c10::impl::ExcludeDispatchKeyGuard only_kernels(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  }
  for (size_t i = 0; i < given.size(); i++) {  // the kernel may have resized an argument
    const c10::Storage &own = given[i].storage(), &seen = views[i].storage();
    if (own.data() != seen.data()) {
      own.set_data_ptr_noswap(memory.clone(seen.data(), seen.nbytes()));
      own.set_nbytes(seen.nbytes());
    }
    if (given[i].sizes() != views[i].sizes() || given[i].strides() != views[i].strides()) set_layout(given[i], views[i]);
  }
  for (size_t at = stack->size() - op.schema().returns().size(); at < stack->size(); at++)
    (*stack)[at] = mapped((*stack)[at], [&](const Tensor& result) {
      for (size_t i = 0; i < given.size(); i++)
        if (views[i].is_same(result)) return given[i];
      return device_copy(result);
    });
}

void copy(const OperatorHandle& op, Stack* stack) {
  Tensor from = arguments_of(op, stack)[0].toTensor(), to = arguments_of(op, stack)[1].toTensor();
  check_dtype(to);
  waits += to.is_cpu();
  uploads += from.is_cpu();
  host_view(to).copy_(host_view(from));
  torch::jit::drop(*stack, 3);
  stack->push_back(to);
}

// These kernels of the CPU's touch no memory themselves, so they serve any device.
template <DispatchKey key>
void borrow(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(key), stack);
}

// Autocast

enum Policy { LOWER_PRECISION, FLOAT32, FLOAT32_RESULT, WIDEST };

template <Policy policy>
void autocast(const OperatorHandle& op, Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard once(DispatchKey::AutocastPrivateUse1);
  auto is_cast = [](const Tensor& tensor) {
    return is_on_device(tensor) && tensor.is_floating_point() && tensor.scalar_type() != at::kDouble;
  };
  IValue* args = arguments_of(op, stack);
  size_t count = op.schema().arguments().size();
  if (policy == FLOAT32_RESULT) {
    IValue& dtype = args[*op.schema().argumentIndexWithName("dtype")];
    if (dtype.isNone() && is_cast(args[0].toTensor())) dtype = at::kFloat;
    return op.callBoxed(stack);
  }
  auto dtype = policy == FLOAT32 ? at::kFloat : at::autocast::get_autocast_dtype(DEVICE.type());
  for (size_t i = 0; policy == WIDEST && i < count; i++)
    mapped(args[i], [&](const Tensor& tensor) {
      if (is_cast(tensor) && tensor.scalar_type() == at::kFloat) dtype = at::kFloat;
      return tensor;
    });
  for (size_t i = 0; i < count; i++)
    args[i] = mapped(args[i], [&](const Tensor& tensor) { return at::autocast::cached_cast(dtype, tensor, DEVICE.type()); });
  op.callBoxed(stack);
}

template <void (*kernel)(const OperatorHandle&, Stack*)>
void add(const char* name, DispatchKey key) {
  auto* library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);  // kept for good
  library->impl(name, torch::CppFunction::makeFromBoxedFunction<kernel>());
}

}  // namespace

extern "C" void start() {
  c10::SetAllocator(DEVICE.type(), &memory);
  c10::impl::DeviceGuardImplRegistrar(DEVICE.type(), new Guard());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  add<copy>("_copy_from", DispatchKey::PrivateUse1);
  auto* others = new torch::Library(torch::Library::IMPL, "_", DispatchKey::AutocastPrivateUse1, __FILE__, __LINE__);
  others->fallback(torch::CppFunction::makeFallthrough());
}

extern "C" void add_operator(const char* name, const char* rule) {
  auto is = [&](const char* other) { return std::strcmp(rule, other) == 0; };
  if (is("compute")) add<compute>(name, DispatchKey::PrivateUse1);
  else if (is("view")) add<borrow<DispatchKey::CPU>>(name, DispatchKey::PrivateUse1);
  else if (is("sparse")) add<borrow<DispatchKey::SparseCPU>>(name, DispatchKey::SparsePrivateUse1);
  else if (is("LOWER_PRECISION_FP")) add<autocast<LOWER_PRECISION>>(name, DispatchKey::AutocastPrivateUse1);
  else if (is("FP32")) add<autocast<FLOAT32>>(name, DispatchKey::AutocastPrivateUse1);
  else if (is("FP32_SET_OPT_DTYPE")) add<autocast<FLOAT32_RESULT>>(name, DispatchKey::AutocastPrivateUse1);
  else if (is("PROMOTE")) add<autocast<WIDEST>>(name, DispatchKey::AutocastPrivateUse1);
  else TORCH_CHECK(false, "there is no rule ", rule);
}
