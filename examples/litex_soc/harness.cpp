// Clocks the simulated system, and copies its UART to standard output.
//
//     simulator MOST_CYCLES
//
// It stops when the firmware sends an end of transmission. Its last line gives the latency of reads.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "Vsoc.h"
#include "verilated.h"

namespace {

constexpr int END_OF_TRANSMISSION = 4;
constexpr int HUNG = 2;

// The cycles from the accelerator's read request to its first word, when no other read is ahead.
class LatencyMeter {
  public:
    void observe(uint64_t cycle, unsigned words_requested, bool word_arrives) {
        if (word_arrives && waiting_) {
            const uint64_t latency = cycle - requested_at_;
            least_ = std::min(least_, latency);
            total_ += latency;
            reads_++;
            waiting_ = false;
        }
        if (words_requested && words_due_ == 0) {
            requested_at_ = cycle;
            waiting_ = true;
        }
        words_due_ += words_requested;
        words_due_ -= word_arrives;
    }

    void print() const {
        std::printf("%" PRIu64 " %.1f\n", reads_ ? least_ : 0, reads_ ? 1.0 * total_ / reads_ : 0.0);
    }

  private:
    uint64_t words_due_ = 0, requested_at_ = 0, reads_ = 0, total_ = 0, least_ = UINT64_MAX;
    bool waiting_ = false;
};

}  // namespace

int main(int count, char **arguments) {
    if (count != 2) return EXIT_FAILURE;
    const uint64_t most_cycles = std::strtoull(arguments[1], nullptr, 10);
    std::setvbuf(stdout, nullptr, _IOLBF, 0);

    // Whatever has no initial value starts at random: the accelerator, and the DRAM's contents.
    VerilatedContext context;
    context.randReset(2);
    context.randSeed(1);
    const auto soc = std::make_unique<Vsoc>(&context);
    soc->serial_source_ready = 1;
    soc->serial_sink_valid = 0;

    LatencyMeter latency;
    for (uint64_t cycle = 0; cycle < most_cycles; cycle++) {
        soc->sys_clk = 0;
        soc->eval();
        soc->sys_clk = 1;
        soc->eval();
        latency.observe(cycle, soc->reads_words_requested, soc->reads_word_arrives);
        if (!soc->serial_source_valid) continue;
        if (soc->serial_source_data == END_OF_TRANSMISSION) {
            latency.print();
            return EXIT_SUCCESS;
        }
        std::putchar(soc->serial_source_data);
    }
    return HUNG;
}
