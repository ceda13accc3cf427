#include "resp/outbox.hpp"

#include "base/invariant.hpp"
#include "base/units.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool::resp {

Outbox::Place Outbox::reserve() {
    places_.emplace_back();
    return first_ + places_.size() - 1;
}

void Outbox::keep(Place place, std::unique_ptr<PendingCommand> command) {
    places_.at(place - first_).command = std::move(command);
}

void Outbox::fill(Place place, std::string reply) {
    Entry& entry = places_.at(place - first_);
    invariant(entry.reply.empty(), "a command is answered once");
    held_back_ += reply.size();
    entry.reply = std::move(reply);
    recharge();
}

void Outbox::append(std::string_view bytes) {
    ready_.append(bytes);
    recharge();
}

void Outbox::collect() {
    for (; !places_.empty() && !places_.front().reply.empty(); ++first_) {
        held_back_ -= places_.front().reply.size();
        ready_.take(std::move(places_.front().reply));
        places_.pop_front();
    }
}

void Outbox::consume(std::size_t count) {
    ready_.consume(count);
    recharge();
}

// Last first, here and in `clear`, so that none is handed what an earlier one gives up.
void Outbox::withdraw(const Error& error, PendingCommand::Awaits awaited) {
    for (auto entry = places_.rbegin(); entry != places_.rend(); ++entry) {
        if (entry->command && entry->command->awaits() == awaited) entry->command->withdraw(error);
    }
}

void Outbox::urge_first() {
    if (!places_.empty() && places_.front().command) places_.front().command->urge();
}

void Outbox::resume() {
    for (const Entry& entry : places_) {
        if (entry.command) entry.command->resume();
    }
}

bool Outbox::drop_large_replies(const Error& error) {
    std::string notice;
    protocol::Writer(notice).error(error);
    const std::size_t before = held_back_;
    for (Entry& entry : places_) {
        if (entry.reply.size() <= kibibyte) continue;
        held_back_ -= entry.reply.size() - notice.size();
        std::string(notice).swap(entry.reply);
    }
    recharge();
    return held_back_ < before;
}

void Outbox::clear() {
    while (!places_.empty()) places_.pop_back();
    held_back_ = 0;
    ready_.clear();
    recharge();
}

bool Outbox::awaits_report() const {
    if (places_.empty()) return false;
    const Entry& last = places_.back();
    return last.command && last.reply.empty() &&
           last.command->awaits() == PendingCommand::Awaits::report;
}

}  // namespace procpool::resp
