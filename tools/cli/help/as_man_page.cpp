#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/help/formats.hpp"

namespace softhca::cli {
namespace {

constexpr std::string_view man_page = R"roff(.TH SOFTHCA 1 "" "softhca {version}" "User Commands"
.nh
.ad l
.SH NAME
softhca \- {summary}
.SH SYNOPSIS
{synopses}.SH DESCRIPTION
.B softhca
gives a program an RDMA device, softhca0, through its stock libibverbs and librdmacm,
with no RDMA hardware, no kernel module and no root.
The device goes with the environment, so the program's descendants have it too.
Static and setuid programs cannot see it.
.PP
A
.I fabric
is a set of adapters on one machine that reach each other through shared memory.
Two fabrics never meet.
.SH SUBCOMMANDS
{subcommands}.SH OPTIONS
{own_options}.PP
Each of the following has a variable, which it overrides.
A flag's variable is 1 or 0.
{shared_options}{topics}.SH EXIT STATUS
.B run
and
.B test
end as PROGRAM does, also by a signal.
Otherwise:
.TP
.B 0
Success.
.TP
.B 1
A check of \fBdoctor\fR, a probe of \fBmap\fR or a measurement of \fBbench\fR failed,
or \fBexplore\fR has findings.
.TP
.B {refused}
An option was wrong, or something else stopped softhca itself.
.TP
.B {finding}
\fB\-\-strict\fR found a misuse of verbs; under \fBtest\fR, in any process.
.TP
.B {traffic}
PROGRAM succeeded without the traffic that \fB\-\-require\-traffic\fR asks for.
.TP
.B {fault}
PROGRAM succeeded under \fBtest\fR, but the adapter or the peer of a fault never existed.
.TP
.B {crash}
A process of the test crashed, under \fB\-\-catch\-crashes\fR.
.TP
.B {timeout}
The test still ran at the end of its \fB\-\-timeout\fR.
.TP
.B {not_executable}
PROGRAM cannot be run.
.TP
.B {not_found}
PROGRAM was not found.
.SH FILES
.TP
.I /tmp/softhca\-UID\-NAME
The folder of the fabric NAME.
Whoever may enter it can read and disturb all of the fabric's traffic.
.TP
.I /tmp/softhca\-shared\-NAME
The same, with \fB\-\-shared\fR.
.TP
.I PREFIX/lib/softhca
The daemon and the libraries, for the command in \fIPREFIX/bin\fR.
.TP
.I PREFIX/lib/cmake/softhca
The CMake package, with \fBsofthca_add_test\fR().
.SH EXAMPLES
.nf
softhca run \-\- ibv_rc_pingpong \-g 1 & sleep 1
softhca run \-\- ibv_rc_pingpong \-g 1 127.0.0.1
.PP
softhca test \-\-require\-traffic \-\-fault drop=1% \-\- ./my\-test
.fi
.SH SEE ALSO
.BR ibv_devinfo (1),
.BR rping (1),
.BR rdma_cm (7)
)roff";

/// Escapes text for roff. The leading `\&` keeps a full stop at the start of a line from being a
/// request.
std::string roff(std::string text) {
    boost::replace_all(text, "\\", "\\e");
    boost::replace_all(text, "-", "\\-");
    boost::replace_all(text, "'", "\\(aq");
    return "\\&" + text;
}

std::string man_synopsis(const Outline::Subcommand& subcommand) {
    return fmt::format("\\fBsofthca {}\\fR [OPTION]... {}\n", roff(subcommand.name),
                       roff(subcommand.operands));
}

std::string man_option(const Outline::Option& option) {
    return fmt::format(".TP\n\\fB{}\\fR {}\n{}.\n", roff(option.name), roff(option.value),
                       roff(option.help));
}

bool has_option(const Outline::Subcommand& subcommand, const Outline::Option& option) {
    return std::ranges::count(subcommand.options, option) > 0;
}

/// Describes a subcommand, and those of its options that have no variable.
std::string man_subcommand(const Outline::Subcommand& subcommand, const Outline& outline) {
    std::string text = fmt::format(".TP\n.B {}\n{}.\n.br\nExample: {}\n", roff(subcommand.name),
                                   roff(subcommand.help), roff(subcommand.example));
    std::string details;
    if (!subcommand.operands_help.empty()) {
        details = fmt::format(".TP\n{}\n{}.\n", roff(subcommand.operands),
                              roff(subcommand.operands_help));
    }
    for (const Outline::Option& option : subcommand.options) {
        if (option.variable.empty() && !has_option(outline.command, option)) {
            details += man_option(option);
        }
    }
    return details.empty() ? text : text + ".RS\n" + details + ".RE\n";
}

/// Describes each option that has a variable once, and lists the subcommands that take it.
std::string man_shared_options(const Outline& outline) {
    std::string text;
    for (const Outline::Subcommand& first : outline.subcommands) {
        for (const Outline::Option& option : first.options) {
            std::vector<std::string> accepted_by;
            for (const Outline::Subcommand& subcommand : outline.subcommands) {
                if (has_option(subcommand, option)) accepted_by.push_back(subcommand.name);
            }
            if (option.variable.empty() || accepted_by[0] != first.name) continue;
            text += fmt::format("{}.br\n\\fB{}\\fR; for {}.\n", man_option(option), option.variable,
                                fmt::join(accepted_by, ", "));
        }
    }
    return text;
}

std::string man_topics(const Outline& outline) {
    std::string text;
    for (const auto& [name, sections] : outline.topics) {
        text += ".SH " + boost::to_upper_copy(name) + '\n';
        for (const auto& [paragraph, entries] : sections) {
            text += (&entries == &sections[0].entries ? "" : ".PP\n") + roff(paragraph) + '\n';
            for (const auto& [syntax, meaning] : entries)
                text += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(syntax), roff(meaning));
        }
    }
    return text;
}

}  // namespace

std::string as_man_page(const Outline& outline) {
    std::string synopses;
    std::string subcommands;
    std::string own_options;
    for (const Outline::Subcommand& subcommand : outline.subcommands) {
        synopses += (synopses.empty() ? "" : ".br\n") + man_synopsis(subcommand);
        subcommands += man_subcommand(subcommand, outline);
    }
    for (const Outline::Option& option : outline.command.options) own_options += man_option(option);
    using fmt::arg;
    return fmt::format(
        man_page, arg("version", SOFTHCA_VERSION), arg("summary", roff(outline.command.help)),
        arg("synopses", synopses), arg("subcommands", subcommands), arg("own_options", own_options),
        arg("shared_options", man_shared_options(outline)), arg("topics", man_topics(outline)),
        arg("refused", status_refused), arg("finding", status_finding),
        arg("traffic", status_too_little_traffic), arg("fault", status_impossible_fault),
        arg("crash", status_crash), arg("timeout", status_timeout),
        arg("not_executable", status_not_executable), arg("not_found", status_not_found));
}

}  // namespace softhca::cli
