// PyTorch's operators on the stand-in.
#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "tests/stand_in/device.h"

namespace cairn::stand_in {
namespace {

using at::Tensor;
using torch::autograd::variable_list;
using OptionalTensor = std::optional<Tensor>;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

bool IsOnDevice(const Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }

Tensor NewDense(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
                std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kPrivateUse1), kKeys,
                                   c10::dtype_or_default(type), format);
}

Tensor NewStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  std::optional<at::ScalarType> type, std::optional<at::Layout>,
                  std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(at::kPrivateUse1),
                                           kKeys, c10::dtype_or_default(type));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): PyTorch sets the signature.
const Tensor& Resize(const Tensor& tensor, c10::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() == sizes) return tensor;
  c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
  if (c10::multiply_integers(sizes) > tensor.numel()) {
    TORCH_CHECK(tensor.numel() == 0, "the stand-in can enlarge only an empty tensor");
    own.set_storage_keep_dtype(NewDense(sizes, tensor.scalar_type(), {}, {}, {}, format).storage());
    own.set_storage_offset(0);
  }
  own.set_sizes_contiguous(sizes);
  return tensor;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

Tensor Copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  const Tensor source = OnHost(from), target = OnHost(to);
  if (IsOnDevice(from) && IsOnDevice(to)) {
    Queue([=] { target.copy_(source); });
    return to;
  }
  TORCH_CHECK(CurrentState().recording == nullptr, "a recording cannot copy to or from the host");
  const bool is_pinned = IsPinned((IsOnDevice(to) ? from : to).const_data_ptr());
  CurrentState().counts.pageable_copies += !is_pinned;
  if (!non_blocking || !is_pinned) Wait();
  if (!non_blocking || !is_pinned || (IsOnDevice(to) && !IsOnUploadStream())) {
    target.copy_(source);
    return to;
  }
  CurrentState().counts.uploads_beside += IsOnDevice(to);
  Defer([to, target, values = source.clone()] { target.copy_(values); });
  return to;
}

c10::IValue MapTensors(const c10::IValue& value, const std::function<Tensor(const Tensor&)>& map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(MapTensors(item, map));
  return list;
}

bool IsWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// Whether the operator would make the host wait for a real card. That holds for those whose sizes
// or Python values depend on the data, and for PyTorch's CTC, which copies its lengths from
// pageable memory.
bool WaitsOnACard(const c10::OperatorHandle& op, bool has_mask) {
  const std::string& name = op.schema().name();
  if (name.starts_with("aten::index")) return has_mask;
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output) ||
         name.starts_with("aten::_ctc_loss");
}

// Runs any operator through its CPU kernel, on host views of the arguments, and copies the results
// into new tensors of the stand-in.
void RunOnCpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const c10::Stack given = torch::jit::pop(*stack, schema.arguments().size());
  bool has_mask = false;
  std::vector<std::pair<Tensor, Tensor>> unsized;  // Outputs that the CPU's kernel is to size.
  c10::Stack arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    arguments.push_back(MapTensors(given[i], [&](const Tensor& tensor) {
      TORCH_CHECK(IsOnDevice(tensor) || tensor.dim() == 0, schema.name(), " got ",
                  schema.arguments()[i].name(), " on the CPU, and other tensors on the stand-in");
      has_mask |= i > 0 && tensor.scalar_type() == at::kBool;
      if (!IsWritten(schema.arguments()[i]) || tensor.numel() > 0) return OnHost(tensor);
      return unsized.emplace_back(tensor, at::empty(tensor.sizes(), tensor.scalar_type())).second;
    }));
  }
  if (WaitsOnACard(op, has_mask)) Wait();
  ++CurrentState().clock;

  // The first run allocates the results, and a replay fills the same memory. `first` points to
  // `results` during that first run, and is null in a replay, when this function has returned.
  const auto places = std::make_shared<std::vector<Tensor>>();
  c10::Stack results;
  Queue([op, arguments, places, unsized, first = std::make_shared<c10::Stack*>(&results)] {
    c10::Stack own = arguments;
    op.callBoxed(own);
    for (const auto& [tensor, values] : unsized)
      OnHost(Resize(tensor, values.sizes(), {})).copy_(values);
    size_t next = 0;
    for (size_t i = 0; i < own.size(); ++i) {
      if (IsWritten(op.schema().returns()[i])) continue;
      own[i] = MapTensors(own[i], [&](const Tensor& values) {
        Tensor made;
        if (*first != nullptr) {
          made = NewStrided(values.sizes(), values.strides(), values.scalar_type(), {}, {}, {});
          places->push_back(OnHost(made));
        }
        (*places)[next++].copy_(values);
        return made;
      });
    }
    if (*first != nullptr) *std::exchange(*first, nullptr) = own;
  });
  // An operator that writes to an argument must return that very tensor, and not its host view.
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t j = 0; IsWritten(schema.returns()[i]) && j < given.size(); ++j) {
      const c10::AliasInfo* alias = schema.arguments()[j].alias_info();
      if (alias != nullptr && *alias == *schema.returns()[i].alias_info()) results[i] = given[j];
    }
    stack->push_back(results[i]);
  }
}

// Attention from plain operators. A card has one kernel for the forward pass and one for the
// backward pass, so each pass is counted as one call here too.
struct Attention : torch::autograd::Function<Attention> {
  static Tensor forward(torch::autograd::AutogradContext* context, at::TensorList given,
                        double dropout, bool is_causal, std::optional<double> scale) {
    const at::AutoGradMode gradients(true);
    variable_list inputs;
    for (const Tensor& input : given) inputs.push_back(input.detach().requires_grad_());
    const OptionalTensor bias = inputs.size() > 3 ? OptionalTensor(inputs[3]) : std::nullopt;
    const Tensor result = std::get<0>(at::_scaled_dot_product_attention_math(
        inputs[0], inputs[1], inputs[2], bias, dropout, is_causal, std::nullopt, scale));
    context->saved_data = {{"inputs", inputs}, {"result", result}};
    return result.detach();
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& given) {
    RECORD_FUNCTION("aten::_scaled_dot_product_efficient_attention_backward",
                    std::vector<c10::IValue>());
    variable_list gradients =
        torch::autograd::grad({context->saved_data["result"].toTensor()},
                              context->saved_data["inputs"].toTensorVector(), given);
    gradients.resize(gradients.size() + 3);
    return gradients;
  }
};

Tensor FusedAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                      const OptionalTensor& mask, double dropout, bool is_causal,
                      std::optional<double> scale, bool /*enable_gqa*/) {
  variable_list inputs = {query, key, value};
  if (mask && mask->defined())
    inputs.push_back(mask->scalar_type() == at::kBool ? mask->to(query.dtype()).log() : *mask);
  return Attention::apply(at::TensorList(inputs), dropout, is_causal, scale);
}

Tensor WithBias(const Tensor& gates, const OptionalTensor& bias) {
  return bias && bias->defined() ? gates.add(*bias) : gates;
}

// PyTorch has these two cells for GPUs only.
std::tuple<Tensor, Tensor, Tensor> LstmCell(const Tensor& input, const Tensor& hidden,
                                            const Tensor& c, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  const variable_list gates =
      WithBias(input, input_bias).add(WithBias(hidden, hidden_bias)).chunk(4, 1);
  const Tensor next = gates[1].sigmoid().mul(c).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next.tanh()), next, Tensor()};
}

std::tuple<Tensor, Tensor> GruCell(const Tensor& input, const Tensor& hidden, const Tensor& h,
                                   const OptionalTensor& input_bias,
                                   const OptionalTensor& hidden_bias) {
  const variable_list x = WithBias(input, input_bias).chunk(3, 1);
  const variable_list y = WithBias(hidden, hidden_bias).chunk(3, 1);
  const Tensor candidate = x[2].add(x[0].add(y[0]).sigmoid().mul(y[2])).tanh();
  return {candidate.lerp(h, x[1].add(y[1]).sigmoid()), Tensor()};
}

// PyTorch has this for GPUs only.
Tensor ProductInType(const Tensor& a, const Tensor& b, at::ScalarType type) {
  return a.to(type).mm(b.to(type));
}

torch::CppFunction CpuKernel() { return torch::CppFunction::makeFromBoxedFunction<&RunOnCpu>(); }

}  // namespace

std::unique_ptr<ops::layers::Kernels> EmulatedLayerKernels() {
  return std::unique_ptr<ops::layers::Kernels>(ops::layers::NewKernels(nullptr));
}

Tensor OnHost(const Tensor& tensor) {
  if (!IsOnDevice(tensor)) return tensor;
  return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                       nullptr, at::dtype(tensor.scalar_type()), at::Device(at::kCPU));
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) { library.fallback(CpuKernel()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", NewDense);
  library.impl("empty_strided", NewStrided);
  library.impl("resize_", Resize);
  library.impl("_copy_from", Copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  library.impl("mm.dtype", ProductInType);
  for (const char* name : {"convolution", "convolution_backward", "native_layer_norm"})
    library.impl(name, CpuKernel());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("scaled_dot_product_attention", FusedAttention);
  library.impl("_thnn_fused_lstm_cell", LstmCell);
  library.impl("_thnn_fused_gru_cell", GruCell);
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

// CUDA's rules, for the operators of the built-in layers.
TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  KERNEL_PRIVATEUSEONE(conv1d, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(conv2d, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(linear, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(matmul, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(scaled_dot_product_attention, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(layer_norm, fp32)
}

}  // namespace cairn::stand_in
