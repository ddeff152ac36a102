/* Memory for memory.py. */
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels.h"

void *allocate(size_t bytes, int wants_huge_pages) {
    const int is_huge = wants_huge_pages && bytes >= HUGE_PAGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE_BYTES : LINE_BYTES, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (is_huge) madvise(memory, bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
    return memory;
}
