/* Runs the NEON kernels for emulated.py, on memory that both map at the same address. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels.h"

enum { RUN, RANK, LOG_MASS };

int main(int count, char **arguments) {
    if (count != 4) return 2;
    void *address = (void *)atoll(arguments[2]);
    const size_t size = atoll(arguments[3]);
    if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED, atoi(arguments[1]), 0) != address)
        return 3;

    const Kernels *kernels = neon_kernels();
    for (int64_t call[4]; read(STDIN_FILENO, call, sizeof call) == sizeof call;) {
        double result = 0;
        switch (call[0]) {
        case RUN: kernels->run((void *)call[1], (void *)call[2]); break;
        case RANK: kernels->rank((void *)call[1]); break;
        case LOG_MASS: result = kernels->log_mass((void *)call[1], (int)call[2], (int)call[3]);
        }
        if (write(STDOUT_FILENO, &result, sizeof result) != sizeof result) return 4;
    }
    return 0;
}
