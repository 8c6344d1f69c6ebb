// install_packages, of scripts/packages.bash.

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

/// Plays dpkg and apt, with a file for each package that is on offer or installed. It holds
/// what the package provides.
class Installing : public FabricTest {
protected:
    Installing() {
        for (const char* folder : {"bin", "offered", "installed"}) {
            fs::create_directory(system / folder);
        }
        write_program("sudo", R"(exec "$@")");
        write_program("dpkg-query", R"(
            cd installed
            for package in *; do test -e $package && echo installed $package, `cat $package`; done)");
        write_program("apt-cache", "test ! -e offered/$2 || echo '  Candidate: 1.0'");
        write_program("apt-get", R"(
            echo $2 >>calls
            test $2 = install || exit 0
            shift 4
            cd offered && ls "$@" && cp "$@" ../installed)");
    }

    void write_program(const char* name, const char* script) const {
        std::ofstream(system / "bin" / name) << "#!/bin/sh\n" << script << '\n';
        fs::permissions(system / "bin" / name, fs::perms::owner_all);
    }

    void offer(const char* package) const { std::ofstream(system / "offered" / package).flush(); }
    bool has(const char* package) const { return fs::exists(system / "installed" / package); }

    Outcome install() const {
        const char* const script = R"(
            source "$0"
            cd "$1"
            PATH=$PWD/bin:$PATH
            packages[some]="gdb dapl2-utils"
            install_packages some)";
        const std::string packages = SOFTHCA_TESTS_DIR "/../scripts/packages.bash";
        return run({"bash", "-euc", script, packages, system});
    }

    const fs::path system = fabric.scratch();
};

TEST_F(Installing, TakesAnOptionalPackageThatIsOffered) {
    offer("gdb");
    offer("dapl2-utils");
    EXPECT_EQ(install().status, 0);
    EXPECT_TRUE(has("gdb"));
    EXPECT_TRUE(has("dapl2-utils"));
}

TEST_F(Installing, GoesOnWithoutAnOptionalPackageAndNeedsNoRootTheNextTime) {
    offer("gdb");
    const Outcome outcome = install();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("without dapl2-utils"));
    EXPECT_TRUE(has("gdb"));

    fs::remove(system / "calls");
    EXPECT_EQ(install().status, 0);
    EXPECT_EQ(contents_of(system / "calls"), "");
}

TEST_F(Installing, FindsAPackageThatHasBeenRenamed) {
    std::ofstream(system / "installed/gdbt64") << "debugger, gdb (= 1.0)";
    EXPECT_EQ(install().status, 0);
    EXPECT_EQ(contents_of(system / "calls"), "");
}

TEST_F(Installing, FailsWithoutARequiredPackage) {
    offer("dapl2-utils");
    const Outcome outcome = install();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr("apt-get install gdb\n"));
}

}  // namespace
}  // namespace softhca::tests
