// Says in words how a submitted job differs from an earlier one.
#pragma once

#include <string>
#include <string_view>

#include "proto/spec/compiler/compiler.h"
#include "server/service/submission/notes.h"

namespace cairn::server {

// Why a name stands for another job now, as in "with.rate: 0.1 -> 0.2". It lists the first few of
// the differences that count in the id. Both recipes are in their stored form, and if either is
// damaged, the text is empty.
std::string DescribeChange(std::string_view before, std::string_view now, spec::JobNamer namer);

// Notes the changes that leave the job's id as it was, but that a user may expect to have an
// effect. `is_shared` says that another name still asks for `earlier_recipe`.
void NoteUnhashedChanges(const spec::CompiledJob& job, std::string_view earlier_recipe,
                         bool is_done, bool is_shared, Notes& notes);

}  // namespace cairn::server
