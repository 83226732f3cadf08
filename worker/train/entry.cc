// Where `cairn-torch` enters, once it has loaded this library and with it LibTorch.
#include "worker/train/gpu_report.h"
#include "worker/train/jobs.h"
#include "worker/train/python/bridge.h"

extern "C" int cairn_trainer_main(int argc, char** argv) {
  namespace train = cairn::train;
  const std::string_view request = argc == 2 ? argv[1] : "";
  if (request == "--describe") return train::DescribeGpus();
  if (request == "--check-gpus") return train::CheckGpus();
  train::RememberJobFile(std::string(request));
  return cairn::job::Main(argc, argv,
                          {{"align", train::RunAlign},
                           {"capture", train::RunCapture},
                           {"forward", train::RunForward},
                           {"onnx_export", train::RunOnnxExport},
                           {"recognize", train::RunRecognize},
                           {"train", train::RunTrain}});
}
