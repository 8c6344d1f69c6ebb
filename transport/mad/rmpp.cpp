#include "transport/mad/rmpp.hpp"

namespace softhca::transport::mad::rmpp {
namespace {

/// The payload includes the class's own header.
constexpr std::size_t full_payload = mad_size - Fields::end;
constexpr std::uint8_t no_response_time = 0x1f << 3;

}  // namespace

std::size_t data_offset(Class which) {
    switch (which) {
    case Class::administration: return 56;
    case Class::device:
    case Class::device_administration:
    case Class::boot_information: return 64;
    default: return has_oui(which) ? 40 : 0;
    }
}

Fields Fields::of(Bytes mad) {
    return {mad[24],
            static_cast<Type>(mad[25]),
            static_cast<std::uint8_t>(mad[26] & (active | first | last)),
            static_cast<Reason>(mad[27]),
            layout::load<std::uint32_t>(&mad[28]),
            layout::load<std::uint32_t>(&mad[32])};
}

void Fields::write_to(MutableBytes mad) const {
    mad[24] = version;
    mad[25] = static_cast<std::uint8_t>(type);
    mad[26] = no_response_time | flags;
    mad[27] = static_cast<std::uint8_t>(reason);
    layout::store(&mad[28], segment);
    layout::store(&mad[32], length);
}

bool is_active(Bytes mad) {
    return data_offset(Header::of(mad).management_class) != 0 &&
           (Fields::of(mad).flags & Fields::active) != 0;
}

Reason validate(const Fields& fields) {
    if (fields.version != 1) return Reason::bad_version;
    if (fields.type < Type::data || fields.type > Type::abort) return Reason::bad_type;
    if (fields.type <= Type::ack && fields.reason != Reason::none) return Reason::bad_status;
    const bool is_first = (fields.flags & Fields::first) != 0;
    if (fields.type == Type::data && (fields.segment == 0 || is_first != (fields.segment == 1)))
        return Reason::bad_segment;
    return Reason::none;
}

MadBytes follow_up(Bytes mad, const Fields& fields) {
    MadBytes result{};
    std::copy_n(mad.begin(), data_offset(Header::of(mad).management_class), result.begin());
    fields.write_to(result);
    return result;
}

MadBytes reply_to(const MadBytes& mad, const Fields& fields) {
    MadBytes reply = follow_up(mad, fields);
    Header header = Header::of(mad);
    header.method = static_cast<Method>(static_cast<std::uint8_t>(header.method) ^ response_bit);
    header.write_to(reply);
    return reply;
}

Fields stop_or_abort(Reason reason) {
    return {.type = reason == Reason::no_resources ? Type::stop : Type::abort, .reason = reason};
}

Sender::Sender(Bytes message) : offset_(data_offset(Header::of(message).management_class)) {
    const std::size_t room = mad_size - offset_;
    const std::size_t needed = (message.size() - offset_ + room - 1) / room;
    count_ = static_cast<std::uint32_t>(std::max<std::size_t>(needed, 1));
}

std::optional<MadBytes> Sender::next_segment(Bytes message) {
    if (sent_ >= std::min(count_, window_end_)) return std::nullopt;
    const std::size_t room = mad_size - offset_;
    const Bytes rest = message.subspan(offset_ + sent_ * room);
    const std::size_t padding = offset_ + count_ * room - message.size();

    Fields fields{.segment = ++sent_};
    if (sent_ == count_) {
        fields.flags |= Fields::last;
        fields.length = static_cast<std::uint32_t>(full_payload - padding);
    }
    if (sent_ == 1) {
        fields.flags |= Fields::first;
        fields.length = static_cast<std::uint32_t>(count_ * full_payload - padding);
    }
    MadBytes mad = follow_up(message, fields);
    std::copy_n(rest.begin(), std::min(room, rest.size()), &mad[offset_]);
    return mad;
}

Reason Sender::take_ack(const Fields& ack) {
    if (ack.length < ack.segment) return Reason::window_too_small;
    // An ACK may be beyond the window, if the receiver has the response to an earlier try.
    if (ack.segment > count_) return Reason::segment_too_big;
    acknowledged_ = std::max(acknowledged_, ack.segment);
    sent_ = std::max(sent_, acknowledged_);
    window_end_ = std::max(window_end_, ack.length);
    return Reason::none;
}

std::optional<Fields> Receiver::take_segment(const MadBytes& mad) {
    const std::uint32_t segment = Fields::of(mad).segment;
    if (is_done_ || segment <= received_) return ack();
    if (segment > window_end_) return std::nullopt;
    early_[segment] = mad;

    const std::uint32_t before = received_;
    while (!is_done_ && early_.contains(received_ + 1)) {
        const Reason reason = append(early_.extract(received_ + 1).mapped());
        if (reason != Reason::none) return stop_or_abort(reason);
    }
    if (is_done_) early_.clear();
    // The ACK tells a sender that has filled a gap, or has sent all that it may, where the next gap
    // is.
    const bool is_end = segment == window_end_ || (Fields::of(mad).flags & Fields::last) != 0;
    if (is_end || is_done_ || received_ > before + 1) return ack();
    return std::nullopt;
}

Reason Receiver::append(const MadBytes& mad) {
    const Fields fields = Fields::of(mad);
    std::size_t end = mad_size;
    const std::size_t offset = data_offset(Header::of(mad).management_class);
    if ((fields.flags & Fields::last) != 0) {
        if (fields.length > full_payload || Fields::end + fields.length < offset)
            return Reason::bad_length;
        end = Fields::end + fields.length;
    }
    const std::size_t start = received_ == 0 ? 0 : offset;
    if (message_.size() + end - start > max_message_size) return Reason::no_resources;
    message_.insert(message_.end(), mad.begin() + start, mad.begin() + end);
    ++received_;
    is_done_ = (fields.flags & Fields::last) != 0;
    return Reason::none;
}

Fields Receiver::ack() {
    if (!is_done_) window_end_ = received_ + window;
    return {.type = Type::ack, .segment = received_, .length = window_end_};
}

}  // namespace softhca::transport::mad::rmpp
