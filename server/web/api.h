// The calls of ClientService that the dashboard's pages may make: only those that change nothing.
#pragma once

#include <string>
#include <string_view>

#include "client/lib/client.h"

namespace cairn::web {

// `request` and the result are the call's messages in protobuf's JSON, under the field names of
// client.proto. A stream's replies come as one.
absl::StatusOr<std::string> Answer(client::Client& client, std::string_view call,
                                   std::string_view request);

}  // namespace cairn::web
