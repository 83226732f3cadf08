// Posts a message to a webhook. The HTTP library is slow to compile, so its file does nothing else.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/service/notify/settings.h"

namespace cairn::notify {

// Posts `json`, with `id` as its Idempotency-Key. Once `give_up` gives true, it soon fails with
// kCancelled. An error names the host, and no other part of the URL.
absl::Status PostJson(const Url& url, const std::string& id, const std::string& json,
                      absl::FunctionRef<bool()> give_up);

}  // namespace cairn::notify
