// The trainer alone, without the jobs that need ONNX Runtime.
#include "worker/train/jobs.h"

int main(int argc, char** argv) {
  return cairn::job::Main(argc, argv, {{"train", cairn::train::RunTrain}});
}
