#pragma once

#include "transport/design/scheme.hpp"
#include "transport/rc/requester.hpp"
#include "transport/rc/responder.hpp"

namespace softhca::transport {

/// How one QP gets over lost packets. It stands in front of both halves, which left to themselves
/// go back N.
class Recovery {
public:
    using Part = Recovery;

    struct Halves {
        const Attributes& attributes;
        Requester& requester;
        Responder& responder;
    };

    explicit Recovery(const Halves& halves)
        : attributes_(halves.attributes),
          requester_(halves.requester),
          responder_(halves.responder) {}
    virtual ~Recovery() = default;

    virtual void receive_request(const Packet& request, Bytes payload) {
        responder_.receive(request, payload);
    }
    virtual void receive_response(const Packet& response, Bytes payload) {
        requester_.receive(response, payload);
    }
    /// How many requests it keeps from the responder until those before them have come.
    virtual std::size_t early_packets() const { return 0; }
    /// The requester has just gone back, since nothing came in time.
    virtual void on_timeout() {}

    /// Frames of its own, which go after the responder's and before the requester's.
    virtual bool wants_to_transmit() const { return false; }
    /// Returns false if the sink ran out of room.
    virtual bool transmit(FrameSink& /*sink*/) { return true; }

protected:
    const Attributes& attributes_;
    Requester& requester_;
    Responder& responder_;
};

using RecoveryScheme = Scheme<Recovery, Recovery::Halves>;

/// Each file in recovery/ defines one, under the file's name.
std::span<const RecoveryScheme> recovery_schemes();

namespace recovery {
extern const RecoveryScheme SOFTHCA_RECOVERY_SCHEMES;
}

}  // namespace softhca::transport
