// Where values lie along one side of a plot, and which of them get a label.
#pragma once

#include <string>
#include <vector>

namespace cairn::report {

struct Tick {
  double position;  // From 0 to 1.
  std::string label;
};

class Axis {
 public:
  enum class Scale { kLinear, kLogarithmic, kWholeNumbers };

  // The bounds are finite and in order, and positive on a logarithmic scale. They may be equal.
  Axis(double low, double high, Scale scale);

  // From 0 to 1.
  double Position(double value) const;

  // Round values, at most `most` of them (which is at least 2).
  std::vector<Tick> Ticks(int most) const;

 private:
  std::vector<Tick> EvenTicks(int most) const;
  std::vector<Tick> PowerTicks(int most) const;

  double low_;
  double high_;
  Scale scale_;
};

}  // namespace cairn::report
