// Two CUDA devices in host memory, for a CPU build of PyTorch.
//
// Their tensors are ordinary ones with the CUDA dispatch key, so autocast and autograd's device
// threads are PyTorch's own. An operator runs the CPU's kernel on a host view of the same bytes.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <set>

using at::Tensor;
using namespace c10;
using Names = std::set<std::string>;

// ---- Devices ----

constexpr DeviceIndex DEVICES = 2;
static thread_local DeviceIndex current = 0;

struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return DEVICES; }
  Device getDevice() const override { return {kCUDA, current}; }
  void setDevice(Device device) const override { current = device.index(); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {kCUDA, std::exchange(current, device.index())};
  }
  // Work is done as it is asked for, so one stream is enough and every event has passed.
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return getStream(stream.device()); }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool isStreamCapturing(const Stream&) const { return false; }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

static Device resolved(std::optional<Device> device) {
  return {kCUDA, device && device->has_index() ? device->index() : current};
}

// ---- Memory ----

static std::mutex& lock = *new std::mutex;  // Tensors may be freed after static destructors.

struct Usage {
  int64_t allocated = 0, peak = 0, capacity = int64_t{8} << 30;
};
static Usage usage[DEVICES];

// Host bytes that count against a device for as long as this lives.
struct Block {
  Storage host;
  Usage& device;
  int64_t size;

  Block(Storage bytes, Usage& on) : host(std::move(bytes)), device(on), size(host.nbytes()) {
    std::lock_guard<std::mutex> locked(lock);
    TORCH_CHECK_WITH(OutOfMemoryError, device.allocated + size <= device.capacity,
                     "CUDA out of memory. Tried to allocate ", size, " bytes.");
    device.allocated += size;
    device.peak = std::max(device.peak, device.allocated);
  }
  ~Block() {
    std::lock_guard<std::mutex> locked(lock);
    device.allocated -= size;
  }
};

template <typename T>
static void destroy(void* owner) {
  delete static_cast<T*>(owner);
}

static DataPtr given_to(Device device, const Storage& host) {
  return {host.mutable_data(), new Block(host, usage[device.index()]), &destroy<Block>, device};
}

// Filled with NaN, so that a read of what was never written shows.
static Storage unwritten(size_t size) {
  Storage bytes(Storage::use_byte_size_t(), size, GetCPUAllocator());
  if (size) memset(bytes.mutable_data(), 0xff, size);
  return bytes;
}

static struct : Allocator {
  DataPtr allocate(size_t size) override { return given_to({kCUDA, current}, unwritten(size)); }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} device_memory;

static auto& pinned = *new std::set<const void*>;

static struct : Allocator {
  DataPtr allocate(size_t size) override {
    auto* bytes = new Storage(unwritten(size));
    std::lock_guard<std::mutex> locked(lock);
    pinned.insert(bytes->data());
    return {bytes->mutable_data(), bytes, &unpin, kCPU};
  }
  static void unpin(void* bytes) {
    std::lock_guard<std::mutex> locked(lock);
    pinned.erase(static_cast<Storage*>(bytes)->data());
    destroy<Storage>(bytes);
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} pinned_memory;

struct Hooks final : at::CUDAHooksInterface {
  Hooks(at::CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return DEVICES; }
  int getNumGPUs() const override { return DEVICES; }
  DeviceIndex getCurrentDevice() const override { return current; }
  Allocator* getCUDADeviceAllocator() const override { return &device_memory; }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override {
    std::lock_guard<std::mutex> locked(lock);
    return pinned.count(data);
  }
  // These let torch._C._select_conv_backend say where a card would send a convolution.
  bool compiledWithCuDNN() const override { return true; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  long versionCuDNN() const override { return 91900; }
  long versionRuntimeCuDNN() const { return 91900; }
};
namespace at {
C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, Hooks);
}

static Tensor empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
                    std::optional<Device> device, std::optional<bool>,
                    std::optional<MemoryFormat> format) {
  DeviceGuard on(resolved(device));
  return at::detail::empty_generic(size, &device_memory, DispatchKeySet(DispatchKey::CUDA),
                                   dtype_or_default(dtype), format);
}

static Tensor empty_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                            std::optional<Layout>, std::optional<Device> device,
                            std::optional<bool>) {
  DeviceGuard on(resolved(device));
  return at::detail::empty_strided_generic(size, stride, &device_memory,
                                           DispatchKeySet(DispatchKey::CUDA),
                                           dtype_or_default(dtype));
}

// ---- Random numbers ----

// A CPU kernel draws from the host's generator, so a device's state takes its place for a time.
extern "C" void swap_generator(int index) {
  static auto* own = new at::Generator[DEVICES]{at::detail::createCPUGenerator(),
                                                at::detail::createCPUGenerator()};
  at::Generator host = at::detail::getDefaultCPUGenerator();
  Tensor state = host.get_state();
  host.set_state(own[index].get_state());
  own[index].set_state(state);
}

struct DeviceGenerator {
  int index;
  explicit DeviceGenerator(int device) : index(device) { swap_generator(index); }
  ~DeviceGenerator() { swap_generator(index); }
};

// ---- Operators ----

static const Names TAKE_HOST_INDICES{"aten::index", "aten::_index_put_impl_"};
static const Names WAIT{"aten::_local_scalar_dense", "aten::nonzero", "aten::masked_select",
                        "aten::equal", "aten::_unique2", "aten::unique_consecutive",
                        "aten::bincount"};
static const Names NONDETERMINISTIC{
    "aten::nll_loss2d_forward", "aten::_ctc_loss_backward", "aten::histc", "aten::put_",
    "aten::reflection_pad1d_backward", "aten::_adaptive_avg_pool2d_backward",
    "aten::upsample_linear1d_backward"};

static std::atomic<bool> waits_raise{false}, used{false};
static thread_local int kernel_depth = 0;  // What a kernel in Python does is not the program's.

static Tensor laid_out_as(const Tensor& model, Storage storage, DispatchKey key) {
  auto made = at::detail::make_tensor<TensorImpl>(std::move(storage), DispatchKeySet(key),
                                                  model.dtype());
  made.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                    model.storage_offset());
  made._set_conj(model.is_conj());
  made._set_neg(model.is_neg());
  return made;
}

template <typename Function>
static void map_tensors(IValue& value, Function function) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = function(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    impl::GenericList mapped(value.toList().elementType());
    for (IValue item : value.toListRef()) {
      map_tensors(item, function);
      mapped.push_back(item);
    }
    value = mapped;
  }
}

// The host's views of one call's tensors.
class HostViews {
  std::vector<std::pair<Tensor, Tensor>> pairs;

 public:
  Tensor to_host(const Tensor& tensor) {
    Storage storage;
    for (auto& [own, host] : pairs) {
      if (own.is_same(tensor)) return host;
      if (own.is_alias_of(tensor)) storage = host.storage();
    }
    if (!storage) {
      const Storage& bytes = tensor.storage();
      storage = Storage(Storage::use_byte_size_t(), bytes.nbytes(),
                        DataPtr(bytes.mutable_data(), kCPU), GetCPUAllocator(), true);
    }
    return pairs.emplace_back(tensor, laid_out_as(tensor, storage, DispatchKey::CPU)).second;
  }

  // A kernel may resize its `out` arguments.
  void follow_resizes() {
    for (auto& [own, host] : pairs) {
      if (host.storage().data() != own.storage().data()) {
        own.storage().set_data_ptr_noswap(given_to(own.device(), host.storage()));
        own.storage().set_nbytes(host.storage().nbytes());
      }
      if (host.sizes() != own.sizes() || host.strides() != own.strides())
        own.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                         host.storage_offset());
    }
  }

  Tensor to_device(const Tensor& result, Device device) {
    for (auto& [own, host] : pairs)
      if (host.is_same(result)) return own;
    for (auto& [own, host] : pairs)
      if (host.is_alias_of(result)) return laid_out_as(result, own.storage(), DispatchKey::CUDA);
    const Storage& bytes = result.storage();
    Storage storage(Storage::use_byte_size_t(), bytes.nbytes(), given_to(device, bytes),
                    &device_memory, true);
    return laid_out_as(result, storage, DispatchKey::CUDA);
  }
};

// Refuses what a card refuses, and then runs the CPU's kernel.
static void run_on_host(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
  const std::string& name = op.schema().name();
  const size_t first = stack->size() - op.schema().arguments().size();
  const bool is_copy = name == "aten::copy_";
  bool waits = WAIT.count(name), mixed = false, returns_to_host = false;
  if (is_copy) {
    const Tensor &to = (*stack)[first].toTensor(), &from = (*stack)[first + 1].toTensor();
    const bool non_blocking = (*stack)[first + 2].toBool();
    waits = to.is_cpu() != from.is_cpu() && !non_blocking && to.numel();
    returns_to_host = to.is_cpu();
  }

  HostViews views;
  std::optional<Device> device;
  for (size_t place = first; place < stack->size(); place++) {
    IValue& argument = (*stack)[place];
    TORCH_CHECK(!argument.isGenerator(),
                "Expected a 'cuda' device type for generator but found 'cpu'");
    if (argument.isDevice() && argument.toDevice().is_cuda()) {
      device = resolved(argument.toDevice());
      argument = Device(kCPU);
    }
    const bool is_index = place == first + 1 && TAKE_HOST_INDICES.count(name);
    map_tensors(argument, [&](const Tensor& tensor) {
      waits |= is_index && (tensor.is_cpu() || tensor.scalar_type() == kBool);
      if (tensor.is_cpu()) {
        mixed |= tensor.dim() > 0 && !is_index;
        return tensor;
      }
      mixed |= device && *device != tensor.device();
      device = tensor.device();
      return views.to_host(tensor);
    });
  }
  TORCH_CHECK(is_copy || !mixed, "Expected all tensors to be on the same device, in ", name);
  TORCH_CHECK(!(waits && waits_raise && !kernel_depth), "called a synchronizing CUDA operation, ",
              name);
  if (NONDETERMINISTIC.count(name)) at::globalContext().alertNotDeterministic(name);
  used = true;

  {
    impl::ExcludeDispatchKeyGuard below(autograd_dispatch_keyset_with_ADInplaceOrView |
                                        autocast_dispatch_keyset);
    std::optional<DeviceGenerator> generator;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) generator.emplace(resolved(device).index());
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  }
  views.follow_resizes();
  if (returns_to_host) return;
  for (size_t place = first; place < stack->size(); place++)
    map_tensors((*stack)[place],
                [&](const Tensor& result) { return views.to_device(result, resolved(device)); });
}

static void run_in_place(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

static void resize(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  DeviceGuard on((stack->end() - op.schema().arguments().size())->toTensor().device());
  run_in_place(op, keys, stack);
}

// ---- What Python calls ----

extern "C" {
// An operator that touches only metadata needs no view on the host.
void emulate(const char* name, bool only_metadata) {
  using torch::CppFunction;
  static auto* library = [] {
    auto* made =
        new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
    made->impl("empty.memory_format", TORCH_FN(empty));
    made->impl("empty_strided", TORCH_FN(empty_strided));
    made->impl("resize_", CppFunction::makeFromBoxedFunction<&resize>());
    SetAllocator(kCUDA, &device_memory);
    return made;
  }();
  library->impl(name, only_metadata ? CppFunction::makeFromBoxedFunction<&run_in_place>()
                                    : CppFunction::makeFromBoxedFunction<&run_on_host>());
}
int get_device() { return current; }
void set_device(int index) { current = index; }
bool is_used() { return used; }
void raise_at_waits(bool raises) { waits_raise = raises; }
void enter_kernel(int step) { kernel_depth += step; }
Usage* usage_of(int index) { return &usage[index]; }
}
