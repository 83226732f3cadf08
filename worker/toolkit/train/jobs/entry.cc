// Where `cairn-torch` enters, once it has loaded this library and with it LibTorch.
#include <c10/util/Exception.h>

#include "worker/toolkit/data/subwords/subwords.h"
#include "worker/toolkit/train/jobs/gpu_report.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/python/bridge.h"

namespace {

// LibTorch's own text for an error would bury the message under a backtrace.
template <cairn::job::Runner kRun>
absl::Status WithPlainErrors(cairn::job::Job& job) {
  try {
    return kRun(job);
  } catch (const c10::Error& error) {
    return absl::InternalError(error.what_without_backtrace());
  }
}

}  // namespace

extern "C" int cairn_trainer_main(int argc, char** argv) {
  namespace train = cairn::train;
  const std::string_view request = argc == 2 ? argv[1] : "";
  if (request == "--describe") return train::DescribeGpus();
  if (request == "--check-gpus") return train::CheckGpus();
  train::RememberJobFile(std::string(request));
  return cairn::job::Main(argc, argv,
                          {{"align", WithPlainErrors<train::RunAlign>},
                           {"capture", WithPlainErrors<train::RunCapture>},
                           {"forward", WithPlainErrors<train::RunForward>},
                           {"onnx_export", WithPlainErrors<train::RunOnnxExport>},
                           {"perplexity", WithPlainErrors<train::RunPerplexity>},
                           {"recognize", WithPlainErrors<train::RunRecognize>},
                           {"subwords", cairn::data::RunSubwords},
                           {"train", WithPlainErrors<train::RunTrain>}});
}
