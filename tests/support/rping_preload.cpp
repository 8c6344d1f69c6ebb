// Before rdma-core 59, rping destroys its event channel without stopping the thread that reads it.
// That thread now and then finds the channel closed, and fails a run that has succeeded. Preloaded
// into rping, this library leaves the channel open until the process exits.

struct rdma_event_channel;

extern "C" [[gnu::visibility("default")]] void rdma_destroy_event_channel(
    rdma_event_channel* /*channel*/) {}
