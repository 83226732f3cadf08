// The built-in converters, in families. Each file adds its own to the table.
#pragma once

#include "worker/export/call.h"

namespace cairn::exporter {

void AddActivations(Dispatcher& table);
void AddArithmetic(Dispatcher& table);
void AddAttention(Dispatcher& table);
void AddControlFlow(Dispatcher& table);
void AddConvolutions(Dispatcher& table);
void AddCountedLoop(Dispatcher& table);
void AddCreation(Dispatcher& table);
void AddIndexing(Dispatcher& table);
void AddNormalization(Dispatcher& table);
void AddOrdering(Dispatcher& table);
void AddPooling(Dispatcher& table);
void AddProducts(Dispatcher& table);
void AddRecurrent(Dispatcher& table);
void AddReductions(Dispatcher& table);
void AddResampling(Dispatcher& table);
void AddScatters(Dispatcher& table);
void AddSizes(Dispatcher& table);
void AddSpectral(Dispatcher& table);
void AddViews(Dispatcher& table);
// In linalg/.
void AddFactorizations(Dispatcher& table);
void AddSingularValues(Dispatcher& table);
void AddSolvers(Dispatcher& table);
// In sequences/.
void AddAutomata(Dispatcher& table);
void AddCells(Dispatcher& table);
void AddChunks(Dispatcher& table);
void AddCtc(Dispatcher& table);
void AddEditDistances(Dispatcher& table);
void AddTopologies(Dispatcher& table);
void AddTransducers(Dispatcher& table);
// In special/.
void AddBesselFunctions(Dispatcher& table);
void AddErrorFunctions(Dispatcher& table);
void AddFloatParts(Dispatcher& table);
void AddGammaFunctions(Dispatcher& table);
void AddPolynomials(Dispatcher& table);
// Last, since it wraps the others.
void AddComplex(Dispatcher& table);

// What several families need.
Tensor SizeOperator(std::string_view name, Tensors operands);  // See size_expression.h.
Tensor Atan2(Tensor y, Tensor x);
Tensor Hypot(Tensor a, Tensor b);
Tensor Log1p(Tensor x);
Tensor Expm1(Tensor x);
Tensor LogAddExp(Tensor a, Tensor b);
// Returns `x`, after replacing the Sigmoid nodes that it is computed from by 1 / (1 + exp(-x)).
// ONNX Runtime's Sigmoid is faster, but its relative error is large where the result is near 0, and
// a logarithm, a root or a division would magnify that. Without `also_in_variances`, the sigmoids
// behind the root of a mean, as in a normalisation, are left alone.
Tensor WithExactSigmoids(Tensor x, bool also_in_variances = true);
Tensor ScaledBesselI(Tensor x, int order);  // exp(-|x|) I(x) in float64, of the order 0 or 1.
Tensor Conjugate(Tensor z);
Tensor MatMul(Tensor a, Tensor b);
Tensor Norm(Tensor x, double order, const Ints& axes, bool keep);
Tensor PadAs(Tensor x, const Operands& pairs, const std::string& mode, const Operand& fill = 0);

// A tensor as PyTorch's advanced indexing sees it.
struct Indexed {
  Ints axes;        // Those that have an index.
  Tensors indices;  // Integers, one for each of them.
  Ints order;       // These axes, then the others.
  int place = 0;    // Where the indices' axes are in the result.

  Indexed(Tensor x, const Tensors& given);
  Tensor Coordinates() const;  // The indices, broadcast and stacked on a last axis.
};

// What as_strided reads. With the axes of `self` permuted by `order` and flattened, its elements
// are in the order of its storage. `places` has the result's shape, and indexes that vector.
struct StridedView {
  Ints order;
  Tensor places;

  explicit StridedView(const Call& call);
};

}  // namespace cairn::exporter
