#include "fabric/ipc/shared_file.hpp"

#include <fstream>

#include "fabric/ipc/subnet.hpp"
#include "fabric/membership.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

class SharedFile : public FabricTest {
protected:
    /// Changes a file's tag to that of a later version, and leaves the rest as it is.
    void mark_as_other_version(const std::string& name) const {
        std::fstream file(fabric.folder() / fabric::state_folder_name / name);
        file.seekp(offsetof(fabric::FormatTag, version));
        file << fabric::bytes_of(fabric::protocol_version + 1);
        ASSERT_TRUE(file.flush());
    }

    template <typename Action>
    static std::string warnings_of(Action action) {
        testing::internal::CaptureStderr();
        action();
        return testing::internal::GetCapturedStderr();
    }

    const fabric::FabricFolder fabric_folder{fabric.settings()};
    const os::Descriptor& state = fabric_folder.state();
};

TEST_F(SharedFile, ARecordIsReadBackAndAMissingFileGivesNoWarning) {
    std::uint64_t value = 0;
    EXPECT_EQ(warnings_of([&] { EXPECT_FALSE(fabric::load_record(state, "number", value)); }), "");
    fabric::store_record(state, "number", std::uint64_t{42});
    EXPECT_TRUE(fabric::load_record(state, "number", value));
    EXPECT_EQ(value, 42U);
}

TEST_F(SharedFile, RecordsOfAnotherSizeAreIgnoredWithAWarning) {
    fabric::store_record(state, "number", std::uint64_t{42});
    std::uint32_t value = 0;
    EXPECT_THAT(warnings_of([&] { EXPECT_FALSE(fabric::load_record(state, "number", value)); }),
                HasSubstr("the fabric's file 'number' is ignored"));
    EXPECT_EQ(value, 0U);
}

TEST_F(SharedFile, AnUntaggedSubnetIsIgnoredWithAWarning) {
    const auto subnet = std::make_unique<fabric::SubnetState>();
    subnet->nodes[0].guid = 1;
    std::ofstream(fabric.folder() / fabric::state_folder_name / "subnet")
        << fabric::bytes_of(*subnet);
    EXPECT_THAT(warnings_of([&] { EXPECT_EQ(fabric::read_subnet(state), nullptr); }),
                AllOf(HasSubstr("'subnet' is ignored"), HasSubstr("softhca down")));
}

TEST_F(SharedFile, CountersOfAnotherVersionAreIgnoredWithAWarning) {
    fabric::StatsSegment segment(state, 1);
    segment.add_port({.guid = 7}, "softhca0");
    segment.count(7, fabric::Counter::stray);
    fabric::fold_stats_segment(state, 1);
    const auto count = [&] {
        return fabric::CounterStore::read(state).total_of(7)[fabric::Counter::stray];
    };
    EXPECT_EQ(count(), 1U);

    mark_as_other_version("totals");
    EXPECT_THAT(warnings_of([&] { EXPECT_EQ(count(), 0U); }), HasSubstr("'totals' is ignored"));
}

TEST_F(SharedFile, TheDaemonStartsAfreshInTheFolderOfAnotherVersion) {
    fabric::QpDirectory::create_in(state).contents().last_member = 99;
    fabric::store_record(state, "baselines-0x1", std::uint64_t{42});
    mark_as_other_version("directory");
    EXPECT_THAT(refusal_of([&] { fabric::QpDirectory::open_in(state); }), HasSubstr("directory"));

    const fabric::Membership member(fabric.settings(), fabric::describe(fabric.settings()));
    EXPECT_EQ(member.id(), 1U);
    EXPECT_FALSE(fs::exists(fabric.folder() / fabric::state_folder_name / "baselines-0x1"));
}

// Before the files had tags, the directory began with the ID of the last member.
TEST_F(SharedFile, TheDaemonStartsAfreshInAFolderWithoutTags) {
    const fs::path files = fabric.folder() / fabric::state_folder_name;
    for (const fabric::MemberId last_member : {0, 99}) {
        fs::create_directories(files);
        std::ofstream(files / "directory") << fabric::bytes_of(last_member);
        fs::resize_file(files / "directory", 4096);
        std::ofstream(files / "baselines-0x1") << "untagged";

        EXPECT_EQ(fabric::Membership(fabric.settings(), fabric::describe(fabric.settings())).id(),
                  1U);
        EXPECT_FALSE(fs::exists(files / "baselines-0x1")) << last_member;
        fabric::take_down(fabric.settings());
    }
}

}  // namespace
}  // namespace softhca::tests
