#include "hwsim_accelerator.h"

void write_register(uint32_t offset, uint32_t value);
uint32_t read_register(uint32_t offset);
void wait_for_interrupt(void);

static int run(uint32_t program, uint32_t first, uint32_t second) {
    write_register(HWSIM_REG_PROGRAM, program);
    write_register(HWSIM_REG_ARGUMENT_1, first);
    write_register(HWSIM_REG_ARGUMENT_2, second);
    write_register(HWSIM_REG_CONTROL, HWSIM_CONTROL_START);
    wait_for_interrupt();
    return read_register(HWSIM_REG_STATUS) == HWSIM_STATUS_DONE;
}

int boot(uint32_t bus_address_of_memory) {
    write_register(HWSIM_REG_BASE, bus_address_of_memory);
    return read_register(HWSIM_REG_CONFIGURATION_LOW) == HWSIM_CONFIGURATION_LOW &&
           run(HWSIM_PROGRAM_BOOT, 0, 0);
}

/* Returns the number of tokens in `output`, or -1. */
int translate(uint8_t *memory, const uint32_t *source, uint32_t length, uint32_t *output) {
    volatile struct hwsim_entry *entries = (struct hwsim_entry *)(memory + HWSIM_ENTRIES);
    volatile uint32_t *winners = (uint32_t *)(memory + HWSIM_WINNERS);
    uint32_t token = HWSIM_START_TOKEN, steps = 0;

    if (length > HWSIM_MAX_SOURCE_TOKENS) return -1;
    for (uint32_t i = 0; i < length; i++) entries[i].token = source[i];
    if (!run(HWSIM_PROGRAM_ENCODE, length, 0)) return -1;
    do {
        entries[0] = (struct hwsim_entry){.token = token, .source_tokens = length};
        if (!run(HWSIM_PROGRAM_DECODE, 1, steps)) return -1;
        token = winners[0];
#ifdef HWSIM_FORCED_FIRST_TOKEN
        if (steps == 0) token = HWSIM_FORCED_FIRST_TOKEN;
#endif
        output[steps++] = token;
    } while (token != HWSIM_END_TOKEN && steps < 2 * length + 16 && steps < HWSIM_MAX_STEPS);
    return (int)steps;
}
