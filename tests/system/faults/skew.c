// Preloaded into a process, this moves its wall clock by the seconds in SKEW_FILE, a 64-bit
// integer that may change while the process runs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static volatile const int64_t *seconds;

__attribute__((constructor)) static void start(void) {
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    seconds = mmap(NULL, sizeof *seconds, PROT_READ, MAP_SHARED, open(SKEW_FILE, O_RDONLY), 0);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = real_clock_gettime(clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        time->tv_sec += *seconds;
    }
    return result;
}
