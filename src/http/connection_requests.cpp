// A connection's requests: from their bytes to their responses.

#include "http/connection.hpp"
#include "http/door.hpp"
#include "http/pages.hpp"
#include "http/pending_lease.hpp"
#include "http/problems.hpp"

namespace procpool::http {

void Connection::take(std::string_view bytes) {
    unparsed_.parse_with(bytes, [this](std::string_view& input) { parse(input); });
    sent_ahead_ = stage_ != Stage::receiving && !unparsed_.empty();
    recharge();
}

void Connection::parse(std::string_view& input) {
    using Step = RequestReader::Step;
    while (stage_ == Stage::receiving) {
        switch (reader_.read(input)) {
            case Step::more:
                if (call_) call_->preview(reader_.body_so_far());
                return;
            case Step::head: on_head(); break;
            case Step::body:
                stage_ = Stage::calling;
                door_.note_call();
                if (call_->sends_events()) comment_due_ = io::now() + longest_silence;
                call_->start(account_, reader_.take_body());
                break;
            case Step::too_large: refuse(too_large(call_->settings())); break;
            case Step::malformed: refuse(reader_.complaint()); break;
        }
    }
}

template <class Pending, class... Details> void Connection::await_response(Details&&... details) {
    skip_body();
    door_.list(*this, false);
    door_.note_call();
    stage_ = Stage::calling;
    PendingCall::Responder& self = *this;
    result_ = std::make_unique<Pending>(std::forward<Details>(details)..., self);
}

void Connection::on_head() {
    door_.list(*this, true);
    Route route = find_route(reader_.head(), door_.offer(), door_.backend().settings());
    manner_ = std::move(route.manner);
    if (auto* call = std::get_if<CallRoute>(&route.to)) return call_pool(std::move(*call));
    if (auto* lease = std::get_if<LeaseRoute>(&route.to)) return use_lease(std::move(*lease));
    if (const auto* lease = std::get_if<NewLeaseRoute>(&route.to)) return take_lease(*lease);
    if (const auto* kept = std::get_if<KeptRoute>(&route.to)) {
        return await_response<PendingResult>(door_.context(), *kept);
    }
    if (const auto* page = std::get_if<PageRoute>(&route.to)) {
        if (page->page == PageRoute::Page::metrics) return serve_metrics();
        return respond_to_head(render_page(*page, door_.context().pools, door_.backend()));
    }
    respond_to_head(std::get<Response>(std::move(route.to)));
}

void Connection::call_pool(CallRoute route) {
    auto pool = choose_pool(door_.context().pools, route.pool);
    if (!pool) return respond_to_head(word(pool.problem(), {}));
    describe_call(route.options.about);
    PendingCall::Responder& self = *this;
    call_ = std::make_unique<PendingCall>(std::move(*pool), std::move(route.options),
                                          reader_.head().form_type, self);
    begin_call();
}

void Connection::take_lease(const NewLeaseRoute& route) {
    auto pool = choose_pool(door_.context().pools, route.pool);
    if (!pool) return respond_to_head(word(pool.problem(), {}));
    await_response<PendingLease>(std::move(*pool), door_.context().leases, route.options);
}

void Connection::use_lease(LeaseRoute route) {
    lending::Leases& leases = door_.context().leases;
    auto terms = leases.terms(route.key);
    if (terms && route.token != nullptr && !route.token->allows((*terms)->settings.name)) {
        terms = lending::OpenLease::no_lease();
    }
    if (!terms) return respond_to_head(word(terms.problem(), {}));
    if (route.gives_back) return await_response<PendingCheckin>(leases, route.key);
    describe_call(route.options.about);
    PendingCall::Responder& self = *this;
    call_ = std::make_unique<PendingCall>(leases, std::move(route), std::move(*terms),
                                          reader_.head().form_type, self);
    begin_call();
}

void Connection::describe_call(lending::About& about) {
    about.id = manner_.id;
    about.headers = reader_.take_headers();
}

void Connection::begin_call() {
    door_.list(*this, false);
    const Head& head = reader_.head();
    if (const Outcome admitted = call_->admit(head, door_.context()); !admitted) {
        call_.reset();
        return respond_to_head(word({Code::bad_request, admitted.problem().message}, {}));
    }

    const bool may_fit = head.length.value_or(0) <= call_->largest_body();
    if (head.expects_continue && head.length != 0U && may_fit) outbox_.add_continue();
    reader_.keep_body(call_->largest_body());
}

void Connection::serve_metrics() {
    skip_body();
    stage_ = Stage::calling;
    metrics_ = door_.backend().metrics([this](std::string page) {
        respond({.type = "text/plain; version=0.0.4; charset=utf-8", .body = std::move(page)});
    });
}

void Connection::respond_to_head(Response response) {
    skip_body();
    respond(std::move(response));
}

void Connection::skip_body() {
    const Head& head = reader_.head();
    // A client that expects 100 may now send its body, or not.
    const std::size_t most = head.expects_continue ? 0 : largest_skipped_body;
    if (!head.length || *head.length > most) manner_.keep_alive = false;
    reader_.skip_body();
}

// For a request whose end will not be found.
void Connection::refuse(Response response) {
    manner_.keep_alive = false;
    manner_.head_only =
        reader_.stage() != RequestReader::Stage::between && reader_.head().method == Method::head;
    reader_.take_body();
    respond(std::move(response));
}

void Connection::respond(Response response) {
    if (door_.backend().stopping()) manner_.keep_alive = false;
    outbox_.add(std::move(response), manner_);
    stage_ = Stage::responding;
    settle_.schedule();
}

void Connection::send_event(Event event, bool last) {
    if (manner_.http_1_0) manner_.keep_alive = false;
    comment_due_ = door_.context().loop.turn_began() + longest_silence;
    outbox_.add_event(std::move(event), manner_);
    if (last) {
        outbox_.end_events();
        stage_ = Stage::responding;
    }
    settle_.schedule();
}

void Connection::send_chunk(std::string_view bytes, std::string_view type) {
    if (!outbox_.in_chunks()) outbox_.begin_chunks(type, manner_);
    outbox_.add_chunk(bytes);
    settle_.schedule();
}

void Connection::end_chunks(bool whole) {
    if (!whole) manner_.keep_alive = false;
    outbox_.end_chunks(whole);
    stage_ = Stage::responding;
    settle_.schedule();
}

Response Connection::word(const Failure& failure, std::string_view id) const {
    return problem(failure, id.empty() ? manner_.id : id, door_.settings());
}

// ---- Memory

void Connection::recharge() {
    const bool idle = stage_ == Stage::receiving || stage_ == Stage::closing;
    input_charge_.resize(unparsed_.held() + reader_.held() +
                         (call_ && stage_ == Stage::receiving ? call_->held() : 0) +
                         (idle ? idle_charge : 0));
}

// Frees some of what it holds, in the way that loses least.
void Connection::shed() {
    const std::size_t before = account_.held();
    if (stage_ == Stage::receiving) {
        if (!call_) return dismiss(lending::Budget::refusal());
        unparsed_.clear();
        refuse(word(lending::Budget::refusal(), {}));
    } else if (!unparsed_.empty()) {
        // HTTP lets a server close before the requests that were sent ahead.
        unparsed_.clear();
        manner_.keep_alive = false;
    } else if (stage_ == Stage::calling && outbox_.empty()) {
        if (call_) call_->withdraw(lending::Budget::refusal());
        if (stage_ == Stage::responding) return;
    } else if ((call_ || result_) && outbox_.size() > kibibyte && outbox_.take_back()) {
        respond(word(lending::Budget::lost_reply(), {}));
    } else if (stage_ == Stage::responding) {
        write();  // An error keeps its code, and mostly fits in the socket.
    }
    recharge();
    if (account_.held() >= before) close();
}

}  // namespace procpool::http
