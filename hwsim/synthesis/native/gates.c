#include "gates.h"

#include <string.h>

static inline int bit_at(const uint8_t *bytes, int64_t n) { return bytes[n / 8] >> n % 8 & 1; }

static inline void toggle(Gates *g, int32_t net) {
    uint8_t *state = g->state;
    uint64_t *stale = g->stale;
    const int32_t *pin = g->pins + g->first_pin[net], *end = g->pins + g->first_pin[net + 1];
    g->toggles[net]++;
    g->high[net] += (g->level[net] ^= 1) ? -g->cycle : g->cycle;
    for (; pin < end; pin++) {
        const uint32_t gate = (uint32_t)*pin / 8;
        state[gate] ^= 1 << (*pin & 7);
        stale[gate / 64] |= UINT64_C(1) << gate % 64;
    }
}

void gates_drive(Gates *g, const int32_t *nets, int32_t count, const uint8_t *bytes) {
    for (int32_t n = 0; n < count; n++)
        if (g->level[nets[n]] != bit_at(bytes, n)) toggle(g, nets[n]);
}

void gates_sample(const Gates *g, const int32_t *nets, int32_t count, uint8_t *bytes) {
    memset(bytes, 0, (count + 7) / 8);
    for (int32_t n = 0; n < count; n++) bytes[n / 8] |= g->level[nets[n]] << n % 8;
}

void gates_settle(Gates *g) {
    for (int32_t word = 0; word * 64 < g->gates; word++)
        while (g->stale[word]) {
            const int32_t gate = word * 64 + __builtin_ctzll(g->stale[word]);
            g->stale[word] &= g->stale[word] - 1;
            const int32_t net = g->output[gate];
            if (g->level[net] != (g->truth[gate] >> g->state[gate] & 1)) toggle(g, net);
        }
}

static int64_t address_on(const Gates *g, const Sram *s, const int32_t *nets) {
    int64_t address = 0;
    for (int32_t n = 0; n < s->address_bits; n++) address |= (int64_t)g->level[nets[n]] << n;
    return address;
}

/* Adds the data nets that the read changes to `changing`, and returns its new end. */
static int32_t *read_sram(const Gates *g, Sram *s, int32_t *changing) {
    const int64_t address = address_on(g, s, s->read_address);
    s->reads++;
    for (int32_t n = 0; address < s->depth && n < s->width; n++)
        if (g->level[s->read_data[n]] != bit_at(s->bits, address * s->width + n))
            *changing++ = s->read_data[n];
    return changing;
}

static void write_lane(const Gates *g, Sram *s, int32_t lane) {
    const int64_t address = address_on(g, s, s->write_address);
    const int32_t lane_bits = s->width / s->lanes;
    s->lane_writes++;
    for (int32_t n = lane * lane_bits; address < s->depth && n < (lane + 1) * lane_bits; n++) {
        const int64_t at = address * s->width + n;
        s->bits[at / 8] ^= (bit_at(s->bits, at) ^ g->level[s->write_data[n]]) << at % 8;
    }
}

void gates_tick(Gates *g) {
    const uint8_t *level = g->level;
    int32_t *changing = g->changing;
    for (int32_t c = 0; c < g->clocks; c++) {
        if (!level[g->enable[c]]) continue;
        g->ticks[c]++;
        for (int32_t f = g->first_flop[c]; f < g->first_flop[c + 1]; f++)
            if (level[g->flop_output[f]] != (level[g->flop_data[f]] ^ g->flops_invert))
                *changing++ = g->flop_output[f];
    }
    for (int32_t n = 0; n < g->sram_count; n++) {
        Sram *s = &g->srams[n];
        if (level[s->read_enable]) changing = read_sram(g, s, changing);
        for (int32_t lane = 0; lane < s->lanes; lane++)
            if (level[s->write_enable[lane]]) write_lane(g, s, lane);
    }
    g->cycle++;
    for (const int32_t *net = g->changing; net < changing; net++) toggle(g, *net);
}
