/* The driver's hooks for VexRiscv and LiteX. This is the file to rewrite for another processor. */
#include "platform.h"

#include <generated/csr.h>
#include <generated/mem.h>
#include <generated/soc.h>
#include <irq.h>
#include <system.h>

#define L2_LINE_BYTES 16u
#define PATIENCE_CYCLES (600ull * CONFIG_CLOCK_FREQUENCY)

struct hwsim_device device;
volatile uint32_t interrupts;

/* ---- Registers ---- */

static uint32_t read_register(void *context, uint32_t offset) {
    return *(volatile uint32_t *)((char *)context + offset);
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    *(volatile uint32_t *)((char *)context + offset) = value;
}

static void barrier(void *context) {
    (void)context;
    __asm__ volatile("fence" ::: "memory");
}

/* ---- The interrupt ---- */

/* LiteX's start-up code calls this on every trap. */
void isr(void) {
    if (irq_pending() & irq_getmask() & (1u << ACCELERATOR_INTERRUPT)) {
        hwsim_acknowledge(&device);
        interrupts++;
    }
}

void enable_interrupt(void) {
    irq_setmask(1u << ACCELERATOR_INTERRUPT);
    irq_setie(1);
}

uint64_t uptime_cycles(void) {
    timer0_uptime_latch_write(1);
    return timer0_uptime_cycles_read();
}

/* This VexRiscv cannot sleep, so it spins. It watches the handler, and not the accelerator. */
static bool wait_for_interrupt(void *context) {
    static uint32_t seen;
    const uint64_t deadline = uptime_cycles() + PATIENCE_CYCLES;
    (void)context;
    while (interrupts == seen)
        if (uptime_cycles() > deadline) return false;
    seen = interrupts;
    return true;
}

/* ---- The caches, which the accelerator's port goes around ---- */

/* The core's own cache writes through, but LiteX's L2 writes back and takes no commands. It is
   direct-mapped, though, so a read of the firmware's own line at the same index evicts a line.
   That both cleans and invalidates it. */
static void evict(void *context, const void *address, size_t bytes) {
    barrier(context);
    flush_cpu_dcache(); /* Otherwise it could answer those reads itself. */
    if (bytes > CONFIG_L2_SIZE) bytes = CONFIG_L2_SIZE;
    for (size_t offset = 0; offset < bytes; offset += L2_LINE_BYTES) {
        const uintptr_t index = ((uintptr_t)address + offset) % CONFIG_L2_SIZE;
        (void)*(volatile uint32_t *)(MAIN_RAM_BASE + index);
    }
}

const struct hwsim_platform platform = {
    .context = (void *)ACCELERATOR_BASE,
    .read_register = read_register,
    .write_register = write_register,
    .wait_for_interrupt = wait_for_interrupt,
    .clean_cache = evict,
    .invalidate_cache = evict,
    .barrier = barrier,
};

/* ---- The console ---- */

static void print_character(char character) {
    while (uart_txfull_read()) {
    }
    uart_rxtx_write((unsigned char)character);
}

void print(const char *text) {
    for (; *text; text++) {
        if (*text == '\n') print_character('\r');
        print_character(*text);
    }
}

void print_number(uint64_t number) {
    if (number >= 10) print_number(number / 10);
    print_character((char)('0' + number % 10));
}
