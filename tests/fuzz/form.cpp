#include "http/form.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "http.hpp"
#include "reads.hpp"

namespace procpool::fuzz {
namespace {

constexpr std::string_view form_type = "multipart/form-data; boundary=b";

Result<lending::Form> read_form(std::string_view type, const Reads& reads) {
    http::FormReader reader(type);
    std::string body;
    for (const std::string_view bytes : reads) reader.read(body += bytes);
    return reader.finish(body);
}

// All that a worker would get, or the problem.
std::string tell(const Result<lending::Form>& form, std::string_view body) {
    const auto json = lending::About{.form = form}.to_json(body);
    if (!json) return json.problem().message;
    return *json + std::string(body.substr(form->file_start, form->file_size));
}

bool is_sound(const Result<lending::Form>& form, std::string_view body) {
    if (!form) return printable(form.problem().message) == form.problem().message;
    const auto json = nlohmann::json::parse(*lending::About{.form = form}.to_json(body));
    std::map<std::string, std::vector<std::string>> fields;
    for (const auto& field : form->fields) {
        if (!field.offered) fields[field.name].push_back(field.value);
    }
    const auto arrives = [&json](const auto& field) {
        const auto& [name, values] = field;
        const nlohmann::json later(std::vector(values.begin() + 1, values.end()));
        return json["params"][name] == values[0] &&
               (values.size() == 1 || json["repeats"][name] == later);
    };
    const auto stays_inside = [&](const lending::Form::File& file) {
        return file.start + file.size <= body.size() && file.name != ".." &&
               file.name.find_first_of("/\\") == std::string::npos && is_utf8(file.name);
    };
    return form->file_start + form->file_size <= body.size() &&
           std::ranges::all_of(fields, arrives) && std::ranges::all_of(form->files, stays_inside) &&
           json.value("files", nlohmann::json::array()).size() == form->files.size();
}

}  // namespace

// Any split into reads gives the same form, its fields reach a worker as they are, and any file
// comes through whole.
bool http_forms(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const auto whole = read_form(form_type, {bytes});
    const auto agrees = [&](unsigned most) {
        return tell(read_form(form_type, cut(bytes, most)), bytes) == tell(whole, bytes);
    };
    if (!is_sound(whole, bytes) || !agrees(1) || !agrees(longest + 2)) return false;
    if (!is_sound(read_form(bytes, {bytes}), bytes)) return false;

    const std::string_view file = bytes.substr(0, bytes.find("\r\n--b"));
    const std::string body = "--b\r\nContent-Disposition: form-data; name=f; filename=n\r\n\r\n" +
                             std::string(file) + "\r\n--b--";
    const auto form = read_form(form_type, cut(body, longest + 1));
    return form && body.substr(form->file_start, form->file_size) == file;
}

}  // namespace procpool::fuzz
