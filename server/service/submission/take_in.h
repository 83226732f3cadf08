// What `plan` and `submit` share: compiling an experiment, and finding out what the database, the
// store and colleagues already have of its jobs. It reads files, and so runs on the caller's
// thread.
#pragma once

#include "absl/functional/function_ref.h"
#include "server/service/engine/engine.h"
#include "server/service/submission/intake.h"
#include "server/service/submission/notes.h"

namespace cairn::server {

// Gives the next piece of the experiment, made in the arena, or null after the last.
using Pieces = absl::FunctionRef<absl::StatusOr<const v1::Experiment*>(google::protobuf::Arena&)>;

enum class Purpose {
  kPlan,
  kSubmit,  // Copies code, and what colleagues have, into the store.
};

absl::StatusOr<Intake> TakeIn(Engine& engine, Pieces pieces, Purpose purpose);

// Adds what the user should know of the intake, such as which jobs start afresh.
void NoteIntake(const Intake& intake, Notes& notes);

}  // namespace cairn::server
