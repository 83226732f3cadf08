// The kinds' declarations as the API gives them.
#pragma once

#include "cairn/v1/client.pb.h"

namespace cairn::spec {

v1::ListKindsResponse DescribeKinds();

}  // namespace cairn::spec
