// Main memory that sustains less than a word per cycle. docs/dram.md explains the rule.
//
// Instructions take turns at it, in the order in which they start, and a turn lasts as long as its
// bytes take. An instruction that would end too soon for its turn is held up by the difference.
#pragma once
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "verilated.h"
#include "verilated_syms.h"

constexpr int64_t MILLION = 1000000;

// The parts that use main memory. The engines' bits are those of an instruction's `wait`.
enum User : unsigned { STREAM = 1, STORE = 4, SEQUENCER = 8 };

// AXI does not show where an instruction begins, so throttle.vlt lets us watch the sequencer.
struct Users {
    const uint8_t *engines = nullptr, *sequencer = nullptr;

    bool find(VerilatedContext& context) {
        for (const auto& [name, scope] : *context.scopeNameMap())
            if (scope->varFind("busy") && scope->varFind("has_bus")) {
                engines = static_cast<const uint8_t*>(scope->varFind("busy")->datap());
                sequencer = static_cast<const uint8_t*>(scope->varFind("has_bus")->datap());
            }
        return engines;
    }

    unsigned working() const { return (*engines & (STREAM | STORE)) | (*sequencer ? SEQUENCER : 0); }
};

// What an instruction does if nothing holds it up.
struct Transfer {
    uint64_t read_bytes, written_bytes, end;
};

// Runs `ahead` in a copy of this process, so that the simulation stays where it is.
template <typename Function>
Transfer look_ahead(Function ahead) {
    int ends[2];
    Transfer transfer;
    const pid_t copy = pipe(ends) ? -1 : fork();
    if (copy < 0) std::perror("cannot look ahead"), std::exit(2);
    if (copy == 0) {
        transfer = ahead();
        _exit(write(ends[1], &transfer, sizeof transfer) != sizeof transfer);
    }
    close(ends[1]);
    if (read(ends[0], &transfer, sizeof transfer) != sizeof transfer) std::exit(1);
    close(ends[0]);
    waitpid(copy, nullptr, 0);
    return transfer;
}

struct Throttle {
    // In bytes per million cycles. With 0 there is no limit.
    uint64_t rate = 0;
    uint64_t free_from = 0;
    // The cycles by which the next read's first word is late, and when a write may be finished.
    uint64_t read_delay = 0, last_response = 0;

    void take_turn(const Transfer& transfer, uint64_t now, uint64_t latency) {
        // The accelerator's own cycles: around a read's latency, and from a response to being idle.
        constexpr unsigned READ_CYCLES = 4, RESPONSE_CYCLES = 2;
        const uint64_t bytes = transfer.read_bytes + transfer.written_bytes;
        if (bytes == 0) return;
        free_from = std::max(free_from, now) + (bytes * MILLION + rate - 1) / rate;
        const uint64_t end = free_from + latency + READ_CYCLES;
        if (end <= transfer.end) return;
        if (transfer.read_bytes)
            read_delay = end - transfer.end;
        else
            last_response = end - RESPONSE_CYCLES;
    }
};

// The same rate, spread evenly over the words of both directions. Its cycles depend on addresses
// and tokens, so they cannot be predicted. It is what the tests measure the rule against.
struct Pace {
    int64_t rate = 0, credit = 0;

    void tick() { credit = std::min(credit + rate, rate); }
    bool allows() const { return rate == 0 || credit >= 0; }
    void spend(unsigned bytes) { credit -= rate ? bytes * MILLION : 0; }
};
