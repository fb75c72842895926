// Preloaded, this kills its process at a chosen change to the file system, as a crash or `kill -9` might.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>

// Its header would also declare the functions below.
int raise(int);
enum { SIGKILL = 9 };

// Before how many more of these calls, or after how many, it dies. Zero is never.
atomic_int steps_left;

static void step(void) {
    if (steps_left > 0 && --steps_left == 0) raise(SIGKILL);
}

#define COUNTED(name, parameters, arguments)                                  \
    int name parameters {                                                     \
        step();                                                               \
        int result = ((int(*) parameters)dlsym(RTLD_NEXT, #name)) arguments; \
        step();                                                               \
        return result;                                                        \
    }

COUNTED(rename, (const char *from, const char *to), (from, to))
COUNTED(unlink, (const char *path), (path))
COUNTED(mkdir, (const char *path, unsigned mode), (path, mode))
COUNTED(fsync, (int file), (file))
