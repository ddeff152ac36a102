// The accelerator, with a memory of fixed latency.    Usage: harness MEMORY_FILE LATENCY SEED
//
// The host shares that file, and sends one command a line. Each is answered with one number.
//   w OFFSET VALUE    writes a register
//   r OFFSET 0        reads a register
//   t LIMIT 0         runs until the interrupt, or for LIMIT cycles, and gives the cycles
//   s PERCENT SEED    from now on, stalls each channel of both buses this often, at random
//   d RATE 0          from now on, throttles the memory to so many bytes per million cycles
//   u ADDRESS BYTES   from now on, writes to these bytes of the file take none of that rate
//   p RATE 0          from now on, paces the memory's words at such a rate instead
//   b ADDRESS 0       from now on, the file begins at this bus address
//   x CYCLES 0        resets the accelerator and the memory, after so many cycles
// If the accelerator breaks a rule of AXI, the answer is that rule, and the harness ends.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <utility>

#include "Vaccelerator.h"
#include "throttle.h"

namespace {

constexpr uint8_t OKAY = 0, DECODE_ERROR = 3, INCREMENTING = 1, NORMAL_MEMORY = 3;
constexpr unsigned PAGE_BYTES = 4096, REGISTER_CYCLES = 1000;

void require(bool holds, const char* rule) {
    if (!holds) std::puts(rule), std::exit(1);
}

// What a channel has offered, and nobody has taken yet.
template <typename Payload>
struct Offer {
    std::optional<Payload> waiting;

    bool moves(bool valid, bool ready, const Payload& payload) {
        require(!waiting || (valid && !std::memcmp(&*waiting, &payload, sizeof payload)),
                "an offer must hold still until it is taken");
        waiting = valid && !ready ? std::optional(payload) : std::nullopt;
        return valid && ready;
    }
};

struct Request {
    uint32_t address, length, size, burst, cache;
};

struct Burst {
    uint64_t due, address;
    unsigned words;
};

constexpr unsigned WORD_BYTES = sizeof(Vaccelerator::m_axi_rdata);

struct Beat {
    uint8_t data[WORD_BYTES], strobes[sizeof(Vaccelerator::m_axi_wstrb)], last;
};

struct Response {
    uint64_t due;
    uint8_t code;
};

struct Harness {
    Vaccelerator* top;
    uint8_t* memory;
    uint64_t size, latency, cycle = 0;
    std::deque<Burst> reads{}, writes{};
    std::deque<Beat> beats{};
    std::deque<Response> responses{};
    Offer<Request> read_offer{}, write_offer{};
    Offer<Beat> beat_offer{};
    uint32_t base = 0;
    uint8_t write_code = OKAY;
    unsigned stall_percent = 0;
    std::mt19937 random{};
    bool stalled[5] = {};
    Throttle throttle{};
    Pace pace{};
    Users users{};
    unsigned were_working = 0;
    uint64_t unmetered_address = 0, unmetered_bytes = 0;
    // Only in the copy that looks ahead, which counts bytes and must leave the file alone.
    std::optional<Transfer> ahead{};

    // A stall lasts for some cycles, so that queues fill up.
    void choose_stalls() {
        for (bool& channel : stalled)
            if (random() % 8 == 0) channel = random() % 100 < stall_percent;
    }

    void open_channels() {
        top->m_axi_arready = !stalled[0];
        top->m_axi_awready = !stalled[1];
        top->m_axi_wready = !stalled[2] && pace.allows();
    }

    // Gives an instruction that starts in this cycle its turn.
    void watch_users() {
        const unsigned started = users.working() & ~were_working;
        were_working = users.working();
        if (!started) return;
        const Transfer transfer = look_ahead([&] {
            for (ahead = Transfer{}; (users.working() & started) == started;) tick();
            return Transfer{started == STORE ? 0 : ahead->read_bytes,
                            started & STORE ? ahead->written_bytes : 0, cycle};
        });
        throttle.take_turn(transfer, cycle, latency);
    }

    Burst burst_of(const Request& r) {
        require(1u << r.size == WORD_BYTES && r.address % WORD_BYTES == 0 &&
                    r.burst == INCREMENTING && r.cache == NORMAL_MEMORY,
                "a burst must be whole, successive words of normal memory");
        require(r.address % PAGE_BYTES + r.length * WORD_BYTES < PAGE_BYTES,
                "a burst must not cross 4 KiB");
        return {cycle + latency, uint32_t(r.address - base), r.length + 1};
    }

    void take_requests() {
        const Vaccelerator& t = *top;
        const Request read{t.m_axi_araddr, t.m_axi_arlen, t.m_axi_arsize, t.m_axi_arburst,
                           t.m_axi_arcache};
        const Request write{t.m_axi_awaddr, t.m_axi_awlen, t.m_axi_awsize, t.m_axi_awburst,
                            t.m_axi_awcache};
        Beat beat{{}, {}, t.m_axi_wlast};
        std::memcpy(beat.data, &t.m_axi_wdata, sizeof beat.data);
        std::memcpy(beat.strobes, &t.m_axi_wstrb, sizeof beat.strobes);
        if (read_offer.moves(t.m_axi_arvalid, t.m_axi_arready, read)) {
            reads.push_back(burst_of(read));
            reads.back().due += std::exchange(throttle.read_delay, 0);
        }
        if (write_offer.moves(t.m_axi_awvalid, t.m_axi_awready, write))
            writes.push_back(burst_of(write));
        if (beat_offer.moves(t.m_axi_wvalid, t.m_axi_wready, beat)) beats.push_back(beat);
        for (; !writes.empty() && !beats.empty(); beats.pop_front()) write_beat();
    }

    void write_byte(uint64_t address, uint8_t value) {
        pace.spend(1);
        if (!ahead)
            memory[address] = value;
        else if (address - unmetered_address >= unmetered_bytes)
            ++ahead->written_bytes;
    }

    void write_beat() {
        Burst& burst = writes.front();
        const Beat& beat = beats.front();
        require(beat.last == (burst.words == 1), "wlast must mark a burst's last word");
        if (burst.address + WORD_BYTES > size) write_code = DECODE_ERROR;
        for (unsigned n = 0; write_code == OKAY && n < WORD_BYTES; ++n)
            if (beat.strobes[n / 8] >> n % 8 & 1) write_byte(burst.address + n, beat.data[n]);
        burst.address += WORD_BYTES;
        if (--burst.words > 0) return;
        responses.push_back({cycle + latency, write_code});
        write_code = OKAY;
        writes.pop_front();
    }

    // Between answers, the response codes are noise.
    void give_answers() {
        require(top->m_axi_rready && top->m_axi_bready, "answers must always be taken");
        top->m_axi_rresp = top->m_axi_bresp = cycle % 4;
        top->m_axi_rvalid =
            !stalled[3] && pace.allows() && !reads.empty() && reads.front().due <= cycle;
        if (top->m_axi_rvalid) {
            pace.spend(WORD_BYTES);
            if (ahead) ahead->read_bytes += WORD_BYTES;
            Burst& burst = reads.front();
            const bool mapped = burst.address + WORD_BYTES <= size;
            void* data = &top->m_axi_rdata;
            if (mapped) std::memcpy(data, memory + burst.address, WORD_BYTES);
            top->m_axi_rresp = mapped ? OKAY : DECODE_ERROR;
            top->m_axi_rlast = burst.words == 1;
            burst.address += WORD_BYTES;
            if (--burst.words == 0) reads.pop_front();
        }
        const unsigned kept_back = cycle < throttle.last_response ? 1 : 0;
        top->m_axi_bvalid =
            !stalled[4] && responses.size() > kept_back && responses.front().due <= cycle;
        if (top->m_axi_bvalid) {
            top->m_axi_bresp = responses.front().code;
            responses.pop_front();
        }
    }

    // No output depends combinationally on an input, so outputs can be read before the inputs move.
    void tick() {
        if (throttle.rate && !ahead) watch_users();
        if (stall_percent) choose_stalls();
        pace.tick();
        open_channels();
        take_requests();
        give_answers();
        clock();
    }

    unsigned stall(unsigned percent, unsigned seed) {
        stall_percent = percent;
        random.seed(seed);
        std::fill(std::begin(stalled), std::end(stalled), false);
        return percent;
    }

    unsigned throttle_to(unsigned rate) {
        require(users.find(*top->contextp()), "the sequencer must have `busy` and `has_bus`");
        return throttle.rate = rate;
    }

    unsigned leave_unmetered(unsigned address, unsigned bytes) {
        unmetered_address = address;
        return unmetered_bytes = bytes;
    }

    void clock() {
        top->clk = 0;
        top->eval();
        top->clk = 1;
        top->eval();
        ++cycle;
    }

    unsigned reset(unsigned cycles) {
        for (unsigned n = 0; n < cycles; ++n) tick();
        reads = writes = {}, beats = {}, responses = {}, write_code = OKAY;
        read_offer = write_offer = {}, beat_offer = {}, throttle = {throttle.rate};
        top->s_axil_awvalid = top->s_axil_wvalid = top->s_axil_arvalid = 0;
        top->m_axi_rid = top->m_axi_bid = 0;
        top->m_axi_rvalid = top->m_axi_bvalid = 0;
        for (const bool active : {true, false}) {
#ifdef ACTIVE_LOW_RESET
            top->rst_n = !active;
#else
            top->rst = active;
#endif
            clock();
        }
        return cycles;
    }

    bool host_moves() { return random() % 100 >= stall_percent; }

    // The address and the data come in either order. Until they do, their wires carry noise.
    unsigned write(unsigned offset, unsigned value) {
        bool address_sent = false, data_sent = false;
        Offer<uint8_t> answer;
        for (unsigned n = 0;; ++n) {
            require(n < REGISTER_CYCLES, "a register's write must be answered");
            top->s_axil_awvalid = !address_sent && (top->s_axil_awvalid || host_moves());
            top->s_axil_wvalid = !data_sent && (top->s_axil_wvalid || host_moves());
            top->s_axil_awaddr = top->s_axil_awvalid ? offset : random() % 64;
            top->s_axil_wdata = top->s_axil_wvalid ? value : random();
            top->s_axil_wstrb = 0xf, top->s_axil_bready = host_moves();
            require(!top->s_axil_bvalid || (address_sent && data_sent && !top->s_axil_bresp),
                    "OKAY must follow a register's write");
            address_sent |= top->s_axil_awvalid && top->s_axil_awready;
            data_sent |= top->s_axil_wvalid && top->s_axil_wready;
            const bool done = answer.moves(top->s_axil_bvalid, top->s_axil_bready, OKAY);
            tick();
            if (done) return value;
        }
    }

    unsigned read(unsigned offset) {
        bool sent = false;
        Offer<uint32_t> answer;
        for (unsigned n = 0;; ++n) {
            require(n < REGISTER_CYCLES, "a register's read must be answered");
            top->s_axil_arvalid = !sent, top->s_axil_araddr = sent ? random() % 64 : offset;
            top->s_axil_rready = host_moves();
            require(!top->s_axil_rvalid || (sent && !top->s_axil_rresp),
                    "OKAY must follow a register's read");
            sent |= top->s_axil_arready;
            const uint32_t value = top->s_axil_rdata;
            const bool done = answer.moves(top->s_axil_rvalid, top->s_axil_rready, value);
            tick();
            if (done) return value;
        }
    }

    unsigned wait(unsigned limit) {
        unsigned cycles = 0;
        for (; cycles < limit && !top->irq; ++cycles) tick();
        return cycles;
    }
};

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) return 2;
    const int file = open(argv[1], O_RDWR);
    const uint64_t size = lseek(file, 0, SEEK_END);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return std::perror(argv[1]), 2;

    // Registers and memories start with random bits, so nothing can lean on a simulator's zeros.
    VerilatedContext context;
    context.randReset(2);
    context.randSeed(std::atoi(argv[3]));
    Vaccelerator top{&context};
    Harness h{&top, static_cast<uint8_t*>(memory), size, std::strtoull(argv[2], nullptr, 10)};
    h.stall(0, 0);
    h.reset(0);

    char command;
    unsigned first, second;
    while (std::scanf(" %c %u %u", &command, &first, &second) == 3) {
        const unsigned answer = command == 'w'   ? h.write(first, second)
                                : command == 'r' ? h.read(first)
                                : command == 's' ? h.stall(first, second)
                                : command == 'd' ? h.throttle_to(first)
                                : command == 'u' ? h.leave_unmetered(first, second)
                                : command == 'p' ? h.pace.rate = first
                                : command == 'b' ? h.base = first
                                : command == 'x' ? h.reset(first)
                                                 : h.wait(first);
        std::printf("%u\n", answer);
        std::fflush(stdout);
    }
}
