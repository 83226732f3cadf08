#include "worker/tasks/tasks.h"

int main(int argc, char** argv) {
  namespace tasks = cairn::tasks;
  return cairn::job::Main(argc, argv,
                          {
                              {"average_checkpoints", tasks::RunAverageCheckpoints},
                              {"best_checkpoint", tasks::RunBestCheckpoint},
                              {"best_epoch", tasks::RunBestEpoch},
                              {"corpus", tasks::RunCorpus},
                              {"features", tasks::RunFeatures},
                              {"score", tasks::RunScore},
                              {"select", tasks::RunSelect},
                          });
}
