#include "http/outbox.hpp"

namespace procpool::http {

void Outbox::add_continue() {
    front_.append(continue_response);
    recharge();
}

void Outbox::add(Response response, const Manner& manner) {
    can_take_back_ = empty() && response.status == 200;
    write_head(front_.back(), response, manner);
    if (manner.head_only) response.body.clear();
    if (response.body.size() > 16 * kibibyte) {
        large_body_.take(std::move(response.body));
    } else {
        front_.append(response.body);
    }
    recharge();
}

void Outbox::begin_stream(const Manner& manner) {
    if (!std::exchange(in_stream_, true)) {
        write_stream_head(front_.back(), manner, "text/event-stream; charset=utf-8");
    }
    chunked_ = !manner.http_1_0;
}

void Outbox::add_event(Event event, const Manner& manner) {
    begin_stream(manner);
    events_.add(std::move(event));
    recharge();
}

void Outbox::add_comment(const Manner& manner) {
    begin_stream(manner);
    add_to_stream(EventQueue::comment);
    recharge();
}

void Outbox::begin_chunks(std::string_view type, const Manner& manner) {
    write_stream_head(front_.back(), manner, type, "Preference-Applied: stream\r\n");
    in_chunks_ = true;
}

void Outbox::add_chunk(std::string_view bytes) {
    write_chunk(front_.back(), bytes);
    recharge();
}

void Outbox::end_chunks(bool whole) {
    if (whole) front_.append(last_chunk);
    in_chunks_ = false;
    recharge();
}

void Outbox::encode_events() {
    if (events_.empty() || front_.size() >= slice) return;
    add_to_stream(events_.encode(slice));
    if (events_.empty() && !in_stream_ && chunked_) front_.append(last_chunk);
}

void Outbox::add_to_stream(std::string_view bytes) {
    chunked_ ? write_chunk(front_.back(), bytes) : front_.append(bytes);
}

bool Outbox::take_back() {
    if (!can_take_back_) return false;
    clear();
    return true;
}

void Outbox::clear() {
    front_.clear();
    large_body_.clear();
    events_ = {};
    can_take_back_ = false;
    recharge();
}

io::Transfer Outbox::write(int fd) {
    if (empty()) return {};
    can_take_back_ = false;
    front_.consume(std::exchange(written_ahead_, 0));
    encode_events();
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
