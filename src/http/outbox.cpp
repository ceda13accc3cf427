#include "http/outbox.hpp"

#include "base/units.hpp"

namespace procpool::http {

void Outbox::add_continue() {
    front_.append(continue_response);
    recharge();
}

void Outbox::add(Response response, const Manner& manner) {
    can_take_back_ = empty();
    write_head(front_.back(), response, manner);
    if (manner.head_only) response.body.clear();
    if (response.body.size() > 16 * kibibyte) {
        large_body_.take(std::move(response.body));
    } else {
        front_.append(response.body);
    }
    recharge();
}

void Outbox::add_events(std::string_view events, const Manner& manner) {
    if (!std::exchange(in_stream_, true)) write_stream_head(front_.back(), manner);
    manner.http_1_0 ? front_.append(events) : write_chunk(front_.back(), events);
    recharge();
}

void Outbox::end_events(const Manner& manner) {
    in_stream_ = false;
    if (!manner.http_1_0) front_.append(last_chunk);
    recharge();
}

bool Outbox::take_back() {
    if (!can_take_back_) return false;
    clear();
    return true;
}

void Outbox::clear() {
    front_.clear();
    large_body_.clear();
    can_take_back_ = false;
    recharge();
}

io::Transfer Outbox::write(int fd) {
    if (empty()) return {};
    can_take_back_ = false;
    front_.consume(std::exchange(written_ahead_, 0));
    const std::array pieces{front_.view(), large_body_.view()};
    const io::Transfer transfer =
        io::write_some(fd, std::span(pieces).first(large_body_.empty() ? 1 : 2));
    const std::size_t of_front = std::min(transfer.count, front_.size());
    front_.consume(of_front);
    if (transfer.count > of_front) large_body_.consume(transfer.count - of_front);
    recharge();
    return transfer;
}

io::Transfer Outbox::write_ahead(int fd) {
    const io::Transfer transfer = io::write_some(fd, first_byte.substr(written_ahead_));
    written_ahead_ += transfer.count;
    return transfer;
}

}  // namespace procpool::http
