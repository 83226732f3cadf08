// Reads the scalars that start with '$', which refer to an input, an axis or another job's output.
#pragma once

#include <optional>
#include <string_view>

#include "client/experiment/document.h"

namespace cairn::experiment {

// $NAME, $NAME.FIELD or $NAME.FIELD.KEY, where a job's name may have labels. Views the node's text.
struct Reference {
  std::string_view name;
  std::string_view labelled;  // The name with its labels, as in "train[rate=0.1]", if it has any.
  std::string_view field;
  std::string_view key;  // May itself have dots.
};

// Nothing unless `node` is, as a whole, a reference.
std::optional<Reference> AsReference(const Node& node);

// A scalar's text, where a leading "$$" stands for "$".
std::string_view Unescaped(const Node& node);

}  // namespace cairn::experiment
