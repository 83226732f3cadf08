// The kinds are declared in families, and each family has one file in this folder.
//
// To add a kind, write a function that returns its Kind (schema.h) in the file of its family, name
// that function in the list at the end of the file, and run `./dev generate`. That writes the
// struct of its parameters to proto/params/FAMILY/KIND.h, its Python method and its reference page.
#pragma once

#include <vector>

#include "proto/spec/schema.h"

namespace cairn::spec {

std::vector<Kind> GeneralKinds();
std::vector<Kind> CorpusKinds();
std::vector<Kind> TextKinds();
std::vector<Kind> SpeechKinds();
std::vector<Kind> ScoringKinds();
std::vector<Kind> TrainKinds();
std::vector<Kind> CheckpointKinds();
std::vector<Kind> ExportKinds();
std::vector<Kind> ReturnnKinds();
std::vector<Kind> OpKinds();

}  // namespace cairn::spec
