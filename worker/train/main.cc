#include "worker/train/jobs.h"

int main(int argc, char** argv) {
  namespace train = cairn::train;
  return cairn::job::Main(argc, argv,
                          {{"align", train::RunAlign},
                           {"capture", train::RunCapture},
                           {"onnx_export", train::RunOnnxExport},
                           {"recognize", train::RunRecognize},
                           {"train", train::RunTrain}});
}
