// The accelerator, with a memory of fixed latency.    Usage: harness MEMORY_FILE LATENCY
//
// The host shares that file, and sends one command a line. Each is answered with one number.
//   w OFFSET VALUE    writes a register
//   r OFFSET 0        reads a register
//   t LIMIT 0         runs until the interrupt, or for LIMIT cycles, and gives the cycles
//   s PERCENT SEED    from now on, stalls each channel of the memory this often, at random
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>

#include "Vaccelerator.h"

namespace {

constexpr uint8_t OKAY = 0, DECODE_ERROR = 3;

struct Burst {
    uint64_t due, address;
    unsigned words;
};

constexpr unsigned WORD_BYTES = sizeof(Vaccelerator::m_axi_rdata);

struct Beat {
    uint8_t data[WORD_BYTES], strobes[sizeof(Vaccelerator::m_axi_wstrb)];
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
    uint8_t write_code = OKAY;
    unsigned stall_percent = 0;
    std::mt19937 random{};
    bool stalled[5] = {};

    // A stall lasts for some cycles, so that queues fill up.
    void choose_stalls() {
        for (bool& channel : stalled)
            if (random() % 8 == 0) channel = random() % 100 < stall_percent;
        top->m_axi_arready = !stalled[0];
        top->m_axi_awready = !stalled[1];
        top->m_axi_wready = !stalled[2];
    }

    void take_requests() {
        if (top->m_axi_arvalid && top->m_axi_arready)
            reads.push_back({cycle + latency, top->m_axi_araddr, top->m_axi_arlen + 1u});
        if (top->m_axi_awvalid && top->m_axi_awready)
            writes.push_back({0, top->m_axi_awaddr, top->m_axi_awlen + 1u});
        if (top->m_axi_wvalid && top->m_axi_wready) {
            Beat& beat = beats.emplace_back();
            std::memcpy(beat.data, &top->m_axi_wdata, sizeof beat.data);
            std::memcpy(beat.strobes, &top->m_axi_wstrb, sizeof beat.strobes);
        }
        for (; !writes.empty() && !beats.empty(); beats.pop_front()) write_beat();
    }

    void write_beat() {
        Burst& burst = writes.front();
        const Beat& beat = beats.front();
        if (burst.address + WORD_BYTES > size) write_code = DECODE_ERROR;
        for (unsigned n = 0; write_code == OKAY && n < WORD_BYTES; ++n)
            if (beat.strobes[n / 8] >> n % 8 & 1) memory[burst.address + n] = beat.data[n];
        burst.address += WORD_BYTES;
        if (--burst.words > 0) return;
        responses.push_back({cycle + latency, write_code});
        write_code = OKAY;
        writes.pop_front();
    }

    // The accelerator always takes answers.
    void give_answers() {
        top->m_axi_rvalid = !stalled[3] && !reads.empty() && reads.front().due <= cycle;
        if (top->m_axi_rvalid) {
            Burst& burst = reads.front();
            const bool mapped = burst.address + WORD_BYTES <= size;
            void* data = &top->m_axi_rdata;
            if (mapped) std::memcpy(data, memory + burst.address, WORD_BYTES);
            top->m_axi_rresp = mapped ? OKAY : DECODE_ERROR;
            top->m_axi_rlast = burst.words == 1;
            burst.address += WORD_BYTES;
            if (--burst.words == 0) reads.pop_front();
        }
        top->m_axi_bvalid = !stalled[4] && !responses.empty() && responses.front().due <= cycle;
        if (top->m_axi_bvalid) {
            top->m_axi_bresp = responses.front().code;
            responses.pop_front();
        }
    }

    // No output depends combinationally on an input, so outputs can be read before the inputs move.
    void tick() {
        if (stall_percent) choose_stalls();
        take_requests();
        give_answers();
        clock();
    }

    unsigned stall(unsigned percent, unsigned seed) {
        stall_percent = percent;
        random.seed(seed);
        std::fill(std::begin(stalled), std::end(stalled), false);
        top->m_axi_arready = top->m_axi_awready = top->m_axi_wready = 1;
        return percent;
    }

    void clock() {
        top->clk = 0;
        top->eval();
        top->clk = 1;
        top->eval();
        ++cycle;
    }

    void reset() {
        top->s_axil_awvalid = top->s_axil_wvalid = top->s_axil_arvalid = 0;
        top->s_axil_bready = top->s_axil_rready = 1;
        stall(0, 0);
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
    }

    unsigned write(unsigned offset, unsigned value) {
        top->s_axil_awaddr = offset, top->s_axil_wdata = value, top->s_axil_wstrb = 0xf;
        top->s_axil_awvalid = top->s_axil_wvalid = 1;
        while (!top->s_axil_bvalid) tick();
        top->s_axil_awvalid = top->s_axil_wvalid = 0;
        tick();
        return value;
    }

    unsigned read(unsigned offset) {
        top->s_axil_araddr = offset, top->s_axil_arvalid = 1;
        while (!top->s_axil_rvalid) tick();
        const unsigned value = top->s_axil_rdata;
        top->s_axil_arvalid = 0;
        tick();
        return value;
    }

    unsigned wait(unsigned limit) {
        unsigned cycles = 0;
        for (; cycles < limit && !top->irq; ++cycles) tick();
        return cycles;
    }
};

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    const int file = open(argv[1], O_RDWR);
    const uint64_t size = lseek(file, 0, SEEK_END);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return std::perror(argv[1]), 2;

    // Registers and memories start with random bits, so nothing can lean on a simulator's zeros.
    VerilatedContext context;
    context.randReset(2);
    context.randSeed(1);
    Vaccelerator top{&context};
    Harness h{&top, static_cast<uint8_t*>(memory), size, std::strtoull(argv[2], nullptr, 10)};
    h.reset();

    char command;
    unsigned first, second;
    while (std::scanf(" %c %u %u", &command, &first, &second) == 3) {
        const unsigned answer = command == 'w'   ? h.write(first, second)
                                : command == 'r' ? h.read(first)
                                : command == 's' ? h.stall(first, second)
                                                 : h.wait(first);
        std::printf("%u\n", answer);
        std::fflush(stdout);
    }
}
