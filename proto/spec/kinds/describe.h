// Turns the kinds' declarations into the API's messages, for `cairn kinds` and the generator.
#pragma once

#include "cairn/v1/client.pb.h"

namespace cairn::spec {

v1::ListKindsResponse DescribeKinds();

}  // namespace cairn::spec
