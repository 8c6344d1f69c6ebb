#include "fabric/config/fault.hpp"
#include "tests/support/fabric_fixture.hpp"
#include "transport/wire/opcode.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;
using fabric::Fault;
using fabric::parse_faults;
using SpecTable = std::initializer_list<std::pair<const char*, const char*>>;

Fault fault_of(std::string_view spec) {
    return parse_faults(spec).at(0);
}

std::string refusal_of_spec(const std::string& spec) {
    return refusal_of([&] { parse_faults(spec); });
}

TEST(FaultSpec, AllSpellingsOfAFaultHaveOneTextWhichMeansTheSame) {
    for (const auto& [typed, text] : SpecTable{
             {"drop=1%", "drop=1%"},
             {" DROP = 1 % ", "drop=1%"},
             {"drop=0.01", "drop=1%"},
             {"drop,chance=1e-2", "drop=1%"},
             {"drop=0.07", "drop=7%"},
             {"drop=1e-9", "drop=1e-07%"},
             {"drop=0", "drop=0%"},
             {"drop=100%", "drop"},
             {"drop=1.0,dir=tx,after=0", "drop"},
             {"delay=50us", "delay=50us"},
             {"delay=50\u00b5s", "delay=50us"},
             {"delay=50 \u03bcs", "delay=50us"},
             {"Delay=2 MS", "delay=2ms"},
             {"delay=1.5s", "delay=1500ms"},
             {"delay=60s,chance=.5", "delay=1min,chance=50%"},
             {"delay=1ms, Jitter = 200 us", "delay=1ms,jitter=200us"},
             {"delay=1ms,jitter=0", "delay=1ms"},
             {"rate=1Gb/s", "rate=1Gb/s"},
             {"RATE = 1000 mbit/s", "rate=1Gb/s"},
             {"rate=125MB/s", "rate=1Gb/s"},
             {"rate=4.1Gbps", "rate=4100Mb/s"},
             {"rate=1500bit", "rate=1500b/s"},
             {"rate=1Gb/s,ecn=4k,queue=1024k", "rate=1Gb/s,queue=1MiB,ecn=4KiB"},
             {"rate=1Gb/s,ecn=4k .. 8k @ 0.01", "rate=1Gb/s,ecn=4KiB..8KiB@1%"},
             {"rate=1Gb/s,ecn=4k..8k", "rate=1Gb/s,ecn=4KiB..8KiB@100%"},
             {"reorder=5%,by=1000us", "reorder=5%"},
             {"reorder,by=3ms", "reorder,by=3ms"},
             {"corrupt,nth=3,dir=RX,qp=274", "corrupt,qp=0x112,dir=in,nth=3"},
             {"duplicate,opcode=NAK | write_first+Send", "duplicate,opcode=send+nak+write-first"},
             {"drop,opcode=fetch-add+compare-swap", "drop,opcode=atomic"},
             {"drop,address=198.51.100.7/24", "drop,peer=198.51.100.0/24"},
             {"drop,dir=both,type=UD,adapter=mlx5_0", "drop,adapter=mlx5_0,type=ud,dir=both"},
             {"rnr,dir=in,count=2", "rnr,count=2"},
             {"partition,peer=2001:DB8:0::1/128", "partition=2001:db8::1"},
             {"QP_ERROR,qp_index=2", "qp-error,qp-index=2"},
             {"cq-overrun,chance=100%", "cq-overrun,chance=100%"},
             {"port_down,for=2s,after=1 s", "port-down,after=1s,for=2s"},
             {"remove,opcode=read,nth=1", "remove,opcode=read,nth=1"},
             {"address-change=127.0.0.9,adapter=::1", "address-change=127.0.0.9,adapter=::1"},
             {"fail=reg_mr,errno=enomem", "fail=ibv_reg_mr"},
             {"fail=IBV-POST-SEND,errno=22,type=rc", "fail=ibv_post_send,errno=EINVAL,type=rc"},
             {"fail=RDMA-connect,process=my server:2", "fail=rdma_connect,process=my_server:2"},
             {"fail=rdma_create_qp,site=1F", "fail=ibv_create_qp,site=0000001f"},
             {"fail=ibv_wr_complete", "fail=ibv_post_send"},
             {"fail=start_poll", "fail=ibv_poll_cq"},
             {"fail=ibv_next_poll", "fail=ibv_poll_cq"},
             {"fail=ibv_create_qp_ex", "fail=ibv_create_qp"},
             {"fail=rdma_create_srq_EX", "fail=ibv_create_srq"},
             {"fail=rdma_join_multicast_ex", "fail=rdma_join_multicast"},
             {"fail=rdma_create_ep", "fail=rdma_create_id"},
             {"fail=rdma_reg_msgs", "fail=ibv_reg_mr"},
             {"fail=rdma_post_writev", "fail=ibv_post_send"},
             {"fatal,call=rdma_get_request", "fatal,call=rdma_get_cm_event"},
             {"request_timeout,call=poll_cq", "request-timeout,call=ibv_poll_cq"},
             {"drop,message=SIDR_REQ", "drop,message=sidr-req"},
             {"MAX-QP=0x10", "max_qp=16"},
             {"max_mr_size=1024k", "max_mr_size=1MiB"},
             {"max_mr_size=1 kB", "max_mr_size=1000"},
         }) {
        EXPECT_EQ(fault_of(typed).text, text);
        EXPECT_EQ(fault_of(text).text, text);
        EXPECT_EQ(fault_of(text).trigger.chance, fault_of(typed).trigger.chance) << typed;
    }
}

TEST(FaultSpec, ValuesReachTheirFields) {
    const auto faults = parse_faults(
        "reorder=2%,peer=198.51.100.0/24,opcode=ack,every=3,count=4,after=1ms,for=2s;;"
        "rnr; fail=create_qp; max_mr_size=1.5MiB;");
    ASSERT_EQ(faults.size(), 4);
    const auto& [selector, trigger] = std::tie(faults[0].selector, faults[0].trigger);
    EXPECT_EQ(faults[0].time, 1ms);
    EXPECT_EQ(selector.peer->prefix_length, 120);
    EXPECT_EQ(selector.opcodes, 1U << static_cast<unsigned>(transport::Opcode::acknowledge));
    EXPECT_TRUE(selector.direction == fabric::Direction::out);
    EXPECT_TRUE(trigger.chance == 0.02 && trigger.every == 3 && trigger.count == 4);
    EXPECT_TRUE(trigger.after == 1ms && trigger.length == 2s);
    EXPECT_TRUE(faults[1].selector.direction == fabric::Direction::in);
    EXPECT_TRUE(faults[2].selector.call == "ibv_create_qp" && faults[2].error == ENOMEM);
    EXPECT_TRUE(faults[3].limit == fabric::Limit::max_mr_size && faults[3].value == 3 << 19);
}

TEST(FaultSpec, ARefusalPointsAtTheWord) {
    EXPECT_EQ(refusal_of_spec("drop; delay=5\u00b5s,type=tcp,nth=2"),
              "bad fault spec: type cannot be 'tcp': choose rc, uc, ud, xrc or cm\n"
              "    delay=5\u00b5s,type=tcp,nth=2\n"
              "                   ^^^");
}

TEST(FaultSpec, WhatIsWrongOrAmbiguousIsRefusedWithTheCure) {
    for (const auto& [spec, cure] : SpecTable{
             {"dorp", "choose drop, duplicate,"},
             {"drop=1", "100% for all, or 1%"},
             {"drop=5", "write 5%"},
             {"drop=0,01", "with a point"},
             {"drop=101%", "from 0% to 100%"},
             {"drop=-1%", "from 0% to 100%"},
             {"drop=nan", "from 0% to 100%"},
             {"drop=", "needs a value"},
             {"drop,", "is no key"},
             {"drop,delay=1ms", "a semicolon begins another fault"},
             {"drop=1%,chance=2%", "given twice"},
             {"drop,nth=0", "from 1 up"},
             {"drop,nth=1,every=2", "not both"},
             {"drop,qp=0x1000000", "to 16777215"},
             {"drop,opcode=send+", "choose send, write,"},
             {"drop,adapter=127.0.0.300", "name or address"},
             {"drop,by=1ms", "takes no by"},
             {"drop,for=0s", "above 0"},
             {"delay", "needs a value"},
             {"delay=50", "50us, 50ms or 50s"},
             {"delay=61min", "at most an hour"},
             {"delay=1ms,jitter=2ms", "no more than the delay"},
             {"drop,jitter=1ms", "takes no jitter"},
             {"delay=1ms,queue=1MiB", "takes no queue"},
             {"rate", "needs a value"},
             {"rate=1000", "such as 1Gb/s"},
             {"rate=1G", "such as 1Gb/s"},
             {"rate=0b/s", "from 1kb/s to 10Tb/s"},
             {"rate=-1Gb/s", "from 1kb/s to 10Tb/s"},
             {"rate=1GBps", "Gbit/s for bits"},
             {"rate=1Gb/s,ecn=9k..1k", "smaller size first"},
             {"rate=1Gb/s,ecn=9k@1%", "needs two sizes"},
             {"rate=1Gb/s,ecn=1k..9k@5", "write 5%"},
             {"rnr,dir=out", "leave dir out"},
             {"partition=127.0.0.2/33", "from 0 to 32"},
             {"port-down=1s", "takes no value"},
             {"port-down,qp=5", "only if nth, every or chance"},
             {"qp-error,peer=127.0.0.2", "only if nth, every or chance"},
             {"address-change=224.0.0.1", "a single host"},
             {"fail=malloc", "ibv_reg_mr"},
             {"fail=_ex", "ibv_reg_mr"},
             {"fail=ibv_get_async_event", "only reads a descriptor"},
             {"fail=destroy_comp_channel", "only closes a descriptor"},
             {"fatal,call=ibv_get_device_list", "never reaches the device"},
             {"fail=ibv_wr_send", "name ibv_wr_complete"},
             {"fail=reg_mr,errno=0", "such as ENOMEM"},
             {"fail=reg_mr,qp=5", "takes no qp"},
             {"fail=post_send,opcode=send", "takes no opcode"},
             {"max_qp=1000000", "to 131072"},
             {"max_qp=4,nth=2", "choose process, adapter, after or for"},
             {"drop,process=./server", "without its folder"},
             {"drop,process=server:0", "from 1"},
             {"drop,message=syn", "choose req, mra,"},
             {"drop,call=reg_mr", "takes no call"},
             {"fatal,call=post_send", "let a frame trigger"},
             {"fatal,site=12ab,nth=1", "site needs a call"},
             {"fail=reg_mr,site=main", "hexadecimal"},
             {"record,nth=1", "takes no nth"},
             {"max_mr_size=1e30", "such as 1MiB"},
         }) {
        EXPECT_THAT(refusal_of_spec(spec), HasSubstr(cure)) << spec;
    }
}

TEST(FaultSpec, ThereIsAnEndToHowMany) {
    std::string specs;
    for (int i = 0; i < 64; ++i) specs += "drop;";
    EXPECT_EQ(parse_faults(specs).size(), 64);
    EXPECT_THAT(refusal_of_spec(specs + "drop"), HasSubstr("at most 64"));
    EXPECT_THAT(refusal_of_spec(std::string(4097, ' ')), HasSubstr("within 4096"));
}

}  // namespace
}  // namespace softhca::tests
