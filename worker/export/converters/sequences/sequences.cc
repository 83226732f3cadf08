#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

// Subtracting a largest term of minus infinity would give NaN.
Tensor FiniteShift(Tensor largest) {
  return Max(largest, largest.dtype() == DType::kFloat64 ? std::numeric_limits<double>::lowest()
                                                         : std::numeric_limits<float>::lowest());
}

}  // namespace

Tensor CheckedLengths(Tensor lengths, const std::string& name, Tensor most,
                      const std::string& limit) {
  lengths = Longs(lengths);
  RequireAll(And(AtMost(0, lengths), AtMost(lengths, Item(most))),
             name + " to lie between 0 and " + limit);
  return lengths.builder().AfterChecks(lengths);
}

Tensor RealLabels(Tensor labels, Tensor lengths, Tensor classes, Tensor filler) {
  labels = Where(Less(Places(labels, 1), AsColumn(lengths)), Longs(labels), filler);
  RequireAll(And(AtMost(0, labels), Less(labels, Item(classes))), "targets that are classes");
  return labels.builder().AfterChecks(labels);
}

Tensor LabelsBesideBlank(Tensor labels, Tensor lengths, Tensor classes, Tensor blank) {
  labels = RealLabels(labels, lengths, classes, blank);
  RequireAll(Or(AtMost(AsColumn(lengths), Places(labels, 1)), Not(Equal(labels, blank))),
             "targets without the blank");
  return labels;
}

Tensor ReadBlank(const Call& call, Tensor classes) {
  const int64_t given = call.Int("blank_index", -1);
  const Tensor blank = given < 0 ? Item(classes) + given : call.Get("blank_index");
  call.builder.Require(And(AtMost(0, blank), Less(blank, Item(classes))),
                       "a blank that is a class");
  return blank;
}

Tensor LogSum(const Tensors& terms) {
  const Tensor largest = Op("Max", {terms.begin(), terms.end()}), shift = FiniteShift(largest);
  Tensor sum;
  for (const Tensor term : terms) sum = sum ? sum + Exp(term - shift) : Exp(term - shift);
  return largest + Log(sum);
}

Tensor LogSumAlong(Tensor x, int64_t axis) {
  const Tensor largest = Reduce("Max", x, {axis}, true);
  return Doubles(largest) +
         Log(Doubles(Reduce("Sum", Exp(x - FiniteShift(largest)), {axis}, true)));
}

Tensor ShiftedUp(Tensor x, int places) {
  const Tensor shifted = Slice(Pad(x, {places}, {0}, -kInfinity), -1, 0, -places);
  shifted->shape = x.shape();
  return shifted;
}

Tensor LossOf(const Call& call, Tensor log_probability) {
  const Tensor loss = 0 - log_probability;
  return call.Flag("zero_infinity") ? Where(Equal(loss, kInfinity), 0, loss) : loss;
}

}  // namespace cairn::exporter
