#pragma once

#include "transport/design/scheme.hpp"
#include "transport/rc/requester.hpp"
#include "transport/rc/responder.hpp"

namespace softhca::transport {

/// A loss recovery scheme for one QP. It sees each packet before the requester or the responder
/// does. This base class only passes packets on, which gives go-back-N.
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
    /// How many out-of-order requests the scheme is holding back from the responder.
    virtual std::size_t early_packets() const { return 0; }
    /// Called after a time-out has made the requester go back to its first unacknowledged PSN.
    virtual void on_timeout() {}

    /// Whether the scheme has frames of its own. They are sent after the responder's frames and
    /// before the requester's.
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
