// The program cairn-task, which runs the light jobs of tasks.h and the jobs that start RETURNN.
#include <map>
#include <string>
#include <string_view>

#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/tasks/listen.h"
#include "worker/toolkit/tasks/tasks.h"

int main(int argc, char** argv) {
  if (argc == 4 && std::string_view(argv[1]) == "--wav")
    return cairn::tasks::PrintWav(argv[2], argv[3]);

  std::map<std::string, cairn::job::Runner> runners = {
      {"compile_tf_graph", cairn::returnn::RunCompileGraph},
      {"returnn_forward", cairn::returnn::RunForward},
      {"returnn_training", cairn::returnn::RunTraining},
      {"returnn_training_from_file", cairn::returnn::RunTrainingFromFile},
  };
#define CAIRN_ADD_JOB(kind, function) runners.emplace(kind, &cairn::tasks::function);
  CAIRN_LIGHT_JOBS(CAIRN_ADD_JOB)
#undef CAIRN_ADD_JOB
  return cairn::job::Main(argc, argv, runners);
}
