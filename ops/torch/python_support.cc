// What cairn.ops needs besides the operators, as C functions for ctypes.
#include <array>
#include <cstdint>
#include <cstring>
#include <exception>
#include <span>
#include <string>

#include "ops/bindings/call.h"
#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/dump_file.h"
#include "ops/kernels/openfst.h"
#include "ops/torch/devices.h"

namespace {

// Results are handed to a callback, so that neither side frees the other's memory.
using ReceiveText = void (*)(const char* text, int64_t size);
using ReceiveDump = void (*)(const char* dtype, const int64_t* shape, int64_t rank,
                             int64_t data_offset);

template <typename Work>
bool Succeeds(ReceiveText error, Work work) {
  try {
    work();
    return true;
  } catch (const std::exception& failure) {
    error(failure.what(), std::strlen(failure.what()));
    return false;
  }
}

}  // namespace

extern "C" {

bool cairn_parse_dump(const char* bytes, int64_t size, ReceiveDump receive, ReceiveText error) {
  return Succeeds(error, [&] {
    const cairn::ops::Dump dump = cairn::ops::ParseDump({bytes, static_cast<size_t>(size)});
    receive(dump.dtype.c_str(), dump.shape.data(), std::ssize(dump.shape),
            dump.data.data() - bytes);
  });
}

bool cairn_serialize_dump(const char* dtype, const int64_t* shape, int64_t rank, const char* data,
                          int64_t size, ReceiveText receive, ReceiveText error) {
  return Succeeds(error, [&] {
    const std::string bytes = cairn::ops::SerializeDump(
        {dtype, {shape, shape + rank}, {data, static_cast<size_t>(size)}});
    receive(bytes.data(), std::ssize(bytes));
  });
}

// `acceptor` is negative if unknown. The edges arrive as (count, 3) int32, the costs as float32.
bool cairn_parse_openfst(const char* text, int64_t size, int acceptor, int label_offset,
                         int32_t* states, ReceiveText edges, ReceiveText costs, ReceiveText error) {
  return Succeeds(error, [&] {
    cairn::ops::OpenFstOptions options{.label_offset = label_offset};
    if (acceptor >= 0) options.acceptor = acceptor;
    const auto automaton = cairn::ops::ParseOpenFst({text, static_cast<size_t>(size)}, options);
    *states = automaton.states;
    edges(reinterpret_cast<const char*>(automaton.edges.data()),
          std::span(automaton.edges).size_bytes());
    costs(reinterpret_cast<const char*>(automaton.costs.data()),
          std::span(automaton.costs).size_bytes());
  });
}

// A line for each operator, with tabs between: its schema and what autocast does to it; then, if it
// has a gradient, the schemas of its two passes, how many results take a gradient, and the
// arguments that get one.
void cairn_list_operators(ReceiveText receive) {
  constexpr std::array kUnderAutocast = {"unchanged", "lower", "float32"};
  std::string lines;
  for (const cairn::ops::Operator& op : cairn::ops::AllOperators()) {
    ((lines += op.schema) += "\t") += kUnderAutocast.at(static_cast<size_t>(op.under_autocast));
    if (op.backward) {
      lines += "\t" + op.ForwardSchema() + "\t" + op.BackwardSchema() + "\t" +
               std::to_string(op.differentiable_results);
    }
    for (const std::string_view argument : op.differentiable_arguments) (lines += "\t") += argument;
    lines += "\n";
  }
  receive(lines.data(), std::ssize(lines));
}

bool cairn_has_cuda_kernels() {
  return cairn::ops::KernelsFor(cairn::ops::DeviceKind::kCuda).new_backend != nullptr;
}

int64_t cairn_take_peak_memory() { return cairn::ops::TakePeakMemory(); }
}
