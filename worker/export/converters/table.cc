// The table of all built-in converters. AddComplex must come last, since it wraps the others.
#include "worker/export/converters/converters.h"

namespace cairn::exporter {

const Dispatcher& BuiltInConverters() {
  static const Dispatcher table = [] {
    Dispatcher all;
    for (const auto add :
         {AddAutomata, AddBesselFunctions, AddCells, AddChunks, AddCtc, AddEditDistances,
          AddErrorFunctions, AddFactorizations, AddFloatParts, AddGammaFunctions, AddPolynomials,
          AddSingularValues, AddSolvers, AddTopologies, AddTransducers}) {
      add(all);
    }
    for (const auto add :
         {AddActivations, AddArithmetic, AddAttention, AddControlFlow,   AddConvolutions,
          AddCountedLoop, AddCreation,   AddIndexing,  AddNormalization, AddOrdering,
          AddPooling,     AddProducts,   AddRecurrent, AddReductions,    AddResampling,
          AddScatters,    AddSizes,      AddSpectral,  AddViews,         AddComplex}) {
      add(all);
    }
    return all;
  }();
  return table;
}

}  // namespace cairn::exporter
