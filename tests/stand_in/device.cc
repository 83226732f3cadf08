// The stand-in's memory, streams and events, and the counting of operator calls.
#include "tests/stand_in/device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/record_function.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "base/environment.h"
#include "ops/cuda/backend.h"
#include "ops/torch/devices.h"
#include "tests/unit/ops/emulator/settings.h"

namespace cairn::stand_in {
namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;

c10::Device CardInUse() { return {kType, CurrentState().card}; }

// Guards `blocks`, since the loader's threads allocate too.
std::mutex memory_mutex;

struct Block {
  int64_t bytes;
  bool is_pinned;
  bool is_recorded;  // A replay will use it, so it is never given back.
};
// By address, from the highest down, so that lower_bound finds the block that holds a pointer. It
// is never destroyed, since tensors may be freed while the process exits.
auto& blocks = *new std::map<const char*, Block, std::greater<>>;

void Free(void* memory) {
  const std::scoped_lock lock(memory_mutex);
  const Block block = blocks.extract(static_cast<char*>(memory)).mapped();
  if (!block.is_pinned) CurrentState().used -= block.bytes;
  if (!block.is_recorded) std::free(memory);
}

class Allocator final : public c10::Allocator {
 public:
  explicit Allocator(bool is_pinned) : is_pinned_(is_pinned) {}

  c10::DataPtr allocate(size_t bytes) override {
    const std::scoped_lock lock(memory_mutex);
    State& state = CurrentState();
    if (!is_pinned_) {
      TORCH_CHECK_WITH(OutOfMemoryError, std::cmp_less_equal(state.used + bytes, state.capacity),
                       "the stand-in is out of memory");
      state.used += bytes;
      state.most_used = std::max(state.most_used, state.used);
    }
    void* memory = std::aligned_alloc(64, bytes / 64 * 64 + 64);
    std::memset(memory, 0xFF, bytes);  // NaN, so that reading before writing shows.
    blocks[static_cast<char*>(memory)] = {static_cast<int64_t>(bytes), is_pinned_,
                                          !is_pinned_ && state.recording != nullptr};
    return {memory, memory, Free, is_pinned_ ? c10::Device(c10::kCPU) : CardInUse()};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  bool is_pinned_;
};

thread_local c10::StreamId current_stream = 0;
c10::StreamId work_stream = 0;  // The first that was made current.
std::map<c10::StreamId, std::vector<Work>> deferred_by_stream;

void Deliver(std::vector<Work>& deliveries) {
  for (const Work& delivery : std::exchange(deliveries, {})) delivery();
}

struct Event {
  std::vector<Work> deliveries;
  int64_t updates = 0;  // How many updates of the weights were queued before it.
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static c10::Stream StreamOf(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, CardInUse(), id);
  }

  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device) const override { return CardInUse(); }
  c10::Device getDevice() const override { return CardInUse(); }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return CurrentState().card + 1; }
  c10::Stream getStream(c10::Device) const override { return StreamOf(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return StreamOf(0); }
  c10::Stream getNewStream(c10::Device, int) const override {
    static c10::StreamId last = 0;
    return StreamOf(++last);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    if (work_stream == 0) work_stream = stream.id();
    return StreamOf(std::exchange(current_stream, stream.id()));
  }
  void synchronizeStream(const c10::Stream&) const override { Wait(); }

  void record(void** handle, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    destroyEvent(*handle, 0);
    *handle = new Event{std::exchange(deferred_by_stream[stream.id()], {}), CurrentState().updates};
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream&) const override {
    Deliver(static_cast<Event*>(event)->deliveries);
  }
  // The device has work left only if a whole update was queued after the event.
  void synchronizeEvent(void* handle) const override {
    auto* event = static_cast<Event*>(handle);
    if (event->updates == CurrentState().updates) Wait();
    Deliver(event->deliveries);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const pinned = new Allocator(/*is_pinned=*/true);
    return pinned;
  }
  bool isPinnedPtr(const void* address) const override { return IsPinned(address); }
};

const std::thread::id main_thread = std::this_thread::get_id();
int call_depth = 0;

bool IsCounted(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  return std::this_thread::get_id() == main_thread &&
         (name.starts_with("aten::") || name.starts_with("cairn::"));
}

std::unique_ptr<at::ObserverContext> OnCall(const at::RecordFunction& call) {
  if (!IsCounted(call) || call_depth++ > 0) return nullptr;
  State& state = CurrentState();
  ++state.counts.calls;
  const std::string_view name = call.name();
  static const std::string slow = EnvironmentVariable("CAIRN_STAND_IN_SLOW");
  if (!slow.empty() && name.starts_with("cairn::") && name.find(slow) != std::string_view::npos)
    state.clock += 1e6;
  // The optimiser's kernel marks the end of a training step, whose counts go into the trace.
  if (!name.starts_with("aten::_fused_adam")) return nullptr;
  const Counts counts = std::exchange(state.counts, {});
  ++state.updates;
  Trace(c10::str(R"({"calls": )", counts.calls, R"(, "waits": )", counts.waits,
                 R"(, "pageable_copies": )", counts.pageable_copies, R"(, "uploads_beside": )",
                 counts.uploads_beside, R"(, "replays": )", counts.replays, "}"));
  return nullptr;
}

void OnReturn(const at::RecordFunction& call, at::ObserverContext*) {
  if (IsCounted(call)) --call_depth;
}

bool Register() {
  c10::register_privateuse1_backend("stand_in");
  c10::SetAllocator(kType, new Allocator(/*is_pinned=*/false));
  const c10::impl::DeviceGuardImplRegistrar guard(kType, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  at::addGlobalCallback(
      at::RecordFunctionCallback(OnCall, OnReturn).scopes({at::RecordScope::FUNCTION}));

  const std::string memory = EnvironmentVariable("CAIRN_STAND_IN_MEMORY");
  CurrentState().capacity = memory.empty() ? int64_t{1} << 30 : std::stoll(memory);
  const bool is_wrong = !EnvironmentVariable("CAIRN_STAND_IN_WRONG").empty();
  const std::string order = EnvironmentVariable("CAIRN_STAND_IN_ORDER");
  emulator::CurrentSettings() = {.order = order.empty() ? 0 : std::stoi(order),
                                 .multiprocessors = 1,
                                 .product_factor = is_wrong ? 1.1F : 1,
                                 .queue = Queue};
  ops::SetKernels(ops::DeviceKind::kPrivateUse,
                  {[](int32_t, ops::LendMemory lend) {
                     return ops::NewCudaBackend(nullptr, nullptr, std::move(lend));
                   },
                   [](int32_t) -> std::string {
                     return emulator::CurrentSettings().product_factor == 1 ? "a stand-in"
                                                                            : "a faulty stand-in";
                   },
                   [](int32_t) { return CurrentState().recording != nullptr; }});
  return true;
}

[[maybe_unused]] const bool kRegistered = Register();

std::vector<Work> pythons_recording;

}  // namespace

State& CurrentState() {
  static State state;
  return state;
}

void Queue(const Work& kernel) {
  kernel();
  if (CurrentState().recording != nullptr) CurrentState().recording->push_back(kernel);
}

void Wait() {
  TORCH_CHECK(CurrentState().recording == nullptr, "a recording cannot wait for the device");
  ++CurrentState().counts.waits;
  Deliver(deferred_by_stream[current_stream]);
}

void Defer(Work delivery) { deferred_by_stream[current_stream].push_back(std::move(delivery)); }

bool IsOnUploadStream() { return current_stream != work_stream; }

bool IsPinned(const void* address) {
  const std::scoped_lock lock(memory_mutex);
  const auto* byte = static_cast<const char*>(address);
  const auto found = blocks.lower_bound(byte);
  return found != blocks.end() && found->second.is_pinned &&
         byte <= found->first + found->second.bytes;
}

void Trace(const std::string& line) {
  std::ofstream(EnvironmentVariable("CAIRN_STAND_IN_TRACE"), std::ios::app) << line << '\n';
}

}  // namespace cairn::stand_in

void cairn_stand_in_take_counts(cairn::stand_in::Counts* counts) {
  *counts = std::exchange(cairn::stand_in::CurrentState().counts, {});
}

void cairn_stand_in_record(bool begins) {
  using cairn::stand_in::pythons_recording;
  if (begins) pythons_recording.clear();
  cairn::stand_in::CurrentState().recording = begins ? &pythons_recording : nullptr;
}

void cairn_stand_in_replay() {
  const at::AutoDispatchBelowADInplaceOrView as_on_a_card;
  for (const cairn::stand_in::Work& kernel : cairn::stand_in::pythons_recording) kernel();
}
