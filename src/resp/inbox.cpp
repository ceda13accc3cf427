#include "resp/inbox.hpp"

namespace procpool::resp {

void Inbox::take(std::string_view bytes, std::size_t max_request) {
    unparsed_.parse_with(bytes, [&](std::string_view& input) { parse(input, max_request); });
    recharge();
}

void Inbox::parse(std::string_view& input, std::size_t max_request) {
    using Step = protocol::CommandReader::Step;
    while (!input.empty() && reader_.takes_commands()) {
        const Step step = parser_.read(input, max_request);
        if (step == Step::command) {
            reader_.on_command(parser_.words());
            parser_.words().clear();
        } else if (step == Step::refused) {
            reader_.on_bad_command({Code::bad_request, parser_.complaint()}, false);
        } else if (step == Step::broken) {
            reader_.on_bad_command({Code::other, "Protocol error: " + parser_.complaint()}, true);
        }
    }
}

bool Inbox::refuse_partial(const Failure& failure) {
    if (!parser_.receiving()) return false;
    parser_.skip_command();
    recharge();
    reader_.on_bad_command(failure, false);
    return true;
}

void Inbox::clear() {
    parser_ = {};
    unparsed_.clear();
    recharge();
}

}  // namespace procpool::resp
