#include "resp/outbox.hpp"

#include <algorithm>
#include <functional>

#include "base/invariant.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool::resp {
namespace {

// Dropping a reply of up to this size would free too little.
constexpr std::size_t small_reply = kibibyte;
constexpr std::size_t most_withdrawn_unread = 4096;

std::string encode(const Failure& failure, bool explains) {
    std::string bytes;
    protocol::Writer out(bytes);
    if (explains) {
        const auto& [reason, signal, exit_status] = failure.death;
        out.attribute(4U + (reason.empty() ? 0U : 1U) + (signal != 0 || exit_status ? 1U : 0U) +
                      (failure.parts.empty() ? 0U : 1U));
        out.text("cause").text(name(failure.cause));
        out.text("summary").text(failure.summary).text("details").text(failure.details);
        out.text("stderr").text(failure.output);
        if (!failure.parts.empty()) out.text("parts").text(failure.parts);
        if (!reason.empty()) out.text("reason").text(reason);
        if (signal != 0) {
            out.text("signal").integer(signal);
        } else if (exit_status) {
            out.text("exit_status").integer(*exit_status);
        }
    }
    out.error(one_line(failure));
    return bytes;
}

}  // namespace

Outbox::Place Outbox::reserve(bool explains) {
    places_.push_back({.place = next_, .explains = explains});
    return next_++;
}

Outbox::Entry& Outbox::at(Place place) {
    // Places are consecutive, except where holes have been closed up.
    const std::size_t from_end = next_ - place;
    if (from_end <= places_.size() && places_[places_.size() - from_end].place == place) {
        return places_[places_.size() - from_end];
    }
    const auto found = std::ranges::lower_bound(places_, place, {}, &Entry::place);
    invariant(found != places_.end() && found->place == place, "a reply has its place");
    return *found;
}

void Outbox::add_pending(Place place, std::unique_ptr<PendingCommand> command) {
    at(place).command = std::move(command);
}

void Outbox::fill(Place place, std::string reply) {
    Entry& entry = at(place);
    invariant(entry.reply.empty() && !entry.hole, "a command is answered once");
    held_back_ += reply.size();
    entry.reply = std::move(reply);
    if (place >= first_unordered_) answered_.push_back(place);
    recharge();
}

void Outbox::fail(Place place, const Failure& failure) {
    Entry& entry = at(place);
    fill(place, encode(failure, entry.explains));
    if (entry.reply.size() <= small_reply) return;
    entry.brief = std::make_unique<Failure>(Failure{
        failure.code, std::string(first_bytes(failure.summary, 200)) + "...", failure.cause});
    entry.brief->death = failure.death;
}

void Outbox::append(std::string_view bytes) {
    ready_.append(bytes);
    recharge();
}

void Outbox::collect() {
    while (!places_.empty()) {
        if (places_.front().place >= first_unordered_) return collect_unordered();
        if (places_.front().reply.empty()) return;
        held_back_ -= places_.front().reply.size();
        ready_.take(std::move(places_.front().reply));
        places_.pop_front();
    }
}

void Outbox::collect_unordered() {
    for (const Place place : std::exchange(answered_, {})) {
        Entry& entry = at(place);
        protocol::Writer(ready_.back()).array(2).integer(place - first_unordered_ + 1);
        held_back_ -= entry.reply.size();
        ready_.append(std::exchange(entry.reply, {}));
        entry.command.reset();
        entry.hole = true;
        ++holes_;
    }
    for (; !places_.empty() && places_.front().hole; --holes_) places_.pop_front();
    // Behind one slow command, they would pile up without limit.
    if (holes_ > 2 * pending()) holes_ -= std::erase_if(places_, std::mem_fn(&Entry::hole));
    recharge();
}

void Outbox::consume(std::size_t count) {
    ready_.consume(count);
    recharge();
}

// Last first, here and in `clear`, so that none is handed what an earlier one gives up.
void Outbox::withdraw(const Failure& failure, PendingCommand::Awaits awaited) {
    for (auto entry = places_.rbegin(); entry != places_.rend(); ++entry) {
        if (entry->command && entry->command->awaits() == awaited)
            entry->command->withdraw(failure);
    }
}

bool Outbox::steer(std::uint64_t number, Steering what) {
    if (number == 0 || number > std::numeric_limits<Place>::max() - first_unordered_) return false;
    const Place place = first_unordered_ + number - 1;
    if (place >= next_) {
        if (what == Steering::ask) return true;
        if (withdrawn_unread_.size() >= most_withdrawn_unread) return false;
        withdrawn_unread_.insert(place);
        return true;
    }
    const auto entry = std::ranges::lower_bound(places_, place, {}, &Entry::place);
    if (entry == places_.end() || entry->place != place) return false;
    if (!entry->command || !entry->reply.empty()) return false;
    using enum PendingCommand::Stage;
    const auto stage = entry->command->stage();
    if (what == Steering::ask) return stage == waiting;
    if (stage == fixed || (stage == running && what == Steering::withdraw)) return false;
    entry->command.reset();  // As if its client had left, which is no failure to log or count.
    fail(place, stage == waiting
                    ? withdrawal()
                    : Failure{Code::cancelled, "the call was abandoned; it may have run"});
    return true;
}

Failure Outbox::withdrawal() {
    return {Code::wait_timeout, "it was withdrawn before it had a worker"};
}

void Outbox::urge_first() {
    if (!places_.empty() && places_.front().command) places_.front().command->urge();
}

void Outbox::resume() {
    for (const Entry& entry : places_) {
        if (entry.command) entry.command->resume();
    }
}

bool Outbox::drop_large_replies(const Failure& failure) {
    const std::size_t before = held_back_;
    for (Entry& entry : places_) {
        if (entry.reply.size() <= small_reply) continue;
        // An error keeps its code, since its call may not have run.
        std::string shorter = encode(entry.brief ? *entry.brief : failure, entry.explains);
        held_back_ -= entry.reply.size() - shorter.size();
        shorter.swap(entry.reply);
    }
    recharge();
    return held_back_ < before;
}

void Outbox::clear() {
    while (!places_.empty()) places_.pop_back();
    answered_.clear();
    holes_ = held_back_ = 0;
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
