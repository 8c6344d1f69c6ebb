#include "tests/transport/harness/node.hpp"

#include <array>
#include <ostream>

#include "transport/factory/make_endpoint.hpp"

namespace softhca::transport {

Node::Node(Network& network, std::string_view address, std::uint32_t qp)
    : network_(network), address_(IpAddress::parse(address).value_or(IpAddress{})), qp_(qp) {
    network.attach(*this, address_);
}

void Node::connect(const Node& peer, Psn first_sent, Psn first_expected) {
    attributes.route = Route({.source = address_, .destination = peer.address_});
    attributes.remote_qp = peer.qp_;
    endpoint_ = make_endpoint(attributes, sends_, *this);
    endpoint_->start_receiving(furthest_psn_ = first_expected);
    endpoint_->start_sending(first_sent);
}

void Node::move_to_error() {
    is_in_error_ = true;
    flush_if_in_error();
}

void Node::post(const SendRequest& request, const Ranges& local) {
    sends_.post(request, local);
    flush_if_in_error();
}

void Node::post_receive(std::uint64_t id, const Ranges& local) {
    receives_.post(id, local);
    flush_if_in_error();
}

void Node::receive(const Frame& frame) {
    if (!endpoint_ || is_in_error_) return;
    if (frame.packet.destination_qp != qp_ ||
        (frame.packet.service != attributes.service && frame.packet.service != Service::cnp))
        return;
    endpoint_->receive(frame);
    const Psn expected = endpoint_->expected_psn();
    if (classify(expected, furthest_psn_) == Arrival::ahead) furthest_psn_ = expected;
    flush_if_in_error();
}

void Node::transmit(FrameSink& sink) {
    if (!endpoint_ || !endpoint_->wants_to_transmit()) return;
    endpoint_->transmit(sink);
    flush_if_in_error();
}

void Node::tick(Time now) {
    if (backlog != nullptr) endpoint_->extend_timeout_for(*backlog);
    endpoint_->tick(now);
    flush_if_in_error();
}

std::uint32_t Node::free_receives() const {
    if (shares_receives) return uncounted;
    return receives_.size();
}

void Node::complete(const Completion& completion) {
    (completion.is_receive() ? received_ : completions_).push_back(completion);
}

void Node::fail(const Failure& failure) {
    is_in_error_ = true;
    failures_.push_back(failure);
}

void Node::flush_if_in_error() {
    if (!is_in_error_) return;
    endpoint_->flush();
    for (Receive receive; receives_.claim(receive);) {
        complete({.id = receive.id, .status = Status::flushed, .operation = Operation::receive});
    }
}

std::ostream& operator<<(std::ostream& out, Status status) {
    static constexpr std::array names{"success",
                                      "local_length_error",
                                      "local_operation_error",
                                      "local_protection_error",
                                      "local_access_error",
                                      "flushed",
                                      "window_error",
                                      "bad_response",
                                      "remote_invalid_request",
                                      "remote_access_error",
                                      "remote_operation_error",
                                      "retry_exceeded",
                                      "rnr_retry_exceeded"};
    return out << names.at(static_cast<std::size_t>(status));
}

std::ostream& operator<<(std::ostream& out, const Completion& completion) {
    return out << '#' << completion.id << ' ' << completion.status << ", " << completion.length
               << " bytes";
}

}  // namespace softhca::transport
