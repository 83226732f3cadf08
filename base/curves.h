// A job's curves count its own unit, such as epochs, except for those within an epoch.
#pragma once

#include <string_view>

namespace cairn {

// Those have names that start with this, and count updates. They are drawn, but are no scores.
inline constexpr std::string_view kUpdateCurves = "update/";

}  // namespace cairn
