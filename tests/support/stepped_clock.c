/* Preloaded into a node's processes, so that a test can step their wall clock and no other.
 * The file named by CLOCK_STEP_FILE holds the step in seconds, as one native 64-bit integer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *step;

__attribute__((constructor)) static void map_step(void) {
    int file = open(getenv("CLOCK_STEP_FILE"), O_RDONLY);
    step = mmap(NULL, sizeof *step, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

int clock_gettime(clockid_t which, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, which, time);
    if (which == CLOCK_REALTIME && step) {
        time->tv_sec += *step;
    }
    return result;
}
