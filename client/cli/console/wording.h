// The API's messages in words. All results are printable, unless they say otherwise.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "cairn/v1/client.pb.h"

namespace cairn::cli {

using Counts = google::protobuf::RepeatedPtrField<v1::StateCount>;
using Notes = google::protobuf::RepeatedPtrField<std::string>;

// An enum's value without its type's prefix, in lower case: "out_of_memory".
std::string EnumWord(const google::protobuf::EnumValueDescriptor& value);
std::string StateWord(v1::JobState state);
std::string PaintedState(v1::JobState state);
std::string OutcomeWords(v1::Outcome outcome);  // "out of memory"

uint64_t CountOf(const Counts& counts, std::initializer_list<v1::JobState> states);
uint64_t TotalOf(const Counts& counts);
std::string Plural(uint64_t count, std::string_view noun);  // "1 job", "2 jobs"
std::string DescribeCounts(const Counts& counts);           // "5 jobs: 3 done, 2 failed"

// The text by which a request to the server can name this job. It is not made printable.
std::string AddressOf(const v1::JobSummary& job);
std::string NameOf(const v1::JobSummary& job, bool with_experiment);
std::string ShortId(std::string_view id);

std::string DescribeProgress(const v1::Progress& progress);  // "epoch 3/40  9120 frames/s  2m left"
// "GPU 93% busy, 11.2G of GPU memory, 2% waiting for data, 1450 hours of audio per hour"
std::string DescribeUsage(const v1::Usage& usage);
std::string DescribeGpusInUse(const v1::WorkerSummary& worker);  // "1.25/4"
std::string DescribeWarning(const v1::JobSummary& job);
std::string DescribePoints(const google::protobuf::RepeatedPtrField<v1::Point>& points);
std::string DescribeRunning(const v1::JobSummary& job);  // Its progress and its latest points.
// A value at a glance: numbers are rounded, and text has no quotes.
std::string DescribeValue(std::string_view json);
std::string DescribeValues(const v1::JobSummary& job);

// Prints each note on standard error.
void WarnOf(const Notes& notes);

}  // namespace cairn::cli
