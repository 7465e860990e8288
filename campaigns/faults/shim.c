/* Preloaded into the daemon: the file SHIM_FILE holds seconds to add to the wall clock, and microseconds to
 * add to each sync. libfaketime 0.9.10 cannot do the first,
 * since under it Python's time.sleep fails with EINVAL. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int (*real_gettime)(clockid_t, struct timespec *);
static const volatile struct { int64_t shift_s, sync_us; } *given;

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("SHIM_FILE");
    int fd = path ? open(path, O_RDONLY) : -1;
    given = mmap(NULL, sizeof *given, PROT_READ, MAP_SHARED, fd, 0);
    if (given == MAP_FAILED) abort();
    close(fd);
    real_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!real_gettime) attach();
    int failed = real_gettime(clock, now);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += given->shift_s;
    return failed;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    int failed = clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return failed;
}

time_t time(time_t *out) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    return out ? (*out = exact.tv_sec) : exact.tv_sec;
}

static int slowly(long call, int fd) {
    if (given->sync_us) usleep(given->sync_us);
    return syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }

int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
