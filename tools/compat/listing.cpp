#include "tools/compat/listing.hpp"

#include <boost/algorithm/string/join.hpp>

#include <iomanip>

#include "os/text.hpp"

namespace softhca::compat {
namespace {

using boost::algorithm::join;

std::string json_value(unsigned number) {
    return std::to_string(number);
}

std::string json_value(const std::string& text) {
    std::string quoted = "\"";
    for (const unsigned char letter : text) {
        if (letter < ' ') {
            quoted += os::text("\\u", std::hex, std::setfill('0'), std::setw(4), int{letter});
            continue;
        }
        if (letter == '"' || letter == '\\') quoted += '\\';
        quoted += static_cast<char>(letter);
    }
    return quoted + '"';
}

}  // namespace

std::string as_text(const std::vector<Entry>& entries, bool is_one_line) {
    std::string text;
    for (const auto& [heading, fields, capabilities] : entries) {
        text += heading + ' ';
        for (const Field& field : fields) {
            if (!field.is_in_text) continue;
            std::visit([&](const auto& value) { text += os::text(field.key, ' ', value, ' '); },
                       field.value);
        }
        if (capabilities) {
            text +=
                os::text(is_one_line ? '\\' : '\n', "    caps: <", join(*capabilities, ", "), '>');
        }
        text += '\n';
    }
    return text;
}

std::string as_json(const std::vector<Entry>& entries, bool is_pretty) {
    const auto space = [&](const char* blanks) { return is_pretty ? blanks : ""; };
    const auto array = [&](const std::vector<std::string>& items) {
        return os::text('[', space(" "), join(items, ","), space(items.empty() ? "" : " "), ']');
    };
    const auto member = [&](const char* key, const std::string& value) {
        return os::text(space("\n        "), '"', key, "\":", space(" "), value);
    };

    std::vector<std::string> objects;
    for (const Entry& entry : entries) {
        std::vector<std::string> members;
        for (const Field& field : entry.fields) {
            const auto in_json = [](const auto& value) { return json_value(value); };
            members.push_back(member(field.key, std::visit(in_json, field.value)));
        }
        if (auto names = entry.capabilities) {
            for (std::string& name : *names) name = json_value(name);
            members.push_back(member("caps", array(*names)));
        }
        objects.push_back(os::text('{', join(members, ","), space("\n    "), '}'));
    }
    return array(objects) + '\n';
}

}  // namespace softhca::compat
