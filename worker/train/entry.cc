// Where `cairn-torch` enters, once it has loaded this library and with it LibTorch.
#include "worker/train/jobs.h"

extern "C" int cairn_trainer_main(int argc, char** argv) {
  namespace train = cairn::train;
  return cairn::job::Main(argc, argv,
                          {{"align", train::RunAlign},
                           {"capture", train::RunCapture},
                           {"onnx_export", train::RunOnnxExport},
                           {"recognize", train::RunRecognize},
                           {"train", train::RunTrain}});
}
