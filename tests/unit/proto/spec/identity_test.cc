// Pins job ids and each rule of docs/writing/ids.md. An id that changes here is a user's lost
// result: the expected values in this file are never to be edited.
#include <gmock/gmock.h>

#include "client/experiment/experiment_file.h"
#include "proto/spec/compiler/compiler.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"
#include "storage/files/digest.h"

namespace cairn::spec {
namespace {

using testing::HasSubstr;

// A file's content is its last name, wherever it is.
class NamedContent : public ContentSource {
  absl::Status CheckExists(const std::string&) override { return absl::OkStatus(); }
  absl::Status Digest(RecipeInput& input) override {
    input.digest = (input.manifest ? "listed-" : "") + fs::path(input.path).filename().native();
    return absl::OkStatus();
  }
  absl::Status Describe(RecipeEnvironment& environment) override {
    environment.digest = fs::path(environment.path).filename();
    environment.has_python = true;
    return absl::OkStatus();
  }
  absl::StatusOr<std::string> DigestCode(const std::vector<std::string>& paths) override {
    return fs::path(paths[0]).filename();
  }
};

constexpr char kInputs[] =
    "inputs: {a: /x/a, moved: /y/a, b: /x/b, big: {path: /x/a, id: v1}}\njobs:\n";

absl::StatusOr<CompiledExperiment> Compile(const std::string& jobs) {
  const auto file = experiment::ExperimentFile::Parse(kInputs + jobs, "/e.yaml");
  const auto graph = file.ok() ? file->ToExperiment() : file.status();
  if (!graph.ok()) return graph.status();
  NamedContent content;
  Compiler compiler(content);
  const absl::Status added = compiler.Add(*graph);
  return added.ok() ? std::move(compiler).Finish() : added;
}

// Of the last job, and by way of the stored recipe, which must mean the same.
std::string Canonical(const std::string& jobs) {
  const absl::StatusOr<CompiledExperiment> compiled = Compile(jobs);
  if (!compiled.ok()) {
    ADD_FAILURE() << compiled.status();
    return jobs;
  }
  std::string form = Recipe::Parse(compiled->jobs.back().recipe)->CanonicalForm();
  EXPECT_EQ(compiled->jobs.back().id.ToHex(), DigestOf(form));
  const std::string_view stored = compiled->jobs.back().recipe;
  EXPECT_EQ(Json::parse(stored).dump(), stored);
  EXPECT_EQ(Recipe::Parse(stored)->Serialize(), stored);
  return form;
}

std::string Refusal(const std::string& jobs) {
  return std::string(Compile(jobs).status().message());
}

std::string Train(const std::string& more = "",
                  const std::string& layer = "{type: lstm, units: 8}") {
  return "  t: {kind: train, with: {train: $a, model: {layers: [" + layer + "]}, " + more + "}}\n";
}

std::string Uses(const std::string& reference, const std::string& more = "") {
  return "  u: {kind: command, with: {run: [cat, " + reference + "]}, " + more + "}\n";
}

TEST(Identity, IsTheSha256OfTheCanonicalForm) {
  const std::string job = "  j: {kind: command, with: {run: 'true'}}\n";
  EXPECT_EQ(Canonical(job), R"({"kind":"command","params":{"run":"true"}})");
  EXPECT_EQ(Compile(job)->jobs[0].id.ToHex(),
            "ff6f2a42c78974d282d9d4b02a12fbaf0774a7bbce8cbd0c4d13735bb32964ee");
}

TEST(Identity, SortsKeysAndEscapesLittle) {
  EXPECT_EQ(
      Canonical(R"(  j: {kind: command, with: {run: "\"\\\n/é", env: {b: 1.0, B: no, a: 007}}})"),
      R"({"kind":"command","params":{"env":{"B":"no","a":"007","b":"1.0"},"run":"\"\\\u000a/é"}})");
}

TEST(Identity, OfATraining) {
  const std::string job =
      Train("learning_rate: 0.003, optimizer: {type: adamw, beta2: 0.98}, spec_augment: {}");
  EXPECT_EQ(
      Canonical(job),
      R"({"kind":"train","params":{"learning_rate":3e-03,"model":{"layers":[{"type":"lstm","units":8}]},)"
      R"("optimizer":{"beta2":9.8e-01,"type":"adamw"},"spec_augment":{},"train":{"$content":"a"}}})");
  EXPECT_EQ(Compile(job)->jobs[0].id.ToHex(),
            "46f084ad329dfbe9cd7a3b41745758a9b7349393b4b234335c0900fa4c0d2e86");
}

TEST(Identity, LeavesOutDefaultsAtAnyDepth) {
  EXPECT_EQ(
      Canonical(Train()),
      Canonical(Train(
          "seed: 1, batch: {max_sequences: 32}, dev: null, optimizer: {type: adam, beta1: 0.9}",
          "{type: lstm, units: 8, bidirectional: yes}")));
  EXPECT_NE(Canonical(Train()), Canonical(Train("batch: {max_sequences: 33}")));
  EXPECT_NE(Canonical(Train()), Canonical(Train("spec_augment: {}")));
}

// Many jobs are compiled side by side, and few one after the other.
TEST(Identity, IsTheSameInALargeSweepAsAlone) {
  const auto sweep = [](const std::string& values) {
    return "  p: {kind: command, with: {run: x, outputs: {o: o}}}\n  j: {kind: command, for: {n: "
           "[" +
           values + "]}, code: [/c], with: {run: [cat, $a, $n]}}\n" +
           "  k: {kind: command, with: {run: [cat, $p.o, $b]}}\n";
  };
  std::string values = "0";
  for (int n = 1; n < 2000; ++n) absl::StrAppend(&values, ",", n);
  const absl::StatusOr<CompiledExperiment> large = Compile(sweep(values));
  ASSERT_EQ(large->jobs.size(), 2002U);
  for (const int n : {0, 127, 128, 1999}) {
    const absl::StatusOr<CompiledExperiment> small = Compile(sweep(absl::StrCat(n)));
    EXPECT_EQ(large->jobs[n + 1].name, small->jobs[1].name);
    EXPECT_EQ(large->jobs[n + 1].id, small->jobs[1].id);
    EXPECT_EQ(large->jobs.back().id, small->jobs.back().id);
  }
  EXPECT_THAT(Refusal("  j: {kind: select, for: {n: [" + values + "]}, with: {mode: $n}}"),
              HasSubstr("job 'j[n=0]'"));
}

TEST(Identity, ANewParameterKeepsOldIds) {
  std::vector<Param> fields = {Record("outer", "", {Int("old", "")})};
  const Json given = {{"outer", {{"old", 1}}}};
  fields[0].children.push_back(
      List("added", "", Record("", "", {Float("x", "").Default(2)})).Default({Json::object()}));
  EXPECT_EQ(WithDefaults(fields, given).dump(), R"({"outer":{"added":[{"x":2.0}],"old":1}})");
  const Kind kind = {.name = "k", .params = fields};
  EXPECT_EQ((Recipe{&kind, WithDefaults(fields, given)}.CanonicalForm()),
            R"({"kind":"k","params":{"outer":{"old":1}}})");
}

TEST(Identity, TheTypeDecidesTheSpelling) {
  EXPECT_EQ(Canonical(Train("learning_rate: 1")), Canonical(Train("learning_rate: 1.0")));
  EXPECT_EQ(Canonical(Train("learning_rate: 2e-3")), Canonical(Train("learning_rate: .0020")));
  EXPECT_EQ(Canonical(Train("learning_rate: -0.0")), Canonical(Train("learning_rate: 0")));
  EXPECT_EQ(Canonical(Train("seed: 1e3")), Canonical(Train("seed: 1000")));
}

TEST(Identity, AnInputCountsByContentOrByItsDeclaredId) {
  EXPECT_EQ(Canonical(Uses("$a")),
            R"({"kind":"command","params":{"run":["cat",{"$content":"a"}]}})");
  EXPECT_EQ(Canonical(Uses("$a")), Canonical(Uses("$moved")));
  EXPECT_NE(Canonical(Uses("$a")), Canonical(Uses("$b")));
  EXPECT_EQ(Canonical(Uses("$big")), R"({"kind":"command","params":{"run":["cat",{"$id":"v1"}]}})");
  EXPECT_THAT(Canonical("  c: {kind: corpus, with: {manifest: $a}}"), HasSubstr("listed-a"));
}

TEST(Identity, AReferenceCountsAsProducerAndOutput) {
  const std::string producer = "  p: {kind: command, with: {run: x, values: [v]}}\n";
  EXPECT_EQ(Canonical(producer + Uses("$p.v.k")),
            R"({"kind":"command","params":{"run":["cat",{"$job":")" +
                Compile(producer)->jobs[0].id.ToHex() + R"(","$key":"k","$output":"v"}]}})");
  EXPECT_EQ(Canonical(producer + Uses("$p.v")),
            Canonical(Uses("$q.v") + "  q" + producer.substr(3)));
}

TEST(Identity, NamesLabelsAndResourcesDoNotCount) {
  EXPECT_EQ(
      Canonical(Uses("x")),
      Canonical(Uses(
          "x",
          "for: {n: [1]}, retries: 2, priority: 1, needs: {cpu: 2, mem: 1G, gpu: 1, time: 1h}")));
}

TEST(Identity, LabelsCountInSelect) {
  const auto select = [](const std::string& label) {
    return Canonical("  p: {kind: command, for: {n: [" + label +
                     "]}, with: {run: x, values: [v]}}\n" +
                     "  s: {kind: select, over: [n], with: {metric: $p.v}}");
  };
  EXPECT_NE(select("one"), select("two"));
}

TEST(Identity, RanksCountButNotTheirSpread) {
  EXPECT_EQ(Canonical(Uses("x", "needs: {nodes: 2}")),
            R"({"kind":"command","params":{"run":["cat","x"]},"ranks":2})");
  EXPECT_EQ(Canonical(Uses("x", "ranks: 4")), Canonical(Uses("x", "ranks: 4, needs: {nodes: 2}")));
  EXPECT_EQ(Canonical(Uses("x", "ranks: 1")), Canonical(Uses("x")));
}

TEST(Identity, SaltCodeAndVersion) {
  EXPECT_EQ(Canonical(Uses("x", "salt: 2, code: [src]")),
            R"({"code":"src","kind":"command","params":{"run":["cat","x"]},"salt":"2"})");
  EXPECT_EQ(Canonical(Uses("x", "code: [src], version: 3")),
            R"({"kind":"command","params":{"run":["cat","x"]},"version":3})");
}

TEST(Identity, TheLengthCountsOnlyInOutputsOfTheWholeRun) {
  const auto at = [](int epochs, const std::string& consumer) {
    return Canonical(Train("num_epochs: " + std::to_string(epochs)) + consumer);
  };
  EXPECT_EQ(at(3, ""), at(6, ""));
  EXPECT_EQ(at(3, Uses("$t.checkpoints.2")), at(6, Uses("$t.checkpoints.002")));
  EXPECT_THAT(at(3, Uses("$t.model_dir")), HasSubstr(R"("$output":"model_dir@3")"));
  EXPECT_EQ(Canonical(Train()), Canonical(Train("keep_epochs: [1], save_interval: 2")));
}

TEST(Compiler, RefusesWithLineCauseAndRemedy) {
  EXPECT_EQ(Refusal(Train("", "{type: lstm, unit: 8}")),
            "/e.yaml:3: job 't': model.layers[0]: unknown key 'unit'; did you mean 'units'?");
  EXPECT_THAT(Refusal(Train("seed: 1.5")), HasSubstr("seed: expected a whole number, not '1.5'"));
  EXPECT_THAT(Refusal(Train("dev: some/path")), HasSubstr("declare a file under `inputs`"));
  EXPECT_THAT(Refusal(Train("seed: $a")), HasSubstr("takes a value, but $a is a file"));
  EXPECT_THAT(Refusal(Train("num_epochs: $a")), HasSubstr("cannot be a reference"));
  EXPECT_THAT(Refusal(Train("num_epochs: 3") + Uses("$t.checkpoints.4")),
              HasSubstr("parts 1 to 3"));
  EXPECT_THAT(Refusal(Uses("x", "ranks: 3, needs: {nodes: 2}")), HasSubstr("spread evenly"));
}

TEST(Compiler, FindsAWholeCycleInAGraphFromAnyClient) {
  v1::Experiment graph;
  graph.set_name("e");
  for (const auto& [name, needs] : {std::pair("lead", "a"), {"a", "b"}, {"b", "c"}, {"c", "a"}}) {
    v1::JobSpec& job = *graph.add_jobs();
    job.set_name(name);
    job.mutable_params()->add_fields()->mutable_value()->mutable_output()->set_job(needs);
  }
  NamedContent content;
  Compiler compiler(content);
  ASSERT_TRUE(compiler.Add(graph).ok());
  EXPECT_THAT(std::move(compiler).Finish().status().message(),
              testing::EndsWith("cycle: a -> b -> c -> a"));
}

}  // namespace
}  // namespace cairn::spec
