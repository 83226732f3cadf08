// The command line of `cairn`. CLI11 is slow to compile, so no other file includes it.
#include <openssl/crypto.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "base/display.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/console/json.h"
#include "client/cli/console/logging.h"
#include "client/cli/console/terminal.h"
#include "client/cli/verbs/completion.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

using Verb = absl::Status (*)(const Arguments&);

constexpr char kJobHelp[] = "NAME, EXPERIMENT/NAME, NAME[AXIS=VALUE] or the start of an id";
constexpr char kTargetHelp[] = "A job, a sweep or an experiment";
constexpr char kTargetOrAllHelp[] = "A job, a sweep or an experiment (default: all)";

std::string Tidy(std::string_view help) {
  return absl::StrReplaceAll(
      help, {{"\n\n\ncairn ", "\n\nUsage: cairn "}, {"\n\n\n", "\n\n"}, {"OPTIONS:", "Options:"}});
}

// Adds the arguments of one verb.
class Syntax {
 public:
  Syntax(CLI::App* app, Arguments& arguments) : app_(app), arguments_(arguments) {}

  CLI::App* app() const { return app_; }

  template <typename Value>
  Syntax& Option(const std::string& names, Value& value, const std::string& type,
                 const std::string& help) {
    app_->add_option(names, value, help)->type_name(type)->allow_extra_args(false);
    return *this;
  }
  Syntax& List(const std::string& names, std::vector<std::string>& values,
               const std::string& help) {
    app_->add_option(names, values, help)
        ->type_name("A,B")
        ->allow_extra_args(false)
        ->delimiter(',');
    return *this;
  }
  Syntax& Count(const std::string& names, uint32_t& value, const std::string& help) {
    const auto check = [](const std::string& text) {
      const int64_t count = ParseInteger(text).value_or(0);
      return count > 0 ? "" : "'" + text + "' is not a whole number above 0";
    };
    app_->add_option(names, value, help)->type_name("N")->check(check);
    return *this;
  }
  Syntax& Flag(const std::string& names, bool& value, const std::string& help) {
    app_->add_flag(names, value, help);
    return *this;
  }
  Syntax& Required(const std::string& name, std::string& value, const std::string& help) {
    app_->add_option(name, value, help)->type_name("")->required();
    return *this;
  }
  Syntax& Targets(bool required) {
    app_->add_option("TARGET", arguments_.targets, required ? kTargetHelp : kTargetOrAllHelp)
        ->type_name("")
        ->required(required);
    return *this;
  }
  Syntax& Job() { return Required("JOB", arguments_.subject, kJobHelp); }
  Syntax& Output() { return Required("JOB.OUTPUT", arguments_.subject, "Or JOB.OUTPUT.KEY"); }
  Syntax& File() {
    return Required("FILE", arguments_.subject, "An experiment file, or a Python recipe")
        .Option("--set", arguments_.overrides, "KEY=VALUE",
                "Override any key of the file, or a recipe's setting");
  }
  Syntax& Json() { return Flag("--json", arguments_.json, "Print JSON"); }
  Syntax& Quiet() { return Flag("-q,--quiet", arguments_.quiet, "Show no progress"); }
  Syntax& Listing() {
    return Flag("--summary", arguments_.summary, "Give the counts only")
        .Flag("--all", arguments_.all, "List more than 200 jobs on a terminal too");
  }
  Syntax& Patience() {
    return Option("--patience", arguments_.patience, "TIME",
                  "How long to wait for a server if none is up (default: 20s)");
  }
  Syntax& Resources() {
    auto& worker = arguments_.worker;
    return Count("--cpus", worker.cpus, "CPUs to offer; may exceed the cores (default: all)")
        .Option("--gpus", worker.gpus, "LIST", "GPUs to offer, as in 0,1 or none (default: all)")
        .Flag("--share-gpus", worker.share_gpus, "Also use GPUs that others' processes are on")
        .Option("--gpu-idle", worker.gpu_idle, "TIME",
                "Warn of a job whose GPU is idle this long (default: 10m)")
        .Option("--mem", worker.memory, "SIZE", "Memory to offer, as in 16G (default: all)")
        .Option("--scratch", worker.scratch, "FOLDER",
                "Where to stage inputs, or none (default: on a local disk)")
        .Option("--scratch-limit", worker.scratch_limit, "SIZE",
                "The most to keep there (default: half of that disk)")
        .List("--label", worker.labels, "Labels that jobs can ask for with needs.labels");
  }

 private:
  CLI::App* app_;
  Arguments& arguments_;
};

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "cairn " CAIRN_VERSION, "Print the version");
    app_.set_help_flag("-h,--help", "Print this help");
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(31);
    app_.get_formatter()->right_column_width(69);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.get_formatter()->label("SUBCOMMAND", "VERB");
    app_.get_formatter()->label("POSITIONALS", "Arguments");
    app_.get_formatter()->label("REQUIRED", "");
    AddRunning();
    AddLooking();
    AddReporting();
    AddSteering();
    AddKeeping();
    AddServing();
    app_.footer(
        "`cairn VERB --help` has the options and an example.\n"
        "The workspace is $CAIRN_HOME, else your nearest .cairn upwards, else a new one here.\n"
        "Exit status: 0 success, 1 a job or the operation failed, 2 bad usage or input.");
  }

  absl::Status Run(std::vector<std::string> words) {
    if (words.size() > 1 && words[0] == "complete")
      return Complete({words.begin() + 1, words.end()});
    // `cairn help run` and `cairn --json status` mean what they seem to.
    if (!words.empty() && words[0] == "help") words[0] = "--help";
    if (!words.empty() && (words[0] == "--help" || words[0] == "--json")) {
      std::ranges::rotate(words, words.begin() + 1);
    }
    // Known ahead, so that a mistake in the rest is reported as JSON too.
    const bool json = std::ranges::count(words, "--json") > 0;
    try {
      app_.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text);
      Write(Tidy(text.str()));
      return absl::OkStatus();
    } catch (const CLI::ParseError& error) {
      arguments_.json = json;
      return UsageError(error);
    }
    const CLI::App* chosen = Chosen();
    if (chosen == &app_) {
      WriteError(Tidy(app_.help()));
      return Invalid("a verb is required");
    }
    if (const CLI::App* outer = chosen->get_parent(); !outer->parse_order().empty()) {
      return Invalid(outer->parse_order()[0]->get_name(), " does not apply to `",
                     chosen->get_name(), "`");
    }
    arguments_.verb = chosen->get_name();
    const Verb verb = verbs_.at(chosen);
    SetUpLogging(/*shown=*/verb == Serve || verb == Work || verb == ScaleSlurm);
    return verb(arguments_);
  }

  bool json() const { return arguments_.json; }

 private:
  const CLI::App* Chosen() const {
    const CLI::App* app = &app_;
    while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
    return app;
  }

  // Prints what the last of `words` could become, for the scripts in shells/.
  absl::Status Complete(std::vector<std::string> words) {
    const std::string start = words.back();
    words.pop_back();
    const CLI::App* app = &app_;
    const CLI::Option* awaits_value = nullptr;
    for (const std::string& word : words) {
      if (const CLI::App* verb = app->get_subcommand_no_throw(word)) app = verb;
      const CLI::Option* option = word.starts_with('-') ? app->get_option_no_throw(word) : nullptr;
      awaits_value = option != nullptr && option->get_items_expected() > 0 ? option : nullptr;
    }
    if (awaits_value != nullptr) return absl::OkStatus();
    std::vector<std::string> found;
    for (const CLI::App* verb : app->get_subcommands({})) {
      if (!verb->get_group().empty()) found.push_back(verb->get_name());
    }
    const bool wants_option = start.starts_with('-');
    for (const CLI::Option* option : app->get_options()) {
      if (wants_option) {
        if (option->get_group().empty()) continue;
        for (const std::string& name : option->get_lnames()) found.push_back("--" + name);
      } else if (option->get_positional() && found.empty()) {
        found = CandidatesFor(option->get_name(), start);
      }
    }
    for (const std::string& word : found) {
      if (word.starts_with(start) && word == Printable(word)) PrintLine(word);
    }
    return absl::OkStatus();
  }

  absl::Status UsageError(const CLI::ParseError& error) const {
    const CLI::App& app = *Chosen();
    const std::string help = absl::StrCat(
        "see `cairn ",
        &app == &app_ || app.get_parent() == &app_ ? "" : app.get_parent()->get_name() + " ",
        &app == &app_ ? "" : app.get_name() + " ", "--help`");
    std::vector<std::string> extras = app_.remaining();
    if (!extras.empty() && &app != &app_)
      return Invalid("'", extras[0], "' must follow the verb; ", help);
    extras = app.remaining();
    if (extras.empty()) return Invalid(error.what(), "; ", help);
    const std::string word =
        extras[0].substr(0, extras[0].starts_with('-') ? extras[0].find('=') : std::string::npos);
    std::vector<std::string> names;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : app.get_options()) {
        for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
      }
      return Invalid("unknown option '", word, "'; ", Suggest(word, names));
    }
    for (const CLI::App* verb : app.get_subcommands({})) {
      if (!verb->get_group().empty()) names.push_back(verb->get_name());
    }
    if (names.empty()) return Invalid("unexpected argument '", word, "'; ", help);
    return Invalid("unknown verb '", word, "'; ", Suggest(word, names));
  }

  Syntax Add(const std::string& name, Verb verb, const std::string& help,
             const std::vector<std::string>& examples, CLI::App* parent = nullptr) {
    CLI::App* app = (parent == nullptr ? &app_ : parent)->add_subcommand(name, help);
    std::string footer = examples.size() == 1 ? "Example:" : "Examples:";
    for (const std::string& example : examples) footer += "\n  cairn " + example;
    app->group(group_)->footer(footer);
    verbs_[app] = verb;
    return {app, arguments_};
  }

  void AddRunning() {
    group_ = "Run";
    Add("init", Init, "Write a commented starter that runs as it is", {"init", "init recipe.py"})
        .Option("FILE", arguments_.subject, "",
                "A new .yaml or .py file (default: experiment.yaml)");
    Add("run", cli::Run, "Submit an experiment and wait for it, with live progress",
        {"run asr.yaml", "run asr.yaml --set inputs.audio.path=data/ --cpus 8"})
        .File()
        .Resources()
        .Quiet()
        .Json();
    Add("plan", Plan, "Say what would run, and why", {"plan asr.yaml --set jobs.train.salt=2"})
        .File()
        .Listing()
        .Json();
    Add("submit", Submit, "Submit an experiment and return", {"submit asr.yaml"}).File().Json();
    auto& debug = arguments_.debug;
    Add("debug", Debug, "Run a job in the foreground, in its own environment and off the record",
        {"debug train", "debug train --code . --shell"})
        .Job()
        .Flag("--shell", debug.shell, "Open a shell there instead")
        .Flag("--fresh", debug.fresh, "Start from the beginning, not from its saved state")
        .Option("--code", debug.code, "FOLDER", "Use this as CAIRN_CODE, in place of the snapshot")
        .Option("--gpus", arguments_.worker.gpus, "LIST",
                "As in 2,3 (default: the first it needs)");
    Add("wait", Wait, "Wait until nothing can progress; exit 1 if a job failed", {"wait asr"})
        .Targets(false)
        .Patience()
        .Quiet()
        .Json();
    group_ = "";  // Hidden.
    Add("embed", Embed, "Lend the Python client a server", {"embed run --cpus 4"})
        .Required("USE", arguments_.subject, "run, or look")
        .Resources()
        .Json();
  }

  void AddLooking() {
    group_ = "Look";
    Add("status", Status, "List jobs and their states", {"status", "status asr --state failed"})
        .Targets(false)
        .List("--state", arguments_.states, "List only jobs in these states")
        .Flag("--values", arguments_.values, "Also give the values that jobs reported")
        .Flag("-w,--watch", arguments_.watch, "Keep it up to date until nothing runs or is ready")
        .Listing()
        .Json()
        .app()
        ->get_option("--summary")
        ->excludes("--state")
        ->excludes("--values");
    Add("info", Info, "Give a job's progress, parameters, outputs and attempts", {"info train"})
        .Job()
        .Json();
    auto& log = arguments_.log;
    Add("logs", Logs, "Print what a job printed", {"logs train -f", "logs 'count[n=1]' -n 20"})
        .Job()
        .Flag("-f,--follow", log.follow, "Go on until the job has ended")
        .Count("-n,--tail", log.tail, "Start this many lines before the end")
        .Count("--attempt", log.attempt, "Which attempt (default: the latest)")
        .Option("--rank", log.rank, "N", "Which rank (default: the first to fail, else 0)")
        .Patience()
        .Json();
    Add("why", Why, "Say why a job is in its state", {"why train"}).Job().Json();
    Add("diff", Diff, "Compare two jobs", {"diff 'train[size=128]' 'train[size=256]'"})
        .Job()
        .Required("OTHER", arguments_.other, "The job to compare it with")
        .Json();
    Add("get", Get, "Print a value, or the bytes of a file", {"get test_score.wer"})
        .Output()
        .Json();
    Add("path", Path, "Print where a file or folder is", {"path train.checkpoints.10"})
        .Output()
        .Flag("--unfinished", arguments_.unfinished,
              "While its job runs, where it is being written")
        .Json();
    Add("kinds", Kinds, "List the job kinds, or describe one", {"kinds", "kinds train"})
        .Option("KIND", arguments_.subject, "", "The kind to describe")
        .Json();
  }

  void AddReporting() {
    group_ = "Report";
    auto& plot = arguments_.plot;
    CLI::App* app =
        Add("plot", Plot, "Draw the scores and learning rate of jobs, overlaid, also mid-run",
            {"plot train", "plot train --curve dev_loss_ctc --log -o loss.png",
             "plot asr --tensorboard runs"})
            .Targets(false)
            .List("--curve", plot.curves, "Draw only these curves")
            .Flag("--log", plot.log_scale, "Draw scores on a logarithmic axis")
            .Option("-o,--output", arguments_.output, "FILE", "Write to a .png, .svg or .txt file")
            .Flag("--svg", plot.svg, "Draw as SVG")
            .Count("--width", plot.width, "In characters, or pixels for a picture")
            .Count("--height", plot.height, "In lines, or pixels for a picture")
            .Option("--tensorboard", plot.tensorboard, "FOLDER", "Write event files there instead")
            .Flag("--json", arguments_.json, "Print the points as JSON instead")
            .app();
    for (const char* drawing : {"--log", "--output", "--svg", "--width", "--height"}) {
      app->get_option("--json")->excludes(drawing);
      app->get_option("--tensorboard")->excludes(drawing);
    }
    app->get_option("--json")->excludes("--tensorboard");
    auto& table = arguments_.table;
    Add("table", Tabulate, "Put the values of sweeps beside their labels, and mark the best",
        {"table asr", "table dev_score test_score --value wer --decimals 1 -o wer.tex"})
        .Targets(false)
        .List("--value", table.values, "Only these values or curves, as NAME or JOB.NAME")
        .List("--max", table.maximize, "Values of which the highest is best, not the lowest")
        .Option("--format", table.format, "FORMAT", "text, markdown, csv, latex or json")
        .Option("--decimals", table.decimals, "N", "Round to so many (default: 4 digits in all)")
        .Option("-o,--output", arguments_.output, "FILE",
                "Write to a .txt, .md, .csv, .tex or .json file")
        .Json()
        .app()
        ->get_option("--json")
        ->excludes("--format");
    Add("usage", ShowUsage, "Give GPU and CPU hours and memory, used against requested",
        {"usage", "usage asr --since 7d"})
        .Targets(false)
        .Option("--since", arguments_.since, "WHEN", "A duration, as in 7d, or a date: 2026-03-01")
        .Flag("--summary", arguments_.summary, "List no jobs")
        .Flag("--all", arguments_.all, "List all jobs instead of the 20 costliest")
        .Json()
        .app()
        ->get_option("--summary")
        ->excludes("--all");
    Add("ui", Ui, "Print a link to the dashboard; serve it, if no `cairn server` does", {"ui"})
        .Option("--listen", arguments_.server.ui, "HOST[:PORT]", "Serve it there in any case")
        .Json();
  }

  void AddSteering() {
    group_ = "Steer";
    Add("retry", Steer, "Give failed and cancelled jobs another try", {"retry", "retry train"})
        .Targets(false)
        .Json();
    Add("rerun", Steer, "Redo jobs from the start, and all that follows them", {"rerun features"})
        .Targets(true)
        .Flag("--alone", arguments_.alone, "Only flag what follows as stale, if an output changes")
        .Json();
    Add("accept", Steer, "Keep results that an edit has made stale, or bring them back",
        {"accept train"})
        .Targets(true)
        .Json();
    Add("cancel", Steer, "Stop jobs, unless another experiment wants them",
        {"cancel 'train[size=256]'"})
        .Targets(true)
        .Json();
    Add("hold", Steer, "Keep jobs from starting", {"hold recognize"}).Targets(true).Json();
    Add("release", Steer, "Let held jobs start", {"release recognize"}).Targets(false).Json();
    Add("forget", Steer, "Cancel experiments and leave their files to gc", {"forget old-sweep"})
        .Targets(true)
        .Json()
        .app()
        ->get_option("TARGET")
        ->description("An experiment");
  }

  void AddKeeping() {
    group_ = "Keep";
    Add("gc", CollectGarbage, "List the files that no experiment needs", {"gc", "gc --apply"})
        .Flag("--apply", arguments_.apply, "Remove them")
        .Flag("--all", arguments_.all, "List the 1000 largest instead of 30")
        .Json();
    Add("verify", Verify, "Check outputs against their digests", {"verify asr"})
        .Targets(false)
        .Json();
    Add("backup", Backup, "Write a consistent copy of the database", {"backup cairn-copy.db"})
        .Option("FILE", arguments_.subject, "",
                "A new file (default: under backups/ in the workspace)")
        .Json();
    Add("share", Share, "Lend finished outputs to colleagues, through a folder of their own",
        {"share /scratch/lab/from-me --group speech", "share --stop"})
        .Option("FOLDER", arguments_.subject, "", "A new folder, outside the workspace")
        .Option("--group", arguments_.share.group, "NAME", "The group that may read it")
        .Flag("--everyone", arguments_.share.everyone, "Let all users read it")
        .Flag("--stop", arguments_.share.stop, "Remove it, and share nothing more");
    Add("completion", Completion, "Print the script that completes verbs and jobs in a shell",
        {"completion bash >> ~/.bashrc"})
        .Required("SHELL", arguments_.subject, "bash, fish or zsh");
    Add("doctor", Doctor, "Check the workspace, PyTorch and the GPUs", {"doctor", "doctor --gpu"})
        .Flag("--gpu", arguments_.check_gpus, "Check and time the kernels on each GPU, and train")
        .Flag("--rebuild", arguments_.rebuild,
              "Set a damaged database aside; finished outputs are kept")
        .Json();
    const Verb needs_action = [](const Arguments&) { return Invalid("say `cairn notify test`"); };
    CLI::App* parent = Add("notify", needs_action,
                           "Try the notifications of site.yaml: `notify test`", {"notify test"})
                           .app();
    group_ = "Verbs";
    Add("test", TestNotifications, "Send a message through each channel", {"notify test"}, parent)
        .Json();
  }

  void AddServingOnSlurm(Syntax syntax) {
    auto& server = arguments_.server;
    CLI::App* app =
        syntax.Flag("--scale", server.scale, "Also ask Slurm for workers, as `scale slurm` does")
            .Option("--interval", arguments_.scale.interval, "TIME",
                    "Between its looks at the queue (default: 10s)")
            .Option("--slurm", server.slurm, "TIME",
                    "Serve for so long from Slurm jobs that renew themselves; or stop")
            .Option("--slurm-job", server.slurm_job, "", "")
            .app();
    app->get_option("--interval")->needs("--scale");
    app->get_option("--slurm")->excludes("--advertise");  // The node changes from job to job.
    app->get_option("--slurm-job")->group("");            // Hidden.
  }

  void AddServing() {
    group_ = "Serve";
    auto& server = arguments_.server;
    Add("server", Serve, "Serve the workspace until signalled",
        {"server", "server --listen 0.0.0.0:7463"})
        .Option("--listen", server.listen, "HOST[:PORT]",
                "Uses TLS beyond loopback (default: 127.0.0.1)")
        .Option("--advertise", server.advertise, "HOST", "The name that workers and clients dial")
        .Option("--metrics", server.metrics, "HOST:PORT", "Serve Prometheus metrics at /metrics")
        .Option("--health", server.health, "HOST:PORT", "Answer gRPC health checks without TLS")
        .Option("--tls-cert", server.tls_certificate, "FILE",
                "Your certificate (default: one made in the workspace)")
        .Option("--tls-key", server.tls_key, "FILE", "Its key")
        .Option("--tls-trust", server.tls_trust, "FILE",
                "What clients trust (default: the certificate)")
        .Option("--ui", server.ui, "HOST[:PORT]",
                "Where the dashboard listens, or none (default: 127.0.0.1)")
        .Option("--stall", server.stall, "TIME",
                "How long a gang may make no progress, or 0s (default: 30m)")
        .Option("--lease", server.lease, "TIME",
                "How long a silent worker keeps its jobs (default: 30s)");
    AddServingOnSlurm({app_.get_subcommand("server"), arguments_});
    auto& worker = arguments_.worker;
    CLI::App* parent =
        Add("worker", Work, "Run jobs until signalled; or `worker list`, `worker drain NAME`",
            {"worker --cpus 16 --gpus 0,1 --label a100"})
            .Resources()
            .Option("--name", worker.name, "NAME", "Its name (default: the host's)")
            .Option("--address", worker.address, "HOST",
                    "Where the other ranks of a gang reach this machine")
            .Option("--grace", worker.grace, "TIME",
                    "From SIGTERM to SIGKILL when it is stopped (default: 10s)")
            .Option("--idle", worker.idle, "TIME", "Exit after this long without a job")
            .Option("--time-left", worker.time_left, "TIME",
                    "How long it may live (default: its Slurm job's time)")
            .Option("--file-wait", worker.file_wait, "TIME",
                    "How long to wait for a file that is late (default: 10s)")
            .app();
    group_ = "Verbs";
    Add("list", ListWorkers, "List the workers", {"worker list"}, parent).Json();
    Add("drain", DrainWorker, "Have a worker finish its jobs and exit", {"worker drain gpu-17"},
        parent)
        .Required("NAME", arguments_.subject, "As `worker list` gives it")
        .Json();
    group_ = "Serve";
    const Verb needs_manager = [](const Arguments&) { return Invalid("say `cairn scale slurm`"); };
    parent = Add("scale", needs_manager, "Start workers as they are needed: `scale slurm`",
                 {"scale slurm"})
                 .app();
    group_ = "Verbs";
    Add("slurm", ScaleSlurm, "Ask Slurm for workers until signalled, as site.yaml says",
        {"scale slurm", "scale slurm --dry-run"}, parent)
        .Flag("--dry-run", arguments_.scale.dry_run, "Print the batch scripts instead, and exit")
        .Option("--interval", arguments_.scale.interval, "TIME",
                "Between looks at the queue (default: 10s)");
  }

  CLI::App app_{"Runs machine-learning experiments, and computes each job once.", "cairn"};
  Arguments arguments_;
  std::string group_;
  std::map<const CLI::App*, Verb> verbs_;
};

}  // namespace
}  // namespace cairn::cli

int main(int argc, char** argv) {
  namespace cli = cairn::cli;
  // gRPC's threads may still be closing a TLS connection while the program exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  cli::CommandLine command_line;
  absl::Status status = command_line.Run({argv + 1, argv + argc});
  if (!status.ok() && command_line.json() && !cli::HasWritten()) {
    cli::PrintLine(R"({"error": )", cli::JsonError(status), "}");
  }
  status.Update(cli::Flush());
  if (status.ok()) return 0;
  cli::Warn(status.message());
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ? 2 : 1;
}
