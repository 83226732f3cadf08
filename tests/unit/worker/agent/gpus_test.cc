// Which cards a worker offers, when they are free, and how a job is given its own.
#include <algorithm>
#include <array>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/gpus/occupants.h"
#include "worker/agent/gpus/selection.h"
#include "worker/agent/gpus/variables.h"

namespace cairn::worker {
namespace {

// Three like cards, whose order on the bus is the reverse of nvidia-smi's. The last is split in
// two.
class Gpus : public AttemptFixture {
 protected:
  Gpus() {
    AddCard("0", "GPU-aa11", 2);
    AddCard("1", "GPU-aa22", 1);
    for (unsigned index = 0; index < 2; ++index) {
      Card& slice = AddCard("2", "GPU-bb33", 0);
      slice.id = absl::StrCat("2:", index);
      slice.uuid = absl::StrCat("MIG-cc", index);
      slice.gpu_instance = index + 5;
      slice.handle = &slice_handles_[index];
    }
  }

  Card& AddCard(const std::string& id, const std::string& uuid, int cuda_number) {
    return machine_.emplace_back(Card{.id = id,
                                      .uuid = uuid,
                                      .memory_bytes = int64_t{16} << 30,
                                      .whole_id = id,
                                      .whole_uuid = uuid,
                                      .cuda_number = cuda_number});
  }

  static std::string Ids(const CardList& cards) {
    return absl::StrJoin(cards, " ", [](std::string* ids, const Card* card) { *ids += card->id; });
  }

  std::string Visible(const std::string& value) { return Ids(VisibleCards(machine_, value)); }

  // Above the kernel's largest process id, as is one of another container's.
  static constexpr pid_t kForeignPid = 5'000'000;

  std::array<char, 2> slice_handles_{};
  std::vector<Card> machine_;
};

TEST_F(Gpus, VisibleDevicesAreReadAsCudaReadsThem) {
  EXPECT_EQ(Visible("2, 1"), "0 1");
  EXPECT_EQ(Visible("0"), "2:0 2:1");
  EXPECT_EQ(Visible("GPU-aa2,MIG-cc1"), "1 2:1");
  EXPECT_EQ(Visible("MIG-GPU-bb33/5/0"), "2:0");
  EXPECT_EQ(Visible("1,-1,2"), "1");
  EXPECT_EQ(Visible("GPU-aa,1"), "");  // Two cards' UUIDs start so.
  EXPECT_EQ(Visible(""), "");
}

TEST_F(Gpus, NamedCardsComeInTheOrderGivenAndNeverTwice) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    CardList meant;
    std::vector<std::string> names;
    bool has_repeat = false;
    for (auto count = 1 + random() % 3; count > 0; --count) {
      const Card& card = machine_[random() % machine_.size()];
      has_repeat = has_repeat || std::ranges::count(meant, &card) > 0;
      meant.push_back(&card);
      names.push_back(random() % 2 == 0 ? card.id : card.uuid);
    }
    const absl::StatusOr<CardList> named = NamedCards(machine_, names);
    ASSERT_EQ(named.ok(), !has_repeat);
    if (named.ok()) {
      EXPECT_EQ(Ids(*named), Ids(meant));
    }
  }
  EXPECT_EQ(Ids(NamedCards(machine_, {"2"}).value()), "2:0 2:1");
  EXPECT_THAT(NamedCards(machine_, {"3"}).status().message(), testing::HasSubstr("no GPU '3'"));
}

TEST_F(Gpus, AnothersProgramTakesACardButADesktopDoesNot) {
  const auto is_free = [&](const CardReading& reading, bool share = false) {
    Occupants occupants(machine_[0], share);
    occupants.Update(reading, /*has_jobs=*/false);
    return occupants.why_unavailable().empty();
  };
  const GpuProcess training = {.pid = kForeignPid, .memory_bytes = 500 << 20, .computes = true};
  const GpuProcess desktop = {.pid = kForeignPid, .memory_bytes = 500 << 20, .draws = true};
  EXPECT_TRUE(is_free({}));
  EXPECT_TRUE(is_free({.processes = {desktop}}));
  EXPECT_FALSE(is_free({.processes = {training}}));
  EXPECT_FALSE(is_free({.used_bytes = int64_t{4} << 30}));
  EXPECT_TRUE(is_free({.processes = {training}}, /*share=*/true));
  EXPECT_FALSE(is_free({.defect = "needs a reset"}, /*share=*/true));
  machine_[0].exclusive = true;
  EXPECT_FALSE(is_free({.processes = {training}}, /*share=*/true));
}

TEST_F(Gpus, AnUnknownProcessIsOursOnlyIfItCameWhileOurJobRan) {
  const CardReading reading = {
      .processes = {{.pid = kForeignPid, .memory_bytes = 500 << 20, .computes = true}}};
  Occupants came_later(machine_[0], /*share=*/false);
  came_later.Update(reading, /*has_jobs=*/true);
  EXPECT_FALSE(came_later.has_others());
  EXPECT_FALSE(came_later.can_tell_jobs_apart());
  Occupants was_there(machine_[0], /*share=*/false);
  was_there.Update(reading, /*has_jobs=*/false);
  was_there.Update(reading, /*has_jobs=*/true);
  EXPECT_TRUE(was_there.IsOther(kForeignPid));
}

TEST_F(Gpus, AJobSeesOnlyItsCardsAndKeepsItsOwnSettings) {
  std::map<std::string, std::string> variables = {{"CUDA_VISIBLE_DEVICES", "0,1"}};
  AddGpuVariables(job_, variables);
  EXPECT_EQ(variables.at("CUDA_VISIBLE_DEVICES"), "");

  job_.add_gpus("GPU-elsewhere");
  job_.mutable_needs()->set_gpu_share(0.25);
  variables = {{"PYTORCH_ALLOC_CONF", "a:1"}, {"TF_FORCE_GPU_ALLOW_GROWTH", "false"}};
  AddGpuVariables(job_, variables);
  EXPECT_EQ(variables.at("CUDA_VISIBLE_DEVICES"), "GPU-elsewhere");
  EXPECT_EQ(variables.at("PYTORCH_ALLOC_CONF"), "a:1,per_process_memory_fraction:0.25");
  EXPECT_EQ(variables.at("TF_FORCE_GPU_ALLOW_GROWTH"), "false");
}

}  // namespace
}  // namespace cairn::worker
