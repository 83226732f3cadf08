#include "client/experiment/experiment_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/spec/names.h"

namespace cairn::experiment {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Strings = std::vector<std::string>;

absl::StatusOr<v1::Experiment> Read(const std::string& text, const Strings& overrides = {}) {
  const absl::StatusOr<ExperimentFile> file = ExperimentFile::Parse(text, "/lab/e.yaml", overrides);
  if (!file.ok()) return file.status();
  return file->ToExperiment();
}

std::string ErrorOf(const std::string& text, const Strings& overrides = {}) {
  const absl::Status status = Read(text, overrides).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << text;
  return std::string(status.message());
}

std::string Spell(const v1::Value& value);

std::string Spell(const v1::ValueMap& map) {
  return absl::StrJoin(map.fields(), " ", [](std::string* text, const v1::Field& field) {
    absl::StrAppend(text, field.name(), "=", Spell(field.value()));
  });
}

std::string Spell(const v1::Value& value) {
  if (value.has_plain()) return value.plain();
  if (value.has_text()) return absl::StrCat("'", value.text(), "'");
  if (value.has_input()) return absl::StrCat("<", value.input(), ">");
  if (value.has_map()) return absl::StrCat("{", Spell(value.map()), "}");
  if (value.has_output()) {
    const v1::OutputReference& output = value.output();
    return absl::StrCat("<", output.job(), ":", output.output(), output.key().empty() ? "" : ":",
                        output.key(), ">");
  }
  if (!value.has_list()) return "null";
  const auto spell = [](std::string* text, const v1::Value& item) { *text += Spell(item); };
  return absl::StrCat("(", absl::StrJoin(value.list().items(), " ", spell), ")");
}

// "FULL_NAME PARAMETERS" of each job whose name starts with `prefix`.
Strings Jobs(const std::string& text, std::string_view prefix = "", const Strings& overrides = {}) {
  const absl::StatusOr<v1::Experiment> experiment = Read(text, overrides);
  if (!experiment.ok()) return {experiment.status().ToString()};
  Strings jobs;
  for (const v1::JobSpec& job : experiment->jobs()) {
    spec::FullName name = {.name = job.name()};
    for (const v1::Label& label : job.labels())
      name.labels.emplace_back(label.axis(), label.value());
    if (job.name().starts_with(prefix)) jobs.push_back(name.ToString() + " " + Spell(job.params()));
  }
  return jobs;
}

std::string OneJob(std::string_view settings) {
  return absl::StrCat("jobs:\n  a: {kind: k, ", settings, "}\n");
}

std::string Numbers(int count) {
  std::string list = "[0";
  for (int i = 1; i < count; ++i) absl::StrAppend(&list, ",", i);
  return list + "]";
}

constexpr char kGrid[] = R"(jobs:
  train: {kind: k, for: {lr: [1, 2]}}
  score: {kind: k, for: {scale: [a, b]}, with: {m: $train.model}}
)";

TEST(ExperimentFile, ReadsEverySetting) {
  const absl::StatusOr<v1::Experiment> experiment = Read(R"(name: asr
inputs:
  words: {path: ../data/words.txt, id: v2, manifest: yes}
  short: /tmp/x
jobs:
  a:
    kind: command
    needs: {cpu: 2, mem: 1G, gpu: 3, gpu_mem: 2G, nodes: 4, time: 2h, silence: 90s, labels: [ib]}
    ranks: 8
    retries: 5
    priority: -6
    salt: 007
    code: [src]
    version: 0
    with:
      n: 1
)");
  ASSERT_TRUE(experiment.ok()) << experiment.status();
  EXPECT_EQ(experiment->name(), "asr");
  const v1::Input& words = experiment->inputs(0);
  EXPECT_EQ(absl::StrCat(words.path(), " ", words.id(), " ", words.manifest(), " ",
                         words.source().line()),
            "/data/words.txt v2 1 3");
  EXPECT_EQ(experiment->inputs(1).path(), "/tmp/x");
  const v1::JobSpec& job = experiment->jobs(0);
  const v1::Needs& needs = job.needs();
  EXPECT_THAT((std::vector<double>{1.0 * needs.cpu(), 1.0 * needs.memory_bytes(), 1.0 * needs.gpu(),
                                   1.0 * needs.gpu_memory_bytes(), 1.0 * needs.nodes(),
                                   needs.time_seconds(), needs.silence_seconds(), 1.0 * job.ranks(),
                                   1.0 * job.retries(), 1.0 * job.priority()}),
              ElementsAre(2, 0x1p30, 3, 0x1p31, 4, 7200, 90, 8, 5, -6));
  EXPECT_THAT(needs.labels(), ElementsAre("ib"));
  EXPECT_EQ(job.salt(), "007");
  EXPECT_THAT(job.code(), ElementsAre("/lab/src"));
  EXPECT_TRUE(job.has_version());
  EXPECT_EQ(absl::StrCat(job.source().file(), ":", job.source().line()), "/lab/e.yaml:6");
  EXPECT_EQ(job.params().fields(0).line(), 16);
  EXPECT_EQ(job.params().fields(0).value().line(), 16);
}

TEST(ExperimentFile, KeepsScalarsAsTyped) {
  EXPECT_THAT(Jobs(OneJob(R"(with: {a: 1e-3, b: no, c: "no", d: ~, e: !!str 1, null: "\_é"})")),
              ElementsAre("a a=1e-3 b=no c='no' d=null e='1' null='\u00a0é'"));
}

TEST(ExperimentFile, ResolvesOnlyWholeReferences) {
  EXPECT_THAT(Jobs(R"(inputs: {w: w.txt}
jobs:
  b: {kind: k}
  a: {kind: k, with: {x: [$w, "$w", $b.out, $b.out.3.x, $$w, $w/x, $w x, a$w, $, "${w}"]}}
)",
                   "a"),
              ElementsAre("a x=(<w> <w> <b:out> <b:out:3.x> $w $w/x $w x a$w $ '${w}')"));
}

TEST(ExperimentFile, MeansTheSameHoweverItIsSaved) {
  const std::string clean =
      "jobs:\n  a:\n    kind: k\n    with:\n      run: |\n        é\n        y\n";
  const Strings expected = {"a run='é\ny\n'"};
  std::string little;
  std::string big;
  for (const char c : absl::StrReplaceAll(clean, {{"é", "\xE9"}, {"\n", "\r\n"}})) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + clean, absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(clean, {{"\n", "\r"}}), "\xFF\xFE" + little, "\xFE\xFF" + big, little,
        clean.substr(0, clean.size() - 1), "---\n" + clean + "...\n", clean + "---\n"}) {
    EXPECT_EQ(Jobs(saved), expected) << saved;
  }
}

TEST(ExperimentFile, MergesAnchors) {
  EXPECT_THAT(Jobs(R"(first: &one {x: 1, y: 1, z: 1}
x-more: [&two {y: 2, w: 2}]
jobs:
  a: {kind: k, with: {z: 3, <<: [*one, *two], "<<": kept}}
)"),
              ElementsAre("a x=1 y=1 w=2 z=3 <<=kept"));
}

TEST(ExperimentFile, NamesTheLineAndTheRemedy) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "1: there are no jobs"},
      {"name: x\njob: {}", "2: unknown key 'job' in an experiment; did you mean 'jobs'?"},
      {"jobs: [a]", "1: `jobs` is a map"},
      {"jobs:\n  a:\n", "2: a job must be a map, not nothing"},
      {"jobs:\n  a: {with: {}}", "2: job 'a' has no `kind`"},
      {"jobs:\n  a.b: {kind: k}", "2: 'a.b' cannot name a job"},
      {"jobs:\n  a:\n    kind: command\n    run: x",
       "4: unknown key 'run' in a job; it is a parameter"},
      {"jobs:\n  a: {kind: k}\n  a: {kind: k}", "3: duplicate key 'a'; it is also on line 2"},
      {"jobs:\n  a:\n    kind: \"k\n  b: {kind: k}\n", "4: illegal EOF in scalar; a quote"},
      {"jobs:\n  a:\n    kind: a: b\n", "3: illegal map value; check"},
      {"jobs: &j\n  a: *j", "2: this alias stands inside its own anchor"},
      {"name: a\n---\nname: b", "3: a second YAML document"},
      {"name: a\n# caf\xE9\n", "2: this line is not UTF-8"},
      {"name: !include x", "1: the tag !include"},
      {"jobs:\n\ta:\n\t\tkind: k\n\tb: [1]\n x: y", "2: this line is indented with a tab"},
      {"name:\u00a0x\njobs:\n", "1: this line has a no-break space"},
      {"```yaml\nname: x\n```", "1: this is a Markdown fence"},
      {",", "1: this is not valid YAML"},
      {"inputs: {w: {paht: x}}\n" + OneJob(""),
       "1: unknown key 'paht' in an input; did you mean 'path'?"},
      {OneJob("need: {}"), "2: unknown key 'need' in a job; did you mean 'needs'?"},
      {OneJob("needs: {cpus: 1}"), "2: unknown key 'cpus' in `needs`; did you mean 'cpu'?"},
      {OneJob("needs: {cpu: 0}"), "2: `cpu` is a whole number from 1"},
      {OneJob("needs: {mem: 4}"), "2: mem: '4' is not a size"},
      {OneJob("retries: many"), "2: `retries` is a whole number, not 'many'"},
      {OneJob("salt: $b.x"), "2: $b.x is no axis"},
      {OneJob("for: {n: 3}"), "2: the axis 'n' needs a list"},
      {OneJob("for: {n: [1, 1]}"), "2: `for` lists n=1 twice"},
      {OneJob("for: [{n: 1, m: 1}, {n: 2}]"), "2: this entry of `for` lacks 'm'"},
      {OneJob("for: {size: [1]}, with: {x: $sise}"),
       "2: unknown reference $sise: job 'a' has no input or axis 'sise'; did you mean 'size'?"},
      {absl::StrCat(kGrid, "  c: {kind: k, with: {x: $trian.m}}"),
       "4: unknown reference $trian.m: there is no job 'trian'; did you mean 'train'?"},
      {absl::StrCat(kGrid, "  c: {kind: k, with: {x: $train}}"),
       "4: unknown reference $train: 'train' is a job"},
      {absl::StrCat(kGrid, "  c: {kind: k, over: scal, with: {x: $score.x}}"),
       "4: `over` names 'scal'"},
      {absl::StrCat(kGrid, "  c: {kind: k, for: {lr: [3]}, with: {x: $score.x}}"),
       "4: job 'c' refers to score[lr=3], which does not exist"},
      {absl::StrCat(kGrid, "  c: {kind: k, with: {x: '$train[lr=7].m'}}"),
       "4: job 'train' has no lr=7"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ErrorOf(text), StartsWith("/lab/e.yaml:" + message));
  }
}

TEST(ExperimentFile, ReportsAWholeCycle) {
  EXPECT_THAT(ErrorOf(R"(jobs:
  top: {kind: k, with: {x: $a.o}}
  a: {kind: k, for: {n: [1, 2]}, with: {x: $b.o}}
  b: {kind: k, with: {x: $c.o}}
  c: {kind: k, with: {x: $a.o}}
)"),
              AllOf(HasSubstr("e.yaml:5"), HasSubstr("cycle: a -> b -> c -> a")));
}

TEST(Sweep, CrossesListsAndKeepsTuples) {
  EXPECT_THAT(Jobs(OneJob("for: {n: [1, 2], m: [x, 'y']}, with: {p: $n, q: $m}")),
              ElementsAre("a[n=1,m=x] p=1 q=x", "a[n=1,m=y] p=1 q='y'", "a[n=2,m=x] p=2 q=x",
                          "a[n=2,m=y] p=2 q='y'"));
  EXPECT_THAT(Jobs(OneJob("for: [{n: 1, m: x}, {m: 'y,z', n: 2}], with: {p: $n}")),
              ElementsAre("a[n=1,m=x] p=1", "a[n=2,m=y\\,z] p=2"));
}

TEST(Sweep, TakesListsMapsAndReferencesAsValues) {
  EXPECT_THAT(Jobs(OneJob("for: {n: [[1, 2], {k: v}]}, with: {p: $n}")),
              ElementsAre("a[n=(1 2)] p=(1 2)", "a[n=(k:v)] p={k=v}"));
  EXPECT_THAT(Jobs(OneJob("for: {n: {small: {w: 1}, big: {w: 9}}}, with: {p: $n.w}")),
              ElementsAre("a[n=small] p=1", "a[n=big] p=9"));
  EXPECT_THAT(
      Jobs(absl::StrCat(kGrid, "  c: {kind: k, for: {from: [$train.m]}, with: {p: $from}}"), "c"),
      ElementsAre("c[from=train.m,lr=1] p=<train[lr=1]:m>",
                  "c[from=train.m,lr=2] p=<train[lr=2]:m>"));
}

TEST(Sweep, SettingsFollowAnAxis) {
  const absl::StatusOr<v1::Experiment> experiment =
      Read(OneJob("for: {n: [2, 3]}, needs: {gpu: $n}, salt: $n"));
  ASSERT_TRUE(experiment.ok()) << experiment.status();
  EXPECT_EQ(experiment->jobs(1).needs().gpu(), 3);
  EXPECT_EQ(experiment->jobs(1).salt(), "3");
}

TEST(Sweep, MatchesSharedAxesAndInheritsTheRest) {
  EXPECT_THAT(
      Jobs(
          absl::StrCat(
              kGrid, "  c: {kind: k, for: {scale: [b]}, with: {s: $score.x, t: $train.m, r: $lr}}"),
          "c"),
      ElementsAre("c[scale=b,lr=1] s=<score[scale=b,lr=1]:x> t=<train[lr=1]:m> r=1",
                  "c[scale=b,lr=2] s=<score[scale=b,lr=2]:x> t=<train[lr=2]:m> r=2"));
  EXPECT_THAT(
      Jobs(absl::StrCat(kGrid, "  c: {kind: k, with: {s: '$score[lr=2].x'}}"), "c"),
      ElementsAre("c[scale=a] s=<score[scale=a,lr=2]:x>", "c[scale=b] s=<score[scale=b,lr=2]:x>"));
}

TEST(Sweep, OverCollapsesAxesIntoLists) {
  EXPECT_THAT(
      Jobs(absl::StrCat(
               kGrid,
               "  c: {kind: k, over: [scale], with: {s: [cat, $score.x], v: $scale, t: $train.m}}"),
           "c"),
      ElementsAre("c[lr=1] s=(cat <score[scale=a,lr=1]:x> <score[scale=b,lr=1]:x>) v=(a b) "
                  "t=<train[lr=1]:m>",
                  "c[lr=2] s=(cat <score[scale=a,lr=2]:x> <score[scale=b,lr=2]:x>) v=(a b) "
                  "t=<train[lr=2]:m>"));
  // Axes that vary together give lists that run in parallel, and unrelated ones do not multiply.
  EXPECT_THAT(
      Jobs(absl::StrCat(kGrid, "  lm: {kind: k, for: {order: [3, 4]}}\n",
                        "  c: {kind: k, over: [lr, scale, order], with: {t: $train.m, l: $lm.f, v: "
                        "$scale, s: $score.x}}"),
           "c"),
      ElementsAre("c t=(<train[lr=1]:m> <train[lr=1]:m> <train[lr=2]:m> <train[lr=2]:m>) "
                  "l=(<lm[order=3]:f> <lm[order=4]:f>) v=(a b a b) s=(<score[scale=a,lr=1]:x> "
                  "<score[scale=b,lr=1]:x> <score[scale=a,lr=2]:x> <score[scale=b,lr=2]:x>)"));
}

TEST(Sweep, SelectGetsItsCandidatesLabels) {
  EXPECT_THAT(
      Jobs(absl::StrCat(
               kGrid,
               "  best: {kind: select, for: {lr: [2]}, over: [scale], with: {metric: $score.wer}}"),
           "best"),
      ElementsAre("best[lr=2] metric=(<score[scale=a,lr=2]:wer> <score[scale=b,lr=2]:wer>) "
                  "labels=({scale='a'} {scale='b'})"));
}

TEST(Override, SetsAnyKey) {
  const std::string text =
      "x-: &w {l: [1, 2]}\njobs: {a: {kind: k, with: *w}, b: {kind: k, with: *w}}";
  EXPECT_THAT(Jobs(text, "",
                   {"jobs.a.with.l[0]=x", "jobs.a.with.l.2='3'", "jobs.a.with.m.k={p: [q]}",
                    "jobs.a.with.run=echo a: b # c=d", "jobs.a.with.t=[ -f x ] && [ -f y ]"}),
              ElementsAre("a l=(x 2 '3') m={k={p=(q)}} run=echo a: b # c=d t=[ -f x ] && [ -f y ]",
                          "b l=(1 2)"));
  EXPECT_THAT(ErrorOf(text, {"jobs.a.with.l.5=1"}), HasSubstr("is a list of 2"));
  EXPECT_THAT(ErrorOf(text, {"jobs.aa.salt=1"}), HasSubstr("did you mean 'a'?"));
  EXPECT_THAT(ErrorOf(text, {"jobs.a.retrys=1"}), HasSubstr("(--set): unknown key 'retrys'"));
  EXPECT_THAT(ErrorOf(text, {"jobs"}), HasSubstr("KEY=VALUE"));
}

TEST(Override, GivesPathsFromTheCallersFolder) {
  const absl::StatusOr<v1::Experiment> experiment =
      Read("inputs: {u: u, v: v, w: }\n" + OneJob(""), {"inputs.v.path=x", "inputs.w.path=y"});
  ASSERT_TRUE(experiment.ok()) << experiment.status();
  EXPECT_EQ(experiment->inputs(0).path(), "/lab/u");
  EXPECT_EQ(experiment->inputs(1).path(), std::filesystem::current_path() / "x");
  EXPECT_EQ(experiment->inputs(2).path(), std::filesystem::current_path() / "y");
}

TEST(Limits, RefusesWhatIsFarPastRealUse) {
  std::string bomb = "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    absl::StrAppend(&bomb, "x-", i, ": &a", i, " [",
                    absl::StrJoin(Strings(10, absl::StrCat("*a", i - 1)), ","), "]\n");
  }
  EXPECT_THAT(ErrorOf(bomb), HasSubstr("aliases expand the file past the limit"));
  EXPECT_THAT(ErrorOf("jobs: " + std::string(10'000'000, '[')), HasSubstr("nested past the limit"));
  EXPECT_THAT(ErrorOf("jobs: " + std::string(31, '[') + std::string(31, ']')),
              HasSubstr("nested past"));
  const std::string list = Numbers(3000);
  EXPECT_THAT(ErrorOf(OneJob(absl::StrCat("for: {n: ", list, ", m: ", list, "}"))),
              HasSubstr("past the limit of 5000000"));
  EXPECT_THAT(ErrorOf(absl::StrCat(OneJob("for: {n: " + list + "}"),
                                   "  b: {kind: k, for: {m: ", list, "}, with: {x: $a.o}}")),
              HasSubstr("past the limit of 5000000"));
}

// Anchors up to *a<levels>, which is a list that stands for 10^(levels + 1) times `leaf`.
std::string NestedAliases(int levels, const std::string& leaf = "x") {
  std::string text = absl::StrCat("x-0: &a0 [", absl::StrJoin(Strings(10, leaf), ","), "]\n");
  for (int i = 1; i <= levels; ++i) {
    absl::StrAppend(&text, "x-", i, ": &a", i, " [",
                    absl::StrJoin(Strings(10, absl::StrCat("*a", i - 1)), ","), "]\n");
  }
  return text;
}

// Parse writes out only small experiments, so each of these is refused by its measure alone.
TEST(Limits, MeasuresWhatReferencesStandFor) {
  const std::string many = Numbers(6000);
  const std::string swept = OneJob("for: {n: " + many + "}");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {NestedAliases(4) + OneJob("for: {n: " + many + "}, with: {x: *a4}"), "4"},
      {NestedAliases(4) + OneJob("for: {v: [*a4], n: " + many + "}"), "4"},
      {NestedAliases(4) + OneJob("for: {v: {big: *a4}, n: " + many + "}, with: {x: $v}"), "4"},
      {NestedAliases(4) +
           OneJob("for: {v: {big: {k: *a4}}, n: " + many + "}, with: {<<: {x: $v.k}}"),
       "4"},
      {NestedAliases(4) + OneJob("for: {v: {big: *a4}}") + "  b: {kind: k, for: {n: " + many +
           "}, with: {x: $v, y: $a.o}}",
       "4"},
      {NestedAliases(3, "$a.o") + swept + "  b: {kind: k, over: n, with: {x: *a3}}", "128"},
      {NestedAliases(3, "$n") + swept + "  b: {kind: k, over: n, with: {x: *a3, y: $a.o}}", "128"},
  };
  for (const auto& [text, limit] : cases) {
    const absl::Status status = ExperimentFile::Parse(text, "e.yaml").status();
    EXPECT_THAT(status.message(), HasSubstr("past the limit of " + limit)) << text.substr(0, 400);
  }
  // A large value that no job uses costs nothing.
  EXPECT_TRUE(ExperimentFile::Parse(
                  NestedAliases(4) + OneJob("for: {v: {one: {k: 1, unused: *a4}}, n: " + many +
                                            "}, with: {x: $v.k}"),
                  "e.yaml")
                  .ok());
}

TEST(Limits, AllowsAMillionJobs) {
  const std::string list = Numbers(1000);
  const absl::StatusOr<ExperimentFile> file =
      ExperimentFile::Parse(OneJob(absl::StrCat("for: {n: ", list, ", m: ", list, "}")), "e.yaml");
  ASSERT_TRUE(file.ok()) << file.status();
  int jobs = 0;
  EXPECT_TRUE(file->Expand([&](const v1::Experiment& piece) {
                    EXPECT_LT(piece.ByteSizeLong(), 2 << 20);
                    jobs += piece.jobs_size();
                    return absl::OkStatus();
                  })
                  .ok());
  EXPECT_EQ(jobs, 1'000'000);
}

TEST(Limits, FollowsAChainWrittenFromItsEnd) {
  constexpr int kLength = 50'000;
  std::string text = "jobs:\n";
  for (int i = 0; i < kLength; ++i) {
    absl::StrAppend(&text, " j", i, ": {kind: k, with: {x: $j", i + 1, ".o}}\n");
  }
  absl::StrAppend(&text, " j", kLength, ": {kind: k, for: {n: [1]}}\n");
  EXPECT_EQ(Jobs(text).front(), "j0[n=1] x=<j1[n=1]:o>");
}

}  // namespace
}  // namespace cairn::experiment
