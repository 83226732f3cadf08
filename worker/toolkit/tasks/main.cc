#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/tasks/tasks.h"

int main(int argc, char** argv) {
  namespace tasks = cairn::tasks;
  if (argc == 4 && std::string_view(argv[1]) == "--wav") return tasks::PrintWav(argv[2], argv[3]);
  return cairn::job::Main(argc, argv,
                          {
                              {"average_checkpoints", tasks::RunAverageCheckpoints},
                              {"best_checkpoint", tasks::RunBestCheckpoint},
                              {"best_epoch", tasks::RunBestEpoch},
                              {"compare", tasks::RunCompare},
                              {"compile_tf_graph", cairn::returnn::RunCompileGraph},
                              {"compile_native_op", tasks::RunCompileNativeOp},
                              {"corpus", tasks::RunCorpus},
                              {"export_corpus", tasks::RunExportCorpus},
                              {"features", tasks::RunFeatures},
                              {"function", tasks::RunFunction},
                              {"merge_shards", tasks::RunMergeShards},
                              {"ngram", tasks::RunNgram},
                              {"perplexity", tasks::RunPerplexity},
                              {"recognize", tasks::RunRecognize},
                              {"returnn_forward", cairn::returnn::RunForward},
                              {"returnn_training", cairn::returnn::RunTraining},
                              {"returnn_training_from_file", cairn::returnn::RunTrainingFromFile},
                              {"score", tasks::RunScore},
                              {"select", tasks::RunSelect},
                          });
}
