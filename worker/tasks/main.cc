#include "worker/returnn/jobs.h"
#include "worker/tasks/tasks.h"

int main(int argc, char** argv) {
  namespace tasks = cairn::tasks;
  return cairn::job::Main(argc, argv,
                          {
                              {"average_checkpoints", tasks::RunAverageCheckpoints},
                              {"best_checkpoint", tasks::RunBestCheckpoint},
                              {"best_epoch", tasks::RunBestEpoch},
                              {"compile_tf_graph", cairn::returnn::RunCompileGraph},
                              {"compile_native_op", tasks::RunCompileNativeOp},
                              {"corpus", tasks::RunCorpus},
                              {"features", tasks::RunFeatures},
                              {"function", tasks::RunFunction},
                              {"returnn_forward", cairn::returnn::RunForward},
                              {"returnn_training", cairn::returnn::RunTraining},
                              {"returnn_training_from_file", cairn::returnn::RunTrainingFromFile},
                              {"score", tasks::RunScore},
                              {"select", tasks::RunSelect},
                          });
}
