// Where the server's and the worker's own messages go.
#pragma once

namespace cairn::cli {

// To standard error, if `shown` or if CAIRN_LOG is set (to debug, info, warn or error).
void SetUpLogging(bool shown);

}  // namespace cairn::cli
