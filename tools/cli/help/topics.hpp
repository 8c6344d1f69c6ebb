#pragma once

#include <string>
#include <vector>

#include "fabric/config/help.hpp"

namespace softhca::cli {

/// A subject of `softhca help` other than a subcommand. It is also a section of the manual page.
struct Topic {
    /// A paragraph, and the list that follows it.
    struct Section {
        std::string text;
        std::vector<fabric::HelpEntry> entries;
    };

    std::string name;
    std::vector<Section> sections;
};

std::vector<Topic> help_topics();

/// Lays the topic out for a terminal of 80 columns.
std::string as_text(const Topic& topic);

}  // namespace softhca::cli
