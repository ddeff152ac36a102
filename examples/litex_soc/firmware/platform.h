/* What the driver needs of this system, and its console. */
#ifndef PLATFORM_H
#define PLATFORM_H

#include "hwsim_driver.h"

extern const struct hwsim_platform platform;
extern struct hwsim_device device;
/* How often the accelerator's interrupt handler has run. */
extern volatile uint32_t interrupts;

void enable_interrupt(void);
uint64_t uptime_cycles(void);
void print(const char *text);
void print_number(uint64_t number);

#endif
