#include "ops/torch/card_check.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <span>
#include <sstream>

#include "ops/torch/samples.h"

namespace cairn::ops {
namespace {

namespace fs = std::filesystem;

// Of the largest value. Products may be in TF32, while a wrong kernel is off by far more.
constexpr float kTolerance = 1e-2;

Arguments MovedTo(Device device, Arguments arguments) {
  const auto move = [&](Tensor& tensor) { tensor = Dense(tensor, TypeOf(tensor), device); };
  for (auto& [name, value] : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&value)) move(*tensor);
    if (auto* list = std::get_if<Tensors>(&value)) std::ranges::for_each(*list, move);
  }
  return arguments;
}

// The results, then every gradient.
Tensors BothPasses(const Operator& op, const Arguments& arguments) {
  const Tensors saved = RunForward(op, arguments, op.backward != nullptr);
  Tensors all(saved.begin(), saved.begin() + ResultCountOf(op.schema));
  if (!op.backward) return all;
  Tensors given;
  for (int64_t i = 0; i < op.differentiable_results; ++i)
    given.push_back(SampleReals(SizesOf(all[i]), /*seed=*/i + 1));
  std::vector<int64_t> wanted(DifferentiableTensors(op, arguments).size());
  std::iota(wanted.begin(), wanted.end(), 0);
  for (const Tensor& gradient : RunBackward(op, arguments, saved, given, wanted))
    all.push_back(gradient);
  return all;
}

// Empty if there is none.
std::string Difference(const Tensor& expected, const Tensor& actual) {
  if (SizesOf(expected) != SizesOf(actual)) return "has another shape";
  const Tensor on_cpu = Dense(expected, aoti_torch_dtype_float32(), {});
  const Tensor from_card = Dense(actual, aoti_torch_dtype_float32(), {});
  const std::span wanted(static_cast<const float*>(on_cpu.const_data_ptr()), on_cpu.numel());
  const auto* got = static_cast<const float*>(from_card.const_data_ptr());
  float largest = 0;
  for (const float value : wanted) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const float allowed = IsInteger(TypeOf(expected)) ? 0 : kTolerance * largest;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= allowed) continue;
    std::ostringstream text;
    text << "has " << got[i] << " at " << i << " where the CPU has " << wanted[i];
    return text.str();
  }
  return "";
}

size_t DigestOfLibraryWith(const void* function) {
  Dl_info library{};
  dladdr(function, &library);
  std::ostringstream bytes;
  bytes << std::ifstream(library.dli_fname, std::ios::binary).rdbuf();
  return std::hash<std::string>()(bytes.str());
}

// Holds an empty file for each operator that has passed. Empty if the user has no cache.
fs::path VerdictFolder(Device device) {
  const DeviceKernels& kernels = KernelsFor(device.kind);
  std::ostringstream identity, name;
  identity << kernels.describe_card(device.index) << ' ' << aoti_torch_abi_version() << ' '
           << DigestOfLibraryWith(reinterpret_cast<const void*>(kernels.new_backend)) << ' '
           << DigestOfLibraryWith(reinterpret_cast<const void*>(&VerdictFolder));
  name << "cairn/checked-kernels/" << std::hex << std::hash<std::string>()(identity.str());
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return fs::path(cache) / name.str();
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? fs::path(home) / ".cache" / name.str() : fs::path();
}

}  // namespace

void CheckOnCard(const Operator& op, Device device) {
  for (const Arguments& sample : SamplesOf(op)) {
    const Tensors expected = BothPasses(op, sample);
    const Tensors actual = BothPasses(op, MovedTo(device, sample));
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const std::string difference = Difference(expected[i], actual[i]);
      if (difference.empty()) continue;
      const int64_t gradient = i - ResultCountOf(op.schema);
      throw std::runtime_error(
          "cairn's kernel for " + op.Name() + " is wrong on " +
          KernelsFor(device.kind).describe_card(device.index) + ": " +
          (gradient < 0
               ? "result " + std::to_string(i)
               : "the gradient of " + DifferentiableTensors(op, sample)[gradient].first.Text()) +
          " " + difference + ". Use the CPU, and report what `cairn doctor --gpu` prints");
    }
  }
}

void CheckOnCardOnce(const Operator& op, Device device) {
  struct Card {
    fs::path verdicts;
    std::set<const Operator*> passed;
  };
  static std::mutex mutex;
  static std::map<int32_t, Card> cards;
  const DeviceKernels& kernels = KernelsFor(device.kind);
  if (!kernels.new_backend) return;  // The call itself explains that.
  const std::scoped_lock lock(mutex);
  if (!cards.contains(device.index)) cards.emplace(device.index, Card{VerdictFolder(device)});
  Card& card = cards.at(device.index);
  if (card.passed.contains(&op)) return;
  std::error_code ignored;  // Without the cache, the next process checks again.
  if (card.verdicts.empty() || !fs::exists(card.verdicts / op.Name(), ignored)) {
    if (kernels.is_capturing(device.index)) {
      throw std::runtime_error("cairn::" + op.Name() +
                               " is checked on the card at its first call, which a CUDA graph "
                               "cannot capture; call it once before capturing");
    }
    CheckOnCard(op, device);
    if (!card.verdicts.empty()) {
      fs::create_directories(card.verdicts, ignored);
      std::ofstream(card.verdicts / op.Name()).close();
    }
  }
  card.passed.insert(&op);
}

}  // namespace cairn::ops
