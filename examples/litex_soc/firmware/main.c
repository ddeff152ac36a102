/* Runs the self-test and then each request, on whatever model lies in the DRAM.

   protocol.py gives the three offsets, writes the requests, and reads what this prints. */
#include <generated/mem.h>

#include "platform.h"

#define OUTPUT ((uint32_t *)(MAIN_RAM_BASE + OUTPUT_OFFSET))
#define REQUESTS ((const uint32_t *)(MAIN_RAM_BASE + REQUESTS_OFFSET))
#define IMAGE (MAIN_RAM_BASE + IMAGE_OFFSET)
#define END_OF_TRANSMISSION "\x04"

struct request {
    uint32_t most, length, tokens[];
};

static enum hwsim_result answer(const struct request *request, uint32_t *count) {
    const uint32_t *tokens = request->tokens;
    switch (device.image->task) {
    case HWSIM_TRANSLATION:
        return hwsim_translate(&device, tokens, request->length, OUTPUT, request->most, count);
    case HWSIM_LANGUAGE_MODEL:
        return hwsim_continue_prompt(&device, tokens, request->length, OUTPUT, request->most, count);
    default:
        *count = 1;
        return hwsim_classify(&device, tokens, request->length, OUTPUT);
    }
}

static enum hwsim_result serve(const struct request *request) {
    const uint64_t cycles_before = device.cycles, started = uptime_cycles();
    const uint32_t interrupts_before = interrupts;
    uint32_t count;
    const enum hwsim_result result = answer(request, &count);
    const uint64_t system_cycles = uptime_cycles() - started;
    if (result != HWSIM_OK) return result;

    print("tokens:");
    for (uint32_t n = 0; n < count; n++) {
        print(" ");
        print_number(OUTPUT[n]);
    }
    print("; accelerator cycles: ");
    print_number(device.cycles - cycles_before);
    print("; system cycles: ");
    print_number(system_cycles);
    print("; interrupts: ");
    print_number(interrupts - interrupts_before);
    print("\n");
    return HWSIM_OK;
}

static enum hwsim_result run(void) {
    enable_interrupt();
    enum hwsim_result result =
        hwsim_open(&device, &platform, (void *)IMAGE, MAIN_RAM_SIZE - IMAGE_OFFSET, IMAGE);
    if (result == HWSIM_OK) result = hwsim_self_test(&device);
    if (result == HWSIM_OK) print("self-test passed\n");

    /* The requests lie back to back, and one of no tokens ends them. */
    const struct request *request = (const struct request *)REQUESTS;
    while (result == HWSIM_OK && request->length) {
        result = serve(request);
        request = (const struct request *)(request->tokens + request->length);
    }
    return result;
}

int main(void) {
    const enum hwsim_result result = run();
    print(result == HWSIM_OK ? "finished: " : "failed: ");
    print(hwsim_result_text(result));
    print("\n" END_OF_TRANSMISSION);
    return 0;
}
