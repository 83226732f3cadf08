// The key `notify` of site.yaml (docs/running/notifications.md).
#pragma once

#include "client/experiment/document.h"
#include "server/service/notify/settings.h"

namespace cairn::site {

// `node` is null if the file lacks the key. No error quotes a value, which may be a secret URL.
absl::StatusOr<notify::Settings> ParseNotifications(const experiment::Document& document,
                                                    const experiment::Node* node);

}  // namespace cairn::site
