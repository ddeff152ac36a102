/* A two-state gate simulator without delays. simulator.py owns every array. */
#include <stdint.h>

typedef struct {
    int64_t depth;
    int32_t width, lanes, address_bits, read_enable;
    const int32_t *write_enable, *write_address, *write_data, *read_address, *read_data;
    uint8_t *bits;
    int64_t reads, lane_writes;
} Sram;

typedef struct {
    int64_t cycle;

    /* By net. `high` lacks the cycles since the last rise of a net that is high now. */
    uint8_t *level;
    int64_t *toggles, *high;
    /* The pins that net n feeds are pins[first_pin[n]] and on, each as gate * 8 + input. */
    const int32_t *first_pin, *pins;

    /* By gate, in an order in which each reads only from earlier ones. */
    int32_t gates;
    uint8_t *state;
    const uint64_t *truth;
    const int32_t *output;
    uint64_t *stale;

    /* Clock c ticks while the net enable[c] is high, for the flops first_flop[c] and on. */
    int32_t clocks;
    const int32_t *enable, *first_flop, *flop_data, *flop_output;
    int64_t *ticks;
    uint8_t flops_invert;

    int32_t sram_count;
    Sram *srams;

    /* Room for every net that one clock edge can change. */
    int32_t *changing;
} Gates;

/* Bit n of a port is bit n % 8 of byte n / 8. */
void gates_drive(Gates *g, const int32_t *nets, int32_t count, const uint8_t *bytes);
void gates_sample(const Gates *g, const int32_t *nets, int32_t count, uint8_t *bytes);
/* Carries every change through the gates. Each net changes once at most, so there is no glitch. */
void gates_settle(Gates *g);
/* A rising edge. What it changes settles together with the next cycle's inputs. */
void gates_tick(Gates *g);
