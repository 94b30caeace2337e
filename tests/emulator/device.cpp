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

#include <algorithm>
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

static void wait_for(DeviceIndex index, const std::string& operation);

static DeviceIndex checked(DeviceIndex index) {
  TORCH_CHECK(0 <= index && index < DEVICES, "CUDA error: invalid device ordinal");
  return index;
}

struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return DEVICES; }
  Device getDevice() const override { return {kCUDA, current}; }
  void setDevice(Device device) const override { current = checked(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {kCUDA, std::exchange(current, checked(device.index()))};
  }
  // Kernels run as they are asked for, so one stream is enough, and none waits for an event.
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return getStream(stream.device()); }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  void synchronizeStream(const Stream& stream) const override {
    wait_for(stream.device_index(), "Stream.synchronize");
  }
  bool isStreamCapturing(const Stream&) const { return false; }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

static Device resolved(std::optional<Device> device) {
  return {kCUDA, device && device->has_index() ? checked(device->index()) : current};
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

// ---- Waits ----

static const auto BELOW_AUTOCAST_AND_AUTOGRAD =
    autocast_dispatch_keyset | autograd_dispatch_keyset_with_ADInplaceOrView;

static std::atomic<bool> waits_raise{false};
static thread_local int kernel_depth = 0;  // What a kernel in Python does is not the program's.

// A non-blocking download into pinned memory arrives as late as a card may let it.
struct Download {
  Tensor to, values;
};
static auto* downloads = new std::vector<Download>[DEVICES];

extern "C" void finish_downloads(int index) {
  std::vector<Download> queued;
  {
    std::lock_guard<std::mutex> locked(lock);
    queued.swap(downloads[index]);
  }
  impl::ExcludeDispatchKeyGuard below(BELOW_AUTOCAST_AND_AUTOGRAD);
  for (auto& [to, values] : queued) to.copy_(values);
}

static bool is_downloading(DeviceIndex index, const Tensor& tensor) {
  std::lock_guard<std::mutex> locked(lock);
  return std::ranges::any_of(downloads[index], [&](auto& it) { return it.to.is_alias_of(tensor); });
}

static void wait_for(DeviceIndex index, const std::string& operation) {
  if (kernel_depth) return;
  TORCH_CHECK(!waits_raise, "called a synchronizing CUDA operation, ", operation);
  finish_downloads(index);
}

// ---- What a card refuses, or waits for ----

// Names have no namespace, and no underscore for "in place".
static const Names TAKE_HOST_INDICES{"index", "_index_put_impl"};
static const Names WAIT{"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount",
                        "_unique2", "unique_consecutive", "unique_dim", "_linalg_eigh",
                        "_linalg_svd"};
static const Names NONDETERMINISTIC{
    "nll_loss2d_forward", "_ctc_loss_backward", "histc", "put", "reflection_pad1d_backward",
    "_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward", "upsample_linear1d_backward"};
static const Names CUBLAS{"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "dot", "vdot"};

static bool is_on_device(const IValue& value) {
  return value.isTensor() && value.toTensor().is_cuda();
}

static bool waits(const std::string& name, ArrayRef<IValue> arguments) {
  if (name == "copy")
    return is_on_device(arguments[0]) != is_on_device(arguments[1]) && !arguments[2].toBool() &&
           arguments[0].toTensor().numel();
  if (name == "repeat_interleave") return arguments[1].isNone();  // It has no output_size.
  if (name == "masked_fill") return is_on_device(arguments[2]);
  if (!TAKE_HOST_INDICES.count(name)) return WAIT.count(name);

  int indices = 0, masks = 0;
  for (const IValue& index : arguments[1].toListRef()) {
    if (!index.isTensor() || !index.toTensor().defined()) continue;
    if (!is_on_device(index)) return true;
    indices++;
    masks += index.toTensor().scalar_type() == kBool;
  }
  if (name == "index" || is_on_device(arguments[2])) return masks;
  // The host's number is uploaded, unless one mask makes this a masked_fill.
  const bool accumulates = arguments[3].toBool();
  return indices != 1 || masks != 1 || accumulates;
}

static bool is_nondeterministic(const std::string& name, ArrayRef<IValue> arguments) {
  if (name == "median" || name == "nanmedian") return arguments.size() > 1;  // It has a dim.
  if (name == "scatter_reduce") return arguments[4].toStringRef() == "prod";
  if (name == "bincount") return is_on_device(arguments[1]);  // It has weights.
  return NONDETERMINISTIC.count(name);
}

// ---- Operators ----

static std::atomic<bool> used{false};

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

// Says whether a copy is a download that arrives later. Into ordinary memory, it never is.
static bool queue_download(const Tensor& to, const Tensor& from, bool non_blocking) {
  // An upload comes after the device's earlier downloads.
  if (from.is_cpu() && is_downloading(to.get_device(), from)) finish_downloads(to.get_device());
  if (!non_blocking || !to.is_cpu() || !to.is_pinned()) return false;
  Download download{laid_out_as(to, to.storage(), DispatchKey::CPU),
                    HostViews().to_host(from).expand_as(to).clone()};
  std::lock_guard<std::mutex> locked(lock);
  downloads[from.get_device()].push_back(std::move(download));
  return true;
}

// Refuses what a card refuses, and then runs the CPU's kernel.
static void run_on_host(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
  impl::ExcludeDispatchKeyGuard below(BELOW_AUTOCAST_AND_AUTOGRAD);
  std::string name = op.schema().name().substr(strlen("aten::"));
  if (name.ends_with('_')) name.pop_back();
  const size_t first = stack->size() - op.schema().arguments().size();
  const auto arguments = ArrayRef<IValue>(*stack).slice(first);
  const bool is_copy = name == "copy", is_download = is_copy && !is_on_device(arguments[0]);
  if (is_copy &&
      queue_download(arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toBool()))
    return stack->resize(first + 1);
  if (CUBLAS.count(name)) {
    const ScalarType type = arguments[1].toTensor().scalar_type();
    TORCH_CHECK_NOT_IMPLEMENTED(!isIntegralType(type, true), name, " not implemented for ", type);
  }
  if (is_nondeterministic(name, arguments)) at::globalContext().alertNotDeterministic(name);
  const bool must_wait = waits(name, arguments);

  HostViews views;
  std::optional<Device> device;
  bool mixed = false;
  for (size_t place = first; place < stack->size(); place++) {
    IValue& argument = (*stack)[place];
    TORCH_CHECK(!argument.isGenerator(),
                "Expected a 'cuda' device type for generator but found 'cpu'");
    if (argument.isDevice() && argument.toDevice().is_cuda()) {
      device = resolved(argument.toDevice());
      argument = Device(kCPU);
    }
    const bool is_index = place == first + 1 && TAKE_HOST_INDICES.count(name);
    const AliasInfo* alias = op.schema().arguments()[place - first].alias_info();
    map_tensors(argument, [&](const Tensor& tensor) {
      if (tensor.is_cpu()) {
        mixed |= (tensor.dim() > 0 && !is_index) || (alias && alias->isWrite());
        return tensor;
      }
      mixed |= device && *device != tensor.device();
      device = tensor.device();
      return views.to_host(tensor);
    });
  }
  TORCH_CHECK(is_copy || !mixed, "Expected all tensors to be on the same device, in ", name);
  if (must_wait) wait_for(resolved(device).index(), name);
  used = true;

  {
    std::optional<DeviceGenerator> generator;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) generator.emplace(resolved(device).index());
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  }
  views.follow_resizes();
  if (is_download) return;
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

// ---- What Python calls, with device indices that it has checked ----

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
bool raises_at_waits() { return waits_raise; }
void raise_at_waits(bool raises) { waits_raise = raises; }
void enter_kernel(int step) { kernel_depth += step; }
Usage* usage_of(int index) { return &usage[index]; }
}
