// The job kinds that cairn knows.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

const std::vector<Kind>& AllKinds();

// The error suggests the nearest name.
absl::StatusOr<const Kind*> FindKind(std::string_view name);

// Every output of a job of this kind with these (checked) parameters.
std::vector<Output> OutputsOf(const Kind& kind, const Json& params);

// One function for each kinds_*.cc.
std::vector<Kind> GeneralKinds();
std::vector<Kind> CorpusKinds();
std::vector<Kind> LabelKinds();
std::vector<Kind> TextKinds();
std::vector<Kind> SpeechKinds();
std::vector<Kind> ScoringKinds();
std::vector<Kind> TrainKinds();
std::vector<Kind> CheckpointKinds();
std::vector<Kind> ExportKinds();
std::vector<Kind> OpKinds();
std::vector<Kind> ReturnnKinds();

// Parameters that several of those files declare.
Param PythonFunction();
Param PythonArguments();
Param PythonFolder();
Param ReturnnPython();
Param ReturnnRoot();
// A config's parts in the order in which they are written, followed by `more`.
std::vector<Param> ReturnnConfigParams(std::vector<Param> more);
bool HasReturnnConfig(const Json& params);
absl::Status CheckReturnnConfig(const Json& params);

}  // namespace cairn::spec
